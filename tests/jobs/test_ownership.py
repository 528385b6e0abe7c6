"""A job replaces or deletes only what that same job wrote, and what nobody has changed since."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    RATE,
    SMALL_PIPELINE,
    causes,
    command,
    load,
    read,
    sentence,
    with_noise,
    write,
    write_pairs,
)

import dsense
from dsense.fs.drafts import Plan, drafted
from dsense.fs.record import OutputFolder

ONE, OTHER = ({"enhancer": name, "progress": False} for name in ("logmmse", "mmse"))
MEAN = '[enhancers.logmmse]\n[enhancers.mmse]\n[stacker]\nmethod = "{}"\n'


def clips(folder, *names, first=0):
    for number, name in enumerate(names, first):
        write(folder / f"{name}.wav", with_noise(sentence(number)[: RATE // 2]) / 2)
    return folder


def files(folder):
    found = (x for x in folder.rglob("*") if x.is_file() and ".dsense" not in x.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def edit_unseen(path):
    """Change a file, and keep its size and modification time."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return bytes(content)


def pipeline(folder, method, name="mine"):
    (path := folder / f"{name}.toml").write_text(MEAN.format(method))
    return path


@pytest.mark.slow
def test_a_run_leaves_what_other_jobs_put_in_its_folders(tmp_path, on):
    pairs, root = write_pairs(tmp_path / "pairs", 3), tmp_path / "result"
    options = {"train": pairs, "test": pairs, "clips": 0, **on}
    dsense.run(pipeline(tmp_path, "mean"), root, **options)
    dsense.enhance(clips(tmp_path / "mine", "a"), root / "enhanced", model=root / "model")
    before = files(root / "enhanced")
    dsense.run(pipeline(tmp_path, "mean"), root, **options)
    assert files(root / "enhanced") == before and "a.wav" in before
    with pytest.raises(dsense.DsenseError, match="another `dsense run` job"):
        dsense.score(root / "enhanced", reference=pairs, out=root, **on)


def test_a_manifest_does_not_replace_that_of_a_mixed_set(tmp_path, on):
    dsense.mix(
        clips(tmp_path / "speech", "s"), clips(tmp_path / "noise", "n"), tmp_path / "d", **on
    )
    (clips(tmp_path / "mine", "a") / "manifest.csv").write_text("id,noisy\na,a.wav\n")
    before = files(tmp_path / "d")
    with pytest.raises(dsense.DsenseError, match="another `dsense mix` job"):
        dsense.enhance(tmp_path / "mine/manifest.csv", tmp_path / "d", **ONE)
    assert files(tmp_path / "d") == before


@pytest.mark.parametrize("name", ["list.csv", "failures.csv"])
def test_a_users_column_or_file_name_does_not_make_a_retry(tmp_path, name):
    dsense.enhance(clips(tmp_path / "first", "a"), tmp_path / "out", **ONE)
    (clips(tmp_path / "second", "a", first=1) / name).write_text("id,noisy,failure\na,a.wav,no\n")
    before = files(tmp_path / "out")
    with pytest.raises(dsense.DsenseError, match="another `dsense enhance` job"):
        dsense.enhance(tmp_path / "second" / name, tmp_path / "out", **ONE)
    assert files(tmp_path / "out") == before
    dsense.enhance(tmp_path / "second" / name, tmp_path / "own", **ONE)
    assert (tmp_path / "own" / name).read_text() == "id,noisy,failure\na,a.wav,no\n"


def test_an_edit_that_keeps_the_size_and_time_is_neither_replaced_nor_pruned(tmp_path):
    source, out = clips(tmp_path / "in", "a", "b", "c"), tmp_path / "out"
    dsense.enhance(source, out, **ONE)
    edited = {name: edit_unseen(out / name) for name in ("a.wav", "c.wav")}
    (source / "c.wav").unlink()
    outcome = dsense.enhance(source, out, prune=True, **OTHER)
    assert (outcome.done, list(causes(outcome))) == (1, ["a"])
    assert edited.items() <= files(out).items()


@pytest.mark.parametrize("content", [b"", b"edited by hand"])
def test_a_changed_output_fails_alone(tmp_path, content):
    source, out = clips(tmp_path / "in", "a"), tmp_path / "out"
    dsense.enhance(source, out, **ONE)
    (out / "a.wav").write_bytes(content)
    outcome = dsense.enhance(clips(source, "b", first=1), out, **ONE)
    assert outcome.done == 1 and "--overwrite" in causes(outcome)["a"]
    assert (out / "a.wav").read_bytes() == content
    assert dsense.enhance(source, out, overwrite=True, **ONE).done == 1


