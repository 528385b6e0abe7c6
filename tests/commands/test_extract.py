import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from helpers import (
    RATE,
    SMALL_PIPELINE,
    causes,
    load,
    read,
    sentence,
    with_noise,
    write,
    write_pairs,
)
from scipy import signal

import dsense
from dsense.dsp.stft import Stft
from dsense.enhancers import ENHANCERS, Segment
from dsense.store.catalogue import Store


def shard_times(store, variable):
    files = (path for path in (store / variable / "c").rglob("*") if path.is_file())
    return {
        path.relative_to(store / variable).parts[1:3]: path.stat().st_mtime_ns for path in files
    }


def rewritten(before, after):
    return {shard for shard in after if after[shard] != before.get(shard)}


def test_plain_xarray_opens_a_store_without_a_warning(store):
    script = (
        "import sys, xarray; mask = xarray.open_zarr(sys.argv[1])['mask'];"
        "print(mask.dims, 0 < float(mask.sel(utterance='u03', algorithm='omlsa').mean()) < 1,"
        "'dsense' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-W", "error", "-c", script, store], text=True
    )
    assert printed.strip() == "('utterance', 'algorithm', 'frame', 'frequency') True False"


def test_cells_hold_the_power_ratios_of_the_waveforms(store, pairs):
    row = load(store).sel(utterance="u17")
    noisy, clean = (read(pairs.parent / side / "u17.wav") for side in ("noisy", "clean"))
    output = ENHANCERS["omlsa"]().enhance(Segment(noisy))
    transform = signal.ShortTimeFFT(signal.windows.cosine(256), 128, RATE)
    given = transform.spectrogram(noisy).T
    for cell, source in ((row.mask.sel(algorithm="omlsa"), output), (row.oracle, clean)):
        expected = np.minimum(transform.spectrogram(source).T / given, 1)
        np.testing.assert_allclose(cell[: len(given)], expected, rtol=0.005, atol=1e-5)
        assert cell[len(given) :].size and cell[len(given) :].isnull().all()
    np.testing.assert_array_equal(row.noisy_waveform.dropna("sample"), noisy)
    np.testing.assert_array_equal(row.clean_waveform.dropna("sample"), clean)
    np.testing.assert_array_equal(row.waveform.sel(algorithm="omlsa").dropna("sample"), output)
    assert (row.n_frames, row.speaker, row.snr_db) == (len(given), "s1", 6)
    assert row.frequency[-1] == 8_000
    assert row.attrs["dsense"]["format_version"] == 1


@pytest.mark.slow
def test_one_worker_writes_what_two_do(tmp_path, store, pairs, small):
    dsense.extract(pairs, tmp_path / "one", pipeline=small, workers=1, progress=False)
    xr.testing.assert_identical(load(tmp_path / "one"), load(store))


def test_a_second_run_writes_nothing(own_store, own_pairs, small, on):
    before = shard_times(own_store, "mask")
    outcome = dsense.extract(own_pairs, own_store, pipeline=small, **on)
    assert (outcome.done, outcome.reused) == (0, 20)
    assert shard_times(own_store, "mask") == before


@pytest.mark.slow
def test_changed_and_added_files_alone_are_computed(tmp_path, own_store, own_pairs, small, on):
    folder = own_pairs.parent
    dsense.extract(own_pairs, own_store, pipeline=small, **on)
    write(folder / "noisy/u02.wav", 0.9 * read(folder / "noisy/u02.wav"))
    for side in ("noisy", "clean"):
        write(folder / side / "u05.wav", read(folder / side / "u05.wav")[:3_000])
        write(folder / side / "long.wav", np.tile(read(folder / side / "u01.wav"), 8))
    with own_pairs.open("a") as manifest:
        manifest.write("a much longer name,noisy/long.wav,clean/long.wav,s9,1.5\n")
    outcome = dsense.extract(own_pairs, own_store, pipeline=small, **on)
    assert (outcome.done, outcome.reused) == (3, 18)
    dsense.extract(own_pairs, tmp_path / "fresh", pipeline=small, **on)
    xr.testing.assert_identical(load(own_store), load(tmp_path / "fresh"))


