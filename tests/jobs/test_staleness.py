"""A result's key covers all that it was made from."""

import json
import shutil

import pytest
from helpers import RATE, sentence, with_noise, write

import dsense
from dsense.fs import record
from dsense.simulate import pairing
from dsense.stackers import STACKERS
from dsense.synthesis import Masking

ONE = {"enhancer": "logmmse", "progress": False}


@pytest.fixture
def source(tmp_path):
    for number, name in enumerate("abc"):
        write(tmp_path / f"in/{name}.wav", with_noise(sentence(number)[: RATE // 2]) / 2)
    return tmp_path / "in"


@pytest.mark.parametrize("part", [STACKERS["linear-svm"], Masking])
def test_a_new_version_of_a_part_makes_the_outputs_again(
    tmp_path, source, model, part, monkeypatch
):
    def enhance():
        return dsense.enhance(source, tmp_path / "out", model=model, progress=False).done

    assert (enhance(), enhance()) == (3, 0)
    monkeypatch.setattr(part, "version", part.version + 1)
    assert (enhance(), enhance()) == (3, 0)


def test_a_new_version_of_mix_makes_the_pairs_again(tmp_path, source, monkeypatch, on):
    def mix():
        return dsense.mix(source, source, tmp_path / "out", **on).done

    assert (mix(), mix()) == (3, 0)
    monkeypatch.setattr(pairing, "VERSION", pairing.VERSION + 1)
    assert (mix(), mix()) == (3, 0)


def test_a_model_of_other_versions_of_its_members_is_refused(tmp_path, model):
    path = shutil.copytree(model, tmp_path / "model") / "model.json"
    description = json.loads(path.read_text())
    description["members"][0][1] += 1
    path.write_text(json.dumps(description))
    with pytest.raises(dsense.DsenseError, match="version 2 of the member logmmse"):
        dsense.load(path.parent)
    assert dsense.inspect(path.parent).facts["kind"] == "model"


def test_a_pipeline_that_a_model_would_ignore_is_refused(tmp_path, source, small):
    with pytest.raises(dsense.DsenseError, match="would have no effect"):
        dsense.enhance(source, tmp_path / "out", model="ensemble-2013", pipeline=small)


def stop_after_first_file(monkeypatch):
    move = record.move

    def move_and_stop(*paths):
        move(*paths)
        raise KeyboardInterrupt

    monkeypatch.setattr(record, "move", move_and_stop)


def test_a_mix_that_is_killed_leaves_no_manifest_and_no_false_pair(
    tmp_path, source, monkeypatch, on
):
    out = tmp_path / "out"
    dsense.mix(source, source, out, **on)
    stop_after_first_file(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        dsense.mix(source, source, out, seed=1, **on)
    assert not (out / "manifest.csv").exists() and len(list(out.glob("*/*.flac"))) == 1


def test_an_enhance_that_is_killed_leaves_no_manifest_of_other_audio(tmp_path, source, monkeypatch):
    (manifest := source / "list.json").write_text('{"audio_filepath": "a.wav", "duration": 9}\n')
    dsense.enhance(manifest, tmp_path / "out", **ONE)
    assert json.loads((tmp_path / "out/list.json").read_text())["duration"] == 0.5
    write(source / "a.wav", sentence(0)[:RATE])
    stop_after_first_file(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        dsense.enhance(manifest, tmp_path / "out", **ONE)
    assert not (tmp_path / "out/list.json").exists()


def test_outputs_whose_input_is_gone_are_listed_and_pruned_on_request(tmp_path, source):
    out = tmp_path / "out"
    dsense.enhance(source, out, **ONE)
    dsense.enhance(write(tmp_path / "other.wav", sentence(4)[:RATE]), out, **ONE)
    (source / "a.wav").rename(source / "renamed.wav")
    (source / "b.wav").write_text("unreadable for now, but not gone")
    listed = dsense.enhance(source, out, **ONE)
    assert listed.facts["without_input"] == ["a.wav"] and (out / "a.wav").exists()
    assert any("a.wav" in note and "--prune" in note for note in listed.notes)
    assert dsense.enhance(source, out, prune=True, **ONE).facts["pruned"] == ["a.wav"]
    assert sorted(path.stem for path in out.glob("*.wav")) == ["b", "c", "other", "renamed"]


@pytest.mark.parametrize("when", ["as it is put in place", "later"])
def test_an_output_with_a_new_stamp_is_not_read_on_every_run(tmp_path, source, when, monkeypatch):
    """An object store gives a copy another ETag, as a disk gives it another time."""
    out, read, file_digest = tmp_path / "out", [], record.file_digest
    if when != "later":
        monkeypatch.setattr(record, "move", shutil.copyfile)
    dsense.enhance(source, out, **ONE)
    if when == "later":
        for path in out.glob("*.wav"):
            path.touch()
        dsense.enhance(source, out, **ONE)
    monkeypatch.setattr(record, "file_digest", lambda path: read.append(path) or file_digest(path))
    assert dsense.enhance(source, out, **ONE).reused == 3 and not read


def test_the_stacker_runs_once_for_its_mask_and_its_audio(tmp_path, source, model, monkeypatch):
    kind, calls = STACKERS["linear-svm"], []
    predict = kind.predict
    monkeypatch.setattr(kind, "predict", lambda *given: calls.append(1) or predict(*given))
    outcome = dsense.enhance(source, tmp_path / "out", model=model, store=tmp_path / "store")
    assert outcome.done == len(calls) == 3
