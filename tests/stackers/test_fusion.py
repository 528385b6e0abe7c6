"""Training the fusion on real workers and stores."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from distributed import get_task_stream
from helpers import SMALL_PIPELINE, causes, read, snr_db, write, write_pairs

import dsense
from dsense.model import Model
from dsense.training.data import CheckpointFile

MEMBERS = SMALL_PIPELINE.partition("[stacker]")[0]
OWN = "[enhancers.logmmse]\n[enhancers.own]\nfunction = 'members.py:{}'\n"
TINY = """
[stacker]
method = "fusion"
start_from = ""
steps = 64
learning_rate = 0.01
width = 8
memory = 4
blocks = 1
"""


def pipeline(folder, text):
    (folder / "mine.toml").write_text(text)
    return folder / "mine.toml"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return pipeline(tmp_path_factory.mktemp("tiny"), MEMBERS + TINY)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, torch, store, tiny, on):
    return dsense.train(store, tmp_path_factory.mktemp("fusion") / "model", pipeline=tiny, **on)


@pytest.fixture(scope="module")
def adapted(tmp_path_factory, torch, pairs, on):
    """From `fast`, with a member that it has never met. Gives the folder and the outcome."""
    folder = tmp_path_factory.mktemp("adapted")
    shutil.copy(Path(__file__).parents[1] / "members.py", folder)
    chosen = pipeline(folder, OWN.format("wiener") + "[stacker]\nmethod = 'fusion'\nsteps = 16\n")
    dsense.extract(pairs, folder / "store", pipeline=chosen, **on)
    return folder, dsense.train(folder / "store", folder / "model", **on)


@pytest.mark.slow
def test_it_learns_from_scratch(tmp_path, trained, store, on):
    chosen = pipeline(tmp_path, MEMBERS + TINY.replace("64", "1"))
    untrained = dsense.train(store, tmp_path / "model", pipeline=chosen, **on)
    assert trained.systems["stacker"]["sdr"] > untrained.systems["stacker"]["sdr"] + 0.5
    assert sorted(path.suffix for path in trained.output.iterdir()) == ["", ".json", ".npz"]


@pytest.mark.slow
def test_with_a_new_member_it_beats_each_and_their_average(adapted):
    _, outcome = adapted
    scores = {name: line["sdr"] for name, line in outcome.systems.items()}
    assert outcome.facts["started_from"] == "fast"
    start, stacker = scores.pop("starting model"), scores.pop("stacker")
    assert stacker > max(scores.values()) + 1
    gain = outcome.facts["gain"]
    assert gain["sdr"] == pytest.approx(stacker - max(start, *scores.values()), abs=0.002)
    assert outcome.message.startswith(f"Gained {gain['sdr']:.2f} ± {gain['sdr_ci']:.2f} dB")
    assert f"own adds {outcome.systems['own']['adds']:.2f} dB" in outcome.message


@pytest.mark.slow
def test_both_workers_train_and_an_interruption_changes_nothing(
    tmp_path, trained, store, tiny, monkeypatch, client, on
):
    save = CheckpointFile.save

    def save_and_stop(self, arrays):
        save(self, arrays)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointFile, "save", save_and_stop)
        dsense.train(store, tmp_path / "model", pipeline=tiny, **on)
    with get_task_stream(client) as stream:
        dsense.train(store, tmp_path / "model", pipeline=tiny, **on)
    turns = [task["worker"] for task in stream.data if str(task["key"]).startswith("take_steps")]
    assert len(turns) == 3 * 2 and len(set(turns)) == 2  # the last three rounds of four
    assert Model.load(tmp_path / "model").recipe() == Model.load(trained.output).recipe()


def test_a_checkpoint_of_other_settings_or_a_damaged_one_is_ignored(tmp_path):
    CheckpointFile(tmp_path, "mine").save({"a": np.ones(3)})
    assert CheckpointFile(tmp_path, "mine").load()["a"].sum() == 3
    assert CheckpointFile(tmp_path, "other").load() is None
    (tmp_path / ".checkpoint.npz").write_bytes((tmp_path / ".checkpoint.npz").read_bytes()[:99])
    assert CheckpointFile(tmp_path, "mine").load() is None


@pytest.mark.slow
def test_training_that_only_harms_keeps_the_model_it_started_from(tmp_path, adapted, on):
    folder, older = adapted
    harmful = "[stacker]\nmethod = 'fusion'\nstart_from = './model'\nsteps = 8\nlearning_rate = 0.1"
    chosen = pipeline(folder, OWN.format("wiener") + harmful)
    outcome = dsense.train(folder / "store", tmp_path / "model", pipeline=chosen, **on)
    assert (outcome.facts["started_from"], outcome.facts["kept_step"]) == ("mine", 0)
    assert outcome.message.startswith("Nothing was gained, so the starting model is kept.")
    for name, kept in Model.load(outcome.output).arrays.items():
        np.testing.assert_array_equal(kept, Model.load(older.output).arrays[name])
    assert outcome.systems["stacker"] == older.systems["stacker"]


@pytest.mark.slow
def test_a_parent_of_another_stft_is_left_aside_and_an_unknown_one_refused(
    tmp_path, torch, store, on
):
    text = MEMBERS + TINY.replace("64", "1")
    chosen = pipeline(tmp_path, text.replace('""', '"fast"'))
    note, *_ = dsense.train(store, tmp_path / "model", pipeline=chosen, **on).notes
    assert "from scratch" in note
    with pytest.raises(dsense.DsenseError, match=r"starts from fats.*Did you mean 'fast'"):
        chosen = pipeline(tmp_path, text.replace('""', '"fats"'))
        dsense.train(store, tmp_path / "model", pipeline=chosen, **on)


@pytest.mark.slow
def test_a_liar_and_a_noise_maker_cost_almost_nothing(tmp_path, torch, on):
    shutil.copy(Path(__file__).parents[1] / "members.py", tmp_path)
    pairs, scores = write_pairs(tmp_path / "in", 12), {}
    for name, functions in {"honest": ["wiener"], "not": ["liar", "hiss"]}.items():
        members = "".join(f"[enhancers.{x}]\nfunction = 'members.py:{x}'\n" for x in functions)
        chosen = pipeline(tmp_path, members + TINY.replace("64", "32"))
        assert not dsense.extract(pairs, tmp_path / "store", pipeline=chosen, **on).failures
        scores[name] = dsense.train(tmp_path / "store", tmp_path / name, pipeline=chosen, **on)
    honest, other = (scores[name].systems for name in scores)
    assert other["stacker"]["sdr"] > honest["stacker"]["sdr"] - 0.3
    assert other["liar"]["adds"] > 3 and abs(other["hiss"]["adds"]) < 0.3


@pytest.mark.slow
def test_a_file_is_still_made_when_a_member_fails(tmp_path, adapted, pairs, on):
    folder, _ = adapted
    broken = pipeline(folder, OWN.format("flaky") + "options = { fault = 'nan' }\n")
    clean, noisy = (read(pairs.parent / side / "u00.wav")[:12_000] for side in ("clean", "noisy"))
    write(tmp_path / "in/a.wav", noisy)
    outcome = dsense.enhance(
        tmp_path / "in", tmp_path / "out", model=folder / "model", pipeline=broken, **on
    )
    assert "own failed" in causes(outcome)["a"]
    assert snr_db(clean, read(tmp_path / "out/a.wav")) > snr_db(clean, noisy) + 6


def test_without_pytorch_a_run_is_refused_before_any_work(tmp_path, tiny, pairs, monkeypatch, on):
    monkeypatch.setattr("dsense.errors.find_spec", lambda name: None)
    with pytest.raises(dsense.DsenseError, match=r"needs torch.*\[train\]"):
        dsense.run(tiny, tmp_path / "out", train=pairs, test=pairs, **on)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_model_keeps_its_parents_blocks_rumble_filter_and_top_band(tmp_path, adapted, on):
    folder, _ = adapted
    text = OWN.format("wiener") + "[stacker]\nmethod = 'fusion'\nstart_from = 'best'\nsteps = 1"
    chosen = pipeline(folder, text)
    outcome = dsense.train(folder / "store", tmp_path / "model", pipeline=chosen, **on)
    ours, parent = Model.load(outcome.output).arrays, Model.load("best").arrays
    assert ours.keys() == parent.keys() >= {"across5.scale", "rumble_hz"}
    np.testing.assert_array_equal(ours["top.output.weight"], parent["top.output.weight"])