def test_a_changed_or_added_member_alone_is_computed(tmp_path, own_store, pairs, on):
    changed = tmp_path / "small.toml"
    changed.write_text(
        SMALL_PIPELINE.replace("[enhancers.omlsa]", "[enhancers.omlsa]\nmin_gain_db = -9")
        + "[enhancers.mmse]"
    )
    before = shard_times(own_store, "mask")
    dsense.extract(pairs, own_store, pipeline=changed, **on)
    assert {layer for _, layer in rewritten(before, shard_times(own_store, "mask"))} == {"1", "2"}
    dsense.extract(pairs, tmp_path / "fresh", pipeline=changed, **on)
    xr.testing.assert_identical(load(own_store), load(tmp_path / "fresh"))


def test_a_member_that_is_no_longer_run_loses_its_mask_only_on_request(
    tmp_path, own_store, own_pairs, on
):
    (tmp_path / "one.toml").write_text(SMALL_PIPELINE.replace("[enhancers.omlsa]", ""))
    changed = own_pairs.parent / "noisy/u02.wav"
    write(changed, read(changed) / 2)
    before, options = load(own_store).mask, {"pipeline": tmp_path / "one.toml", **on}
    refused = dsense.extract(own_pairs, own_store, **options)
    assert "cannot remake its stored mask of omlsa" in causes(refused)["u02"]
    np.testing.assert_array_equal(load(own_store).mask, before)
    assert not load(own_store).listed.sel(utterance="u02")  # so that nothing trains on old audio
    dsense.extract(own_pairs, own_store, overwrite=True, **options)
    has_mask = load(own_store).mask.notnull().any(["frame", "frequency"])
    assert has_mask.sum() == 39
    assert not has_mask.sel(utterance="u02", algorithm="omlsa")


def flip_bytes(path):
    content = bytearray(path.read_bytes())
    content[1_000:1_008] = bytes(255 - byte for byte in content[1_000:1_008])
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:500]),
        flip_bytes,
    ],
    ids=["deleted", "cut short", "altered"],
)
def test_a_damaged_shard_is_never_trained_on_and_is_repaired(
    tmp_path, damage, own_store, store, pairs, small, on
):
    damage(own_store / "mask/c/1/0/0/0")
    with pytest.raises(dsense.DsenseError, match=r"mask of logmmse for u1\d is missing or damaged"):
        dsense.train(own_store, tmp_path / "model", **on)
    assert not list(tmp_path.glob("model/[!.]*"))
    assert 1 <= dsense.extract(pairs, own_store, pipeline=small, **on).done <= 4
    xr.testing.assert_identical(load(own_store), load(store))


def test_bad_files_are_named_and_the_others_finish(tmp_path, small, on):
    folder = write_pairs(tmp_path / "in", 8).parent
    (folder / "noisy/u00.wav").write_bytes(b"not audio at all, only words")
    (folder / "noisy/u01.wav").write_bytes(b"")
    write(folder / "noisy/u02.wav", np.zeros(0))
    write(folder / "noisy/u03.wav", np.array([0, np.nan]), subtype="FLOAT")
    write(folder / "clean/u04.wav", read(folder / "clean/u04.wav")[:-1])
    write(folder / "clean/u05.wav", read(folder / "clean/u05.wav"), 8_000)
    (folder / "clean/u06.wav").unlink()
    outcome = dsense.extract(folder, tmp_path / "store", pipeline=small, **on)
    expected = ["unreadable", "empty", "empty", "NaN", "mismatched", "8000 Hz", "no file for"]
    for (id, cause), word in zip(causes(outcome).items(), expected, strict=True):
        assert id in cause and word in cause
    assert load(tmp_path / "store").utterance.values.tolist() == ["u07"]


def test_rows_that_the_input_drops_stay_but_are_unlisted(own_store, own_pairs, store, small, on):
    own_pairs.write_text("\n".join(own_pairs.read_text().splitlines()[:-2]))
    [note] = dsense.extract(own_pairs, own_store, pipeline=small, **on).notes
    assert note.startswith("2 blocks")
    after = load(own_store)
    assert after.listed.values.tolist() == [True] * 18 + [False] * 2
    xr.testing.assert_equal(after.drop_vars("listed"), load(store).drop_vars("listed"))


