import json
import shutil

import dask
import numpy as np
import pytest
from clusters import replace_workers
from helpers import SMALL_PIPELINE, held_out, load, wait_until, write_pairs
from mir_eval.separation import bss_eval_sources
from sklearn.svm import LinearSVC

import dsense
from dsense.cluster import futures
from dsense.cluster.cluster import Cluster
from dsense.model import Model


@pytest.mark.slow
def test_the_papers_svm_is_liblinears_on_the_masks_that_xarray_shows(tmp_path, store, on):
    plain = SMALL_PIPELINE.replace("c = [0.001, 0.01]", "c = 0.01\ncost_exponent = 0")
    (tmp_path / "plain.toml").write_text(plain)
    dsense.train(store, tmp_path / "model", pipeline=tmp_path / "plain.toml", **on)
    trained = Model.load(tmp_path / "model")
    weights = trained.arrays["weights"]
    frames = load(store)[["mask", "oracle"]].stack(example=["utterance", "frame"]).dropna("example")
    features = frames.mask.values.reshape(2 * 129, -1).T
    for bin in (3, 20, 70):
        labels = np.where(frames.oracle.values[bin] > 0.5, 1, -1)
        peer = LinearSVC(C=0.01, tol=1e-8).fit(features, labels)
        ours, best = (
            w @ w / 2 + 0.01 * np.sum(np.maximum(1 - labels * (features @ w[:-1] + w[-1]), 0) ** 2)
            for w in (weights[bin], np.r_[peer.coef_[0], peer.intercept_])
        )
        assert ours == pytest.approx(best, rel=1e-3)


def test_c_is_the_best_on_held_out_speakers(model):
    training = Model.load(model).training
    scores = training["held_out_sdr_by_c"]
    assert training["held_out"] == {"speakers": 1, "rows": 5}
    assert len(set(scores.values())) == 2
    assert scores[f"{training['c']:g}"] == max(scores.values()) > 8


@pytest.mark.slow
def test_a_soft_output_scores_higher_than_the_binary_one(tmp_path, store, model, on):
    (tmp_path / "soft.toml").write_text(SMALL_PIPELINE + "output = 'Soft'")
    soft = dsense.train(store, tmp_path / "model", pipeline=tmp_path / "soft.toml", **on).facts
    binary = Model.load(model).training
    assert max(soft["held_out_sdr_by_c"].values()) > max(binary["held_out_sdr_by_c"].values()) + 0.2


def test_the_report_is_of_the_held_out_speaker_by_mir_eval(store, model, on):
    outcome, data = dsense.train(store, model, **on), load(store)
    is_held = held_out(store)
    expected = []
    for _, block in data.isel(utterance=is_held).groupby("utterance"):
        block = block.squeeze("utterance").isel(sample=slice(block.n_samples.item()))
        outputs = [block.noisy_waveform, *block.waveform, block.waveform.mean("algorithm")]
        clean = block.clean_waveform.values[None]
        expected.append([bss_eval_sources(clean, each.values[None])[0][0] for each in outputs])
    systems = outcome.systems
    assert list(systems) == ["noisy", "logmmse", "omlsa", "average", "stacker"]
    found = [line["sdr"] for line in systems.values()]
    np.testing.assert_allclose(found[:-1], np.mean(expected, axis=0), atol=0.002)
    # From the fit that had not heard them, not from the final one.
    assert found[-1] == max(outcome.facts["held_out_sdr_by_c"].values())
    assert all(systems[name]["seconds_per_hour"] > 0 for name in ("logmmse", "omlsa"))


def test_what_a_member_adds_is_the_sdr_that_the_stacker_loses_without_it(tmp_path, store, on):
    """Without one of two members, the mean of their masks is the other member's mask."""
    (tmp_path / "mean.toml").write_text(
        SMALL_PIPELINE.replace("c = [0.001, 0.01]", "method='mean'")
    )
    outcome = dsense.train(store, tmp_path / "model", pipeline=tmp_path / "mean.toml", **on)
    stft, sdrs = Model.load(tmp_path / "model").pipeline.stft, []
    for _, block in load(store).isel(utterance=held_out(store)).groupby("utterance"):
        block = block.squeeze("utterance").isel(sample=slice(block.n_samples.item()))
        noisy, clean = block.noisy_waveform.values, block.clean_waveform.values
        logmmse, omlsa = block.mask.dropna("frame").values
        masks = (logmmse + omlsa) / 2, omlsa, logmmse
        outputs = [stft.synthesise(stft.analyse(noisy) * np.sqrt(x), len(noisy)) for x in masks]
        sdrs.append([bss_eval_sources(clean[None], each[None])[0][0] for each in outputs])
    with_both, *without = np.mean(sdrs, axis=0)
    found = [outcome.systems[name]["adds"] for name in ("logmmse", "omlsa")]
    np.testing.assert_allclose(found, with_both - np.array(without), atol=0.005)
    assert abs(found[0] - found[1]) > 2 * 0.005  # so swapping the members would fail