def test_each_job_in_a_folder_keeps_its_own_list_of_failures(tmp_path):
    out = tmp_path / "out"
    for name in "ab":
        (clips(tmp_path / name, name) / f"bad-{name}.wav").write_text("not audio")
        dsense.enhance(tmp_path / name, out, **ONE)
    [second] = out.glob("failures-*.csv")
    assert "bad-a" in (out / "failures.csv").read_text() and "bad-b" in second.read_text()
    assert dsense.enhance(second, out, **ONE).failures
    assert not dsense.enhance(clips(tmp_path / "b", "bad-b"), out, **ONE).failures
    assert [path.name for path in out.glob("*.csv")] == ["failures.csv"]


def test_a_model_is_replaced_only_by_its_own_training(tmp_path, store, own_store, on):
    def train(store, path, **options):
        return dsense.train(store, tmp_path / "model", pipeline=path, **options, **on)

    def votes(method, name="votes"):
        stft = "[stft]\nframe_samples = 256\nhop_samples = 128\n"
        text = f'{stft}[enhancers.logmmse]\n[stacker]\nmethod = "{method}"\n'
        (path := tmp_path / f"{name}.toml").write_text(text)
        return path

    train(store, votes("mean"))
    assert train(store, votes("median")).done
    before = files(tmp_path / "model")
    for other in ((store, votes("mean", "other")), (own_store, votes("mean"))):
        with pytest.raises(dsense.DsenseError, match="--overwrite"):
            train(*other)
    assert files(tmp_path / "model") == before
    assert train(own_store, votes("mean"), overwrite=True).done


def test_a_stored_mask_is_not_replaced_by_another_models(tmp_path, model):
    source, options = clips(tmp_path / "in", "a"), {"store": tmp_path / "store", "progress": False}
    dsense.enhance(source, tmp_path / "out", model=model, **options)
    before, other = load(tmp_path / "store"), shutil.copytree(model, tmp_path / "other")
    [arrays] = other.glob("arrays-*")
    np.savez(arrays, **{name: -each for name, each in np.load(arrays).items()})
    with pytest.raises(dsense.DsenseError, match="another model"):
        dsense.enhance(source, tmp_path / "out", model=other, **options)
    assert load(tmp_path / "store").equals(before)
    dsense.enhance(source, tmp_path / "out", model=other, overwrite=True, **options)
    assert not load(tmp_path / "store").stacker_mask.equals(before.stacker_mask)


@pytest.mark.parametrize(("name", "setting"), [("a", ""), ("b", "smoothing = 0.9")])
def test_a_store_loses_no_masks_to_another_input(tmp_path, name, setting, on):
    """It has other audio under the same id, or other settings for the same member."""

    def extract(source, setting, **options):
        (tmp_path / "own.toml").write_text(f"[enhancers.logmmse]\n{setting}")
        path = tmp_path / "own.toml"
        return dsense.extract(source, tmp_path / "store", pipeline=path, **options, **on)

    extract(clips(tmp_path / "first", "a"), "")
    before, second = load(tmp_path / "store"), clips(tmp_path / "second", name, first=1)
    with pytest.raises(dsense.DsenseError, match="--overwrite"):
        extract(second, setting)
    assert load(tmp_path / "store").equals(before)
    assert extract(second, setting, overwrite=True).done == 1
    assert extract(clips(second, name, first=2), setting).done == 1


def test_data_reaches_the_disk_before_its_record_does(tmp_path, monkeypatch):
    events, sync, replace = [], os.fsync, Path.replace

    def synced(descriptor):
        events.append(("sync", os.fstat(descriptor).st_ino))
        sync(descriptor)

    def replaced(path, target):
        events.append(("move", target))
        return replace(path, target)

    source, out, store = clips(tmp_path / "in", "a"), tmp_path / "out", tmp_path / "store"
    monkeypatch.setattr(os, "fsync", synced)
    monkeypatch.setattr(Path, "replace", replaced)
    dsense.enhance(source, out, store=store, **ONE)

    def when_synced(path):
        return len(events) - 1 - events[::-1].index(("sync", path.stat().st_ino))

    recorded = events.index(("sync", (out / ".dsense/outputs.jsonl").stat().st_ino))
    assert when_synced(out / "a.wav") < recorded < events.index(("move", out / "a.wav"))
    shard, ledger = store / "mask/c/0/0/0/0", store / "ledger/mask/c/0/0/0"
    assert when_synced(shard) < when_synced(shard.parent) < events.index(("move", ledger))


def test_a_run_killed_before_a_rename_still_knows_its_own_files(tmp_path, monkeypatch):
    folder = OutputFolder(tmp_path, "enhance")
    with folder.writing():
        folder.write("old", "first")
        draft, _ = drafted(folder.scratch, Plan("key"), lambda path: path.write_text("second"))
        with monkeypatch.context() as killed, pytest.raises(SystemExit):
            killed.setattr(Path, "replace", lambda *_: sys.exit())
            folder.publish({"old": draft, "new": draft})
    (tmp_path / "new").write_text("the user's")
    with (reopened := OutputFolder(tmp_path, "enhance")).writing():
        due, changed = reopened.due({"old": Plan("key"), "new": Plan("key")})
    assert (due, list(changed)) == ({"old"}, ["new"])


