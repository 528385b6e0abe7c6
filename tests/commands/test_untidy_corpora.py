"""Long files, bad pairs and odd ids; and running again."""

import csv
import os
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import xarray as xr
from distributed import get_task_stream
from helpers import RATE, causes, read, sentence, snr_db, with_noise, write, write_pairs

import dsense
from dsense.audio.encodings import Encoding
from dsense.audio.writing import write as write_pieces
from dsense.cluster.cluster import Cluster

ONE = {"enhancer": "logmmse"}


def hiss(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def enhanced(tmp_path, samples, rate=RATE, **options):
    write(tmp_path / "in.wav", samples, rate, "FLOAT")
    assert not dsense.enhance(tmp_path / "in.wav", tmp_path / "out.wav", **options).failures
    return read(tmp_path / "out.wav")


@pytest.mark.slow
def test_a_long_file_is_shared_out_and_comes_out_the_same(tmp_path, client, on):
    noisy = with_noise(np.resize(sentence(0), 245 * RATE))
    with get_task_stream(client) as stream:
        shared = enhanced(tmp_path, noisy, **on)
    parts = [task["worker"] for task in stream.data if "long" in task["key"]]
    assert (len(parts), len(set(parts))) == (5, 2)
    left = {path.name for path in tmp_path.rglob("*") if path.stat().st_size > 10_000}
    assert left == {"in.wav", "out.wav"}  # and no scratch file of a block
    with Cluster(workers=1) as alone:
        dsense.enhance(tmp_path / "in.wav", tmp_path / "alone.wav", client=alone.client)
    np.testing.assert_array_equal(read(tmp_path / "alone.wav"), shared)


def test_pairs_that_are_aligned_or_matched_in_level_are_counted(tmp_path, small, on):
    folder = write_pairs(tmp_path / "in", 4).parent
    clean = {id: read(folder / f"clean/{id}.wav") for id in ("u00", "u01", "u02", "u03")}
    write(folder / "clean/u01.wav", clean["u01"] / 5, subtype="FLOAT")
    for id, delay in (("u02", 1), ("u03", -3)):
        write(folder / f"clean/{id}.wav", np.roll(clean[id], delay))
    outcome = dsense.extract(folder, tmp_path / "s", pipeline=small, **on)
    assert not outcome.failures and outcome.notes == [
        "Aligned 2 pairs with a small delay, such as u02.",
        "Matched the level or polarity of 1 pair, such as u01.",
    ]
    stored = xr.open_zarr(tmp_path / "s").clean_waveform
    for id, samples in clean.items():
        assert snr_db(samples, stored.sel(utterance=id).dropna("sample").values) > 25


@pytest.mark.slow
def test_pairs_of_two_rates_are_converted_and_misaligned_ones_never_trained_on(
    tmp_path, own_pairs, small, store, on
):
    folder = own_pairs.parent
    write(
        folder / "clean/u01.wav",
        soxr.resample(read(folder / "clean/u01.wav"), RATE, 44_100),
        44_100,
    )
    write(folder / "noisy/u02.wav", np.roll(read(folder / "noisy/u02.wav"), 160))
    outcome = dsense.extract(own_pairs, tmp_path / "s", pipeline=small, **on)
    assert list(causes(outcome)) == ["u02"] and "10.00 ms late" in causes(outcome)["u02"]
    ours, plain = (
        xr.open_zarr(x).clean_waveform.sel(utterance="u01").dropna("sample").values
        for x in (tmp_path / "s", store)
    )
    assert snr_db(plain, ours) > 25
    trained = dsense.train(tmp_path / "s", tmp_path / "model", **on)
    assert (trained.done, list(causes(trained))) == (19, ["u02"])
    scored = dsense.score(folder / "noisy/u01.wav", reference=folder / "clean/u01.wav", **on)
    assert scored.systems["u01.wav"]["si_sdr"] == pytest.approx(3, abs=0.4)

    write(folder / "noisy/u02.wav", np.roll(read(folder / "noisy/u02.wav"), -160))
    assert (
        dsense.extract(
            tmp_path / "s/ledger/failures.csv", tmp_path / "s", pipeline=small, **on
        ).done
        == 1
    )
    assert dsense.train(tmp_path / "s", tmp_path / "model", **on).done == 20


def test_failures_go_to_a_file_that_can_be_fed_back(tmp_path, on):
    source, out = write(tmp_path / "in/good.wav", sentence(0)).parent, tmp_path / "out"
    write(source / "sub/=bad.wav", np.r_[sentence(1), np.nan], subtype="FLOAT")
    assert "failures.csv" in dsense.enhance(source, out, **ONE, **on).notes[-1]
    with (out / "failures.csv").open() as file:
        [row] = csv.DictReader(file)
    assert row["id"] == "sub/=bad" and "NaN" in row["failure"]
    write(source / "sub/=bad.wav", sentence(1))
    assert dsense.enhance(out / "failures.csv", out, **ONE, **on).done == 1
    assert dsense.enhance(source, out, **ONE, **on).reused == 2
    assert not (out / "failures.csv").exists()


def test_new_content_under_the_same_name_size_and_time_is_noticed(tmp_path, on):
    path = write(tmp_path / "in/a.wav", sentence(0))
    dsense.enhance(path.parent, tmp_path / "out", **ONE, **on)
    before = path.stat()
    os.utime(write(path, sentence(0)[::-1]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert dsense.enhance(path.parent, tmp_path / "out", **ONE, **on).done == 1


def test_an_output_folder_inside_the_input_is_left_out_whoever_filled_it(tmp_path, on):
    write(tmp_path / "a.wav", sentence(0))
    write(tmp_path / "out/older.wav", sentence(1))
    assert dsense.enhance(tmp_path, tmp_path / "out", **ONE, **on).done == 1
    assert not (tmp_path / "out/out").exists()


def test_an_id_cannot_leave_through_a_link_nor_be_anothers_folder(tmp_path, on):
    write(tmp_path / "a.wav", sentence(0))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link").symlink_to(tmp_path)
    (tmp_path / "m.csv").write_text("id,noisy\nlink/b,a.wav\n...and,a.wav\n")
    outcome = dsense.enhance(tmp_path / "m.csv", tmp_path / "out", **ONE, **on)
    assert (outcome.done, list(causes(outcome))) == (1, ["link/b"])
    (tmp_path / "m.csv").write_text("id,noisy\nx,a.wav\nx.wav/y,a.wav\n")
    with pytest.raises(dsense.DsenseError, match=r"both x and x\.wav/y"):
        dsense.enhance(tmp_path / "m.csv", tmp_path / "out", **ONE, **on)


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["enhance", "extract"])
def test_a_dry_run_sizes_the_job_and_writes_nothing(tmp_path, pairs, small, verb, on):
    source = shutil.copytree(pairs.parent / "noisy", tmp_path / "in")
    write(source / "long.wav", with_noise(np.resize(sentence(0), (22 * 24_000, 2))) / 2, 24_000)
    options = {"pipeline": small, **(ONE if verb == "enhance" else {}), **on}
    facts = getattr(dsense, verb)(source, tmp_path / "out", dry_run=True, **options).facts
    assert list(tmp_path.iterdir()) == [source]
    getattr(dsense, verb)(source, tmp_path / "out", **options)
    seconds = sum(soundfile.info(path).duration for path in source.iterdir())
    n_bytes = sum(path.stat().st_size for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert facts["audio_hours"] == pytest.approx(seconds / 3600, rel=0.1)
    assert facts["disk_gb"] == pytest.approx(n_bytes / 1e9, rel=0.15)
    assert facts["sampled"] < facts["recordings"] == 21 and facts["core_hours"] > 0


@pytest.mark.slow
def test_an_hour_finishes_on_workers_of_one_gigabyte(tmp_path):
    minute = np.resize(with_noise(sentence(0)) / 2, (60 * RATE, 1))
    write_pieces(tmp_path / "in.wav", Encoding(RATE, 1, "WAV", "PCM_16"), [minute] * 60)
    options = {"workers": 2, "memory_limit": "1GB", **ONE, "progress": False}
    assert not dsense.enhance(tmp_path / "in.wav", tmp_path / "out.wav", **options).failures
    assert soundfile.info(tmp_path / "out.wav").frames == 3_600 * RATE