def test_one_pair_still_trains_and_says_that_nothing_was_held_out(tmp_path, small, on):
    dsense.extract(write_pairs(tmp_path / "in", 1), tmp_path / "store", pipeline=small, **on)
    [note] = dsense.train(tmp_path / "store", tmp_path / "model", **on).notes
    assert "too little speech" in note


def test_training_is_repeated_only_when_the_data_change(
    tmp_path, model, own_store, own_pairs, small, on
):
    folder = shutil.copytree(model, tmp_path / "model")
    assert dsense.train(own_store, folder, **on).reused == 20
    own_pairs.write_text("\n".join(own_pairs.read_text().splitlines()[:-3]))
    dsense.extract(own_pairs, own_store, pipeline=small, **on)
    assert dsense.train(own_store, folder, **on).done == 17
    assert len(list(folder.glob("[!.]*"))) == 2


def test_what_cannot_be_trained_on_or_into_is_refused(tmp_path, store, pairs, small, on):
    (tmp_path / "more.toml").write_text(SMALL_PIPELINE + "[enhancers.vts]")
    with pytest.raises(dsense.DsenseError, match="vts not yet extracted"):
        dsense.train(store, tmp_path / "model", pipeline=tmp_path / "more.toml", **on)
    with pytest.raises(dsense.DsenseError, match="exists and is not a model"):
        dsense.train(store, pairs.parent, **on)
    dsense.extract(pairs.parent / "noisy/u00.wav", tmp_path / "store", pipeline=small, **on)
    with pytest.raises(dsense.DsenseError, match="no clean speech"):
        dsense.train(tmp_path / "store", tmp_path / "model", **on)


def test_the_driver_reads_no_masks(tmp_path, store, model, monkeypatch, on):
    monkeypatch.delattr("dsense.store.arrays.open_array")  # in this process alone
    dsense.train(store, tmp_path / "model", **on)
    assert Model.load(tmp_path / "model").recipe() == Model.load(model).recipe()


@pytest.mark.slow
def test_partitions_may_outgrow_the_cluster_and_outlive_its_workers():
    def load_part(value):
        return np.full(2_500_000, float(value))

    def total(part, scale):
        return (scale * part.sum(),)

    with Cluster(workers=1, memory_limit="700MB", progress=False) as cluster:
        parts = cluster.load("", load_part, [(value,) for value in range(50)])  # 1 GB
        assert parts.sum(total, 2) == (2 * 2_500_000 * sum(range(50)),)
        [spilled] = cluster.client.run(lambda dask_worker: len(dask_worker.data.disk)).values()
        assert spilled > 20
        replace_workers(cluster.client, list(cluster.client.nthreads()))
        assert parts.sum(total, 1) == (2_500_000 * sum(range(50)),)


def test_a_model_is_checked_when_opened_and_runs_no_code(tmp_path, model):
    folder = shutil.copytree(model, tmp_path / "model")
    description = json.loads((folder / "model.json").read_text())
    fewer = description | {"members": description["members"][1:]}
    (folder / "model.json").write_text(json.dumps(fewer))
    with pytest.raises(dsense.DsenseError, match="do not fit"):
        Model.load(folder)
    np.savez(folder / description["arrays"], weights=np.array([print], object))
    with pytest.raises(dsense.DsenseError, match=r"damaged.*pickle"):
        Model.load(folder)
    (folder / "model.json").write_text(json.dumps(description | {"format_version": 99}))
    with pytest.raises(dsense.DsenseError, match="newer dsense"):
        Model.load(folder)


@pytest.mark.slow
def test_workers_that_stay_out_of_memory_stop_the_command(monkeypatch):
    monkeypatch.setattr(futures, "_PATIENCE_SECONDS", 1)
    with pytest.raises(dsense.DsenseError, match="cannot start in 4 bytes"):
        Cluster(memory_limit="4")
    monkeypatch.setattr("dsense.cluster.cluster._LEAST_BYTES", 0)
    never_killed = {"distributed.worker.memory.terminate": False}
    with dask.config.set(never_killed), Cluster(workers=1, memory_limit="10MB") as cluster:
        client = cluster.client
        wait_until(
            lambda: "paused" in client.run(lambda dask_worker: dask_worker.status.name).values()
        )
        with pytest.raises(dsense.DsenseError, match="every worker is out of memory"):
            list(cluster.map_tasks("", abs, [1]))
