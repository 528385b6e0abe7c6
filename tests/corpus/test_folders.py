"""A folder search passes over nothing in silence."""

import os
from unicodedata import normalize

import numpy as np
import pytest
from helpers import RATE, causes, sentence, write

import dsense
from dsense.corpus import folders
from dsense.corpus.inputs import read_corpus
from dsense.corpus.pair_folders import paired


@pytest.fixture
def quick(on):
    return {"enhancer": "logmmse", **on}


def speak(root, *names):
    for number, name in enumerate(names):
        write(root / name, sentence(number)[:RATE])
    return root


def audio_in(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*.wav"))


def forbid(monkeypatch, folder):
    """Permissions do not bind the superuser, who may be running the tests."""

    def scandir(path, real=os.scandir):
        if path == folder:
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)


def add_oddities(root, monkeypatch):
    speak(root, ".hidden.wav", "shut/b.wav", "take.wav")
    (root / "take.wav").rename(root / "take.001")
    (root / "disk").symlink_to("/no/such/folder")
    (root / "loop").symlink_to("loop")
    (root / "ring.wav").symlink_to("ring.wav")
    for name in ("call.pcm", "notes.txt", "README", "._a.wav", ".DS_Store"):
        (root / name).write_text("text")
    forbid(monkeypatch, root / "shut")


@pytest.mark.parametrize("verb", ["enhance", "dry run", "extract", "mix", "score", "prior"])
def test_every_verb_names_what_its_search_left_out(tmp_path, monkeypatch, on, quick, small, verb):
    given, out = write(tmp_path / "in/a.wav", sentence(0)).parent, tmp_path / "out"
    add_oddities(given, monkeypatch)
    outcome = {
        "enhance": lambda: dsense.enhance(given, out, **quick),
        "dry run": lambda: dsense.enhance(given, out, dry_run=True, **quick),
        "extract": lambda: dsense.extract(given, out, pipeline=small, **on),
        "mix": lambda: dsense.mix(given, given / "a.wav", out, **on),
        "score": lambda: dsense.score(given, reference=given / "a.wav", metrics="sdr", **on),
        "prior": lambda: dsense.prior(given, out / "p.npz", components=1, passes=1, **on),
    }[verb]()
    assert (outcome.done or outcome.facts["sampled"]) == 1
    assert sorted(causes(outcome)) == ["disk/", "loop/", "ring", "shut/"]
    notes = " ".join(outcome.notes)
    assert "(.hidden.wav)" in notes and "(call.pcm, take.001)" in notes


def test_a_folder_that_cannot_be_listed_keeps_its_outputs(tmp_path, monkeypatch, quick):
    given, out = speak(tmp_path / "in", "a.wav", "shut/b.wav"), tmp_path / "out"
    dsense.enhance(given, out, **quick)
    forbid(monkeypatch, given / "shut")
    assert list(causes(dsense.enhance(given, out, prune=True, **quick))) == ["shut/"]
    assert audio_in(out) == ["a.wav", "shut/b.wav"]


def test_another_users_record_does_not_stop_the_search(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    (speak(tmp_path / "theirs", "a.wav") / ".dsense").mkdir()
    monkeypatch.setattr(folders, "outputs_made_from", refuse)
    corpus = read_corpus(tmp_path)
    assert len(corpus.recordings) == 1 and "theirs: its .dsense cannot be read" in corpus.notes[0]


def test_audio_in_the_output_folder_is_counted(tmp_path, quick):
    speak(tmp_path, "a.wav", "out/mine.wav")
    dsense.enhance(tmp_path, tmp_path / "out", **quick)
    notes = " ".join(dsense.enhance(tmp_path, tmp_path / "out", **quick).notes)
    assert "1 earlier output" in notes and "(out/a.wav)" in notes and "(out/mine)" in notes


def test_audio_beside_the_pairs_is_enhanced_or_named(tmp_path, quick):
    given = speak(tmp_path / "in", "noisy/a.wav", "clean/a.wav", "studio/b.wav", "a.wav")
    for done in (2, 0):
        outcome = dsense.enhance(given, given / "out", **quick)
        assert outcome.done == done and audio_in(given / "out") == ["a.wav", "studio/b.wav"]
        [failure] = outcome.failures
        assert failure.cause.startswith(f"{given}/a.wav: has the same id")
    pairs = read_corpus(given)
    assert [each.id for each in pairs.recordings] == ["a"] and "studio/b.wav" in pairs.notes[0]


@pytest.mark.parametrize("out", ["clean", "clean/first"])
def test_an_output_folder_named_clean_makes_no_pairs(tmp_path, quick, out):
    speak(tmp_path, "noisy/a.wav", "a.wav", "b.wav")
    (tmp_path / "clean").mkdir()
    assert dsense.enhance(tmp_path, tmp_path / out, **quick).done == 3
    speak(tmp_path, "c.wav")
    again = dsense.enhance(tmp_path, tmp_path / out, **quick)
    assert (again.done, again.reused, again.failures) == (1, 3, [])
    assert audio_in(tmp_path / out) == ["a.wav", "b.wav", "c.wav", "noisy/a.wav"]


def test_the_outputs_of_noisy_alone_are_its_partners(tmp_path, quick):
    dsense.enhance(speak(tmp_path / "noisy", "a.wav"), tmp_path / "clean", **quick)
    assert read_corpus(tmp_path).recordings[0].clean.path == tmp_path / "clean/a.wav"


def test_composed_and_decomposed_names_match(tmp_path):
    whole, apart = (normalize(form, "é/한ü") for form in ("NFC", "NFD"))
    speak(tmp_path, f"clean/{whole}.flac", f"noisy/{apart}.wav", "clean/b.wav", "noisy/c.wav")
    (tmp_path / "manifest.csv").write_text(f"id,noisy,text\nx,noisy/{whole}.wav,hi\n", "utf-8")
    noisy, clean = read_corpus(tmp_path / "noisy"), read_corpus(tmp_path / "clean", side="clean")
    for corpus in (read_corpus(tmp_path), paired(noisy, clean)):
        assert corpus.recordings[-1].clean.path == tmp_path / f"clean/{whole}.flac"
        assert sorted(each.id for each in corpus.unpaired) == ["b", "c"]
    assert read_corpus(tmp_path).recordings[-1].columns == {"text": "hi"}
    assert read_corpus(tmp_path / "manifest.csv").recordings[0].noisy.path.is_file()


def test_score_names_files_with_no_partner(tmp_path, on):
    speak(tmp_path, "pairs/noisy/a.wav", "pairs/clean/b.wav", "out/b.wav", "out/extra.wav")
    with pytest.raises(dsense.DsenseError, match=r"no file for a\..*clean/b\.wav"):
        dsense.score(tmp_path / "out", reference=tmp_path / "pairs", metrics="sdr", **on)
    outcome = dsense.score(
        tmp_path / "out", reference=tmp_path / "pairs/clean", metrics="sdr", **on
    )
    assert "(extra)" in outcome.notes[0]


def test_a_folder_with_a_lone_wav_scp_is_searched_once(tmp_path, monkeypatch):
    write(tmp_path / "a.wav", np.zeros(9))
    (tmp_path / "wav.scp").write_text("x a.wav\n")
    searches, real = [], folders.outputs_made_from
    (tmp_path / ".dsense").mkdir()  # each search reads this record once
    monkeypatch.setattr(folders, "outputs_made_from", lambda *x: searches.append(x) or real(*x))
    assert [each.id for each in read_corpus(tmp_path).recordings] == ["a"]
    assert len(searches) == 1