def test_a_job_is_the_same_after_a_move_or_through_another_link(tmp_path):
    dsense.enhance(clips(tmp_path / "p/in", "a", "b"), tmp_path / "p/out", **ONE)
    moved = (tmp_path / "p").rename(tmp_path / "q")
    outcome = dsense.enhance(clips(moved / "in", "b", first=5), moved / "out", **ONE)
    assert (outcome.done, outcome.reused) == (1, 1)
    for number in (6, 7):
        (tmp_path / "latest").unlink(missing_ok=True)
        (tmp_path / "latest").symlink_to(clips(tmp_path / f"day-{number}", "a", first=number))
        assert dsense.enhance(tmp_path / "latest", tmp_path / "out", **ONE).done == 1


@pytest.mark.slow
def test_single_files_go_into_one_folder_at_once(tmp_path):
    source, out = clips(tmp_path / "in", *"abcdef"), tmp_path / "out"
    with ThreadPoolExecutor(6) as threads:
        ended = threads.map(
            lambda x: command("enhance", x, out, "--enhancer=logmmse"), source.iterdir()
        )
        assert [each.returncode for each in ended] == [0] * 6
    assert dsense.enhance(source, out, **ONE).reused == 6


def test_jobs_do_not_enhance_each_others_outputs(tmp_path):
    source = clips(tmp_path / "in", "a")
    for name in "xyxy":
        dsense.enhance(source, source / name, **ONE)
    assert set(files(source)) == {"a.wav", "x/a.wav", "y/a.wav"}
    assert dsense.enhance(source / "x", tmp_path / "again", **ONE).done == 1


def listing(path, ids):
    path.write_text("id,noisy\n" + "".join(f"{id},{id}.wav\n" for id in ids))
    return path


def as_first_release(folder):
    """Its record had no jobs."""
    path = folder / ".dsense/outputs.jsonl"
    lines = (json.loads(x)[:5] for x in path.read_text().splitlines() if x)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("manifest", ["", "list.csv"])
def test_an_input_that_moved_alone_keeps_its_outputs(tmp_path, manifest, is_old):
    source, out = clips(tmp_path / "in", "a", "b", "c"), tmp_path / "out"
    listing(source / "list.csv", "abc")
    dsense.enhance(source / manifest, out, **ONE)
    if is_old:
        as_first_release(out)
    moved = clips(source.rename(tmp_path / "moved"), "b", first=5)
    outcome = dsense.enhance(moved / manifest, out, **ONE)
    assert (outcome.done, outcome.reused, outcome.failures) == (1, 2, [])
    (moved / "a.wav").unlink()
    listing(moved / "list.csv", "bc")
    assert dsense.enhance(moved / manifest, out, prune=True, **ONE).facts["pruned"] == ["a.wav"]


def test_a_deleted_input_does_not_pass_its_outputs_to_another(tmp_path):
    out = tmp_path / "out"
    dsense.enhance(clips(tmp_path / "first", "a", "b"), out, **ONE)
    (tmp_path / "kept").mkdir()
    (tmp_path / "first/a.wav").rename(tmp_path / "kept/a.wav")
    shutil.rmtree(tmp_path / "first")
    before = files(out)
    with pytest.raises(dsense.DsenseError, match="another `dsense enhance` job"):
        dsense.enhance(clips(tmp_path / "second", "a", "b", first=3), out, **ONE)
    assert dsense.enhance(tmp_path / "kept", out, prune=True, **ONE).reused == 1
    assert files(out) == before


def test_pruning_keeps_what_another_manifest_still_lists(tmp_path):
    source, out = clips(tmp_path / "in", "a", "b"), tmp_path / "out"

    def pruned(name, ids):
        return dsense.enhance(listing(source / name, ids), out, prune=True, **ONE).facts["pruned"]

    steps = [("one.csv", "ab"), ("two.csv", "ab"), ("one.csv", "b"), ("two.csv", "b")]
    assert [pruned(*step) for step in steps] == [[]] * 4
    assert pruned("one.csv", "b") == ["a.wav"]


def test_pruning_keeps_the_output_of_a_damaged_row(tmp_path):
    source, out = clips(tmp_path / "in", "a", "b"), tmp_path / "out"
    lines = [json.dumps({"audio_filepath": f"{name}.wav"}) + "\n" for name in "ab"]
    (manifest := source / "list.json").write_text("".join(lines))
    dsense.enhance(manifest, out, **ONE)
    manifest.write_text("".join(lines)[:-5])
    outcome = dsense.enhance(manifest, out, prune=True, **ONE)
    assert outcome.failures and (out / "b.wav").exists()
    assert any("Nothing was deleted" in note for note in outcome.notes)