def test_long_and_stereo_recordings_take_a_row_per_block_and_channel(tmp_path, small, on):
    samples = with_noise(np.resize(sentence(0), (65 * RATE, 2)) / 2)
    write(tmp_path / "in/talk.wav", samples, subtype="FLOAT")
    write(tmp_path / "in/short.wav", sentence(1), 8_000)
    dsense.extract(tmp_path / "in", tmp_path / "store", pipeline=small, keep_waveforms=True, **on)
    rows = load(tmp_path / "store")
    labels = ["short", "talk@0#000", "talk@1#000", "talk@0#001", "talk@1#001"]
    assert rows.utterance.values.tolist() == labels
    assert rows.n_samples[0] == 2 * len(sentence(1))
    assert rows.start_frame.values.tolist() == [0, 0, 0, 7_500, 7_500]
    assert "oracle" not in rows
    last = rows.noisy_waveform.sel(utterance="talk@1#001").dropna("sample")
    np.testing.assert_array_equal(last, samples[60 * RATE :, 1])


def test_manifest_columns_keep_their_values_whatever_their_names(tmp_path, small, on):
    write(tmp_path / "a.wav", sentence(0)[:2_000])
    (tmp_path / "list.csv").write_text(
        "id,noisy,channel,Age (years),code,note/x,snr_db\n"
        "1,a.wav,left,31,007,,inf\n2,a.wav,right,,12,é,5\n",
        encoding="utf-8",
    )
    for _ in range(2):
        dsense.extract(tmp_path / "list.csv", tmp_path / "store", pipeline=small, **on)
    rows = load(tmp_path / "store")
    assert set(rows.data_vars) == {"mask", "delay_seconds", "gain"}
    assert rows.manifest_channel.values.tolist() == ["left", "right"]
    np.testing.assert_array_equal(rows.age_years, [31, np.nan])
    assert rows.snr_db.values.tolist() == [np.inf, 5]
    assert rows.code.values.tolist() == ["007", "12"]
    assert rows.note_x.values.tolist() == ["", "é"]


def test_a_wrong_destination_is_refused_and_left_alone(own_store, pairs, small, on):
    with pytest.raises(dsense.DsenseError, match="exists and is not a store"):
        dsense.extract(pairs, pairs.parent, pipeline=small, **on)
    with pytest.raises(dsense.DsenseError, match="another store for each STFT"):
        dsense.extract(pairs, own_store, pipeline="ensemble-2013", **on)
    with (
        Store.writing(own_store, Stft(frame_samples=256, hop_samples=128)),
        pytest.raises(dsense.DsenseError, match="another dsense run"),
        ThreadPoolExecutor() as other,
    ):
        other.submit(dsense.extract, pairs, own_store, pipeline=small, **on).result()
    metadata = json.loads((own_store / "zarr.json").read_text())
    metadata["attributes"]["dsense"]["format_version"] = 99
    (own_store / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(dsense.DsenseError, match="newer dsense"):
        dsense.extract(pairs, own_store, pipeline=small, **on)


def test_columns_follow_the_manifest(own_store, own_pairs, small, on):
    rows = [line.rsplit(",", 2)[0] for line in own_pairs.read_text().splitlines()]
    own_pairs.write_text("\n".join([rows[0] + ",room", *(row + ",hall" for row in rows[1:])]))
    dsense.extract(own_pairs, own_store, pipeline=small, **on)
    after = load(own_store)
    assert set(after.room.values) == {"hall"} and "speaker" not in after


@pytest.mark.parametrize("name", ["utterance/c/0", "ledger/mask/c/0/0/0"])
def test_damaged_bookkeeping_is_reported(own_store, name, pairs, small, on):
    (own_store / name).write_bytes(b"")
    with pytest.raises(dsense.DsenseError, match="bookkeeping is damaged"):
        dsense.extract(pairs, own_store, pipeline=small, **on)


def test_a_repair_keeps_to_the_stores_own_pipeline(own_store, store, pairs, on):
    (own_store / "mask/c/0/0/0/0").unlink()
    dsense.extract(pairs, own_store, verify=True, **on)
    xr.testing.assert_identical(load(own_store), load(store))