def test_each_named_output_of_one_file_is_a_job_of_its_own(tmp_path):
    source, out = clips(tmp_path / "in", "a") / "a.wav", tmp_path / "out"
    with OutputFolder(out, "enhance", source, only_file="other.wav").writing():
        dsense.enhance(source, out / "named.wav", **ONE)
    assert not dsense.enhance(source, out, prune=True, **ONE).facts["pruned"]
    assert set(files(out)) == {"a.wav", "named.wav"}


def test_outputs_of_the_first_release_are_pruned_only_if_their_input_is_gone(tmp_path):
    source, out = clips(tmp_path / "in", "a", "b", "sub/c"), tmp_path / "out"
    dsense.enhance(source, out, **ONE)
    dsense.enhance(source / "sub", out, **ONE)
    as_first_release(out)
    (source / "a.wav").unlink()
    assert dsense.enhance(source, out, prune=True, **ONE).facts["pruned"] == ["a.wav"]
    assert set(files(out)) == {"b.wav", "c.wav", "sub/c.wav"}


@pytest.mark.slow
def test_a_run_of_the_first_release_takes_another_test_set(tmp_path, on):
    pairs, root = write_pairs(tmp_path / "pairs", 3), tmp_path / "result"
    options = {"train": pairs, "clips": 0, "metrics": ["sdr"], **on}
    dsense.run(pipeline(tmp_path, "mean"), root, test=pairs, **options)
    dsense.enhance(clips(tmp_path / "mine", "a"), root / "enhanced", model=root / "model")
    as_first_release(root / "enhanced")
    other = write_pairs(tmp_path / "other", 2)
    write(other.parent / "noisy/u00.wav", with_noise(read(other.parent / "clean/u00.wav"), seed=9))
    assert not dsense.run(pipeline(tmp_path, "mean"), root, test=other, **options).failures
    assert set(files(root / "enhanced")) == {"a.wav", "u00.wav", "u01.wav", "pairs.csv"}


def test_a_copy_of_a_model_without_its_record_is_not_replaced(tmp_path, store, model, on):
    copy = shutil.copytree(model, tmp_path / "copy", ignore=shutil.ignore_patterns(".dsense"))
    (path := tmp_path / "small.toml").write_text(SMALL_PIPELINE.replace("0.001", "0.002"))
    with pytest.raises(dsense.DsenseError, match="--overwrite"):
        dsense.train(store, copy, pipeline=path, **on)
    assert dsense.train(store, copy, **on).reused


def test_the_same_file_is_redone_whichever_input_lists_it(tmp_path):
    source, out = clips(tmp_path / "in", "a"), tmp_path / "out"
    inputs = [source, listing(source / "one.csv", "a"), listing(source / "two.csv", "a"), source]
    for number, each in enumerate(inputs):
        clips(source, "a", first=number)
        assert dsense.enhance(each, out, **ONE).done == 1
    (other := source / "part.csv").write_text("id,noisy,offset\na,a.wav,0.1\n")
    with pytest.raises(dsense.DsenseError, match="another `dsense enhance` job"):
        dsense.enhance(other, out, **ONE)


def test_a_refusal_by_the_store_leaves_the_output_folder_as_it_was(tmp_path):
    source, out, store = clips(tmp_path / "in", "a"), tmp_path / "out", tmp_path / "store"
    dsense.enhance(clips(tmp_path / "other", "a", first=1), tmp_path / "x", store=store, **ONE)
    dsense.enhance(manifest := listing(source / "list.csv", "a"), out, **ONE)
    before, _ = files(out), clips(source, "a", first=2)
    with pytest.raises(dsense.DsenseError, match="another corpus"):
        dsense.enhance(manifest, out, store=store, **ONE)
    assert files(out) == before


def test_a_broken_link_is_not_replaced(tmp_path):
    (link := tmp_path / "a.wav").symlink_to(tmp_path / "on-another-disk.wav")
    with pytest.raises(dsense.DsenseError, match="broken link"):
        dsense.enhance(clips(tmp_path / "in", "a"), tmp_path, **ONE)
    assert link.is_symlink()


def test_outputs_that_took_the_place_of_their_inputs_are_inputs(tmp_path):
    source = clips(tmp_path / "in", "a")
    dsense.enhance(source, tmp_path / "out", **ONE)
    source.rename(tmp_path / "originals")
    (tmp_path / "out").rename(source)
    dsense.enhance(source / "a.wav", source / "beside.wav", **ONE)
    dsense.enhance(source, tmp_path / "again", **ONE)
    assert set(files(tmp_path / "again")) == {"a.wav"}
