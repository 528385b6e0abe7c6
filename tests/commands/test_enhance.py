import os
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import xarray as xr
from helpers import RATE, SMALL_PIPELINE, causes, load, read, sentence, snr_db, with_noise, write
from scipy import signal

import dsense
from dsense.audio import writing
from dsense.audio.encodings import Encoding
from dsense.dsp.stft import Stft
from dsense.enhancers import ENHANCERS, Segment

ONE = {"enhancer": "logmmse"}


def audio_under(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in found if path.parts[0] != ".dsense")


def shape(path):
    about = soundfile.info(path)
    return about.samplerate, about.channels, about.frames, about.format, about.subtype


def test_the_bundled_model_removes_noise(tmp_path, on):
    speech = sentence(5)
    write(tmp_path / "noisy.wav", with_noise(speech, 0) / 2)
    dsense.enhance(tmp_path / "noisy.wav", tmp_path / "better.wav", **on)
    assert snr_db(speech / 2, read(tmp_path / "better.wav")) > 7


def test_the_tree_and_each_files_shape_are_kept(tmp_path, on):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (9_000, 3))
    given = {
        "a/1.wav": (noise[:, 0], 16_000, "PCM_16"),
        "a/1.flac": (noise[:, :2], 48_000, "PCM_24"),
        "b/1.WAV": (noise, 44_100, "FLOAT"),
        "-é v1.2.aiff": (noise[:801, 0], 11_025, "PCM_S8"),
        "phone.wav": (noise[:100, 0], 8_000, "ULAW"),
        "one.wav": (noise[:1, 0], 22_050, "PCM_16"),
        "none.wav": (noise[:0, 0], 16_000, "PCM_16"),
        "silent.wav": (np.zeros(RATE), 32_000, "PCM_16"),
    }
    for name, arguments in given.items():
        write(tmp_path / "in" / name, *arguments)
    write(tmp_path / "in/lossy.ogg", noise[:, 0])
    outcome = dsense.enhance(tmp_path / "in", tmp_path / "out", **on)
    assert not outcome.failures
    assert audio_under(tmp_path / "out") == sorted([*given, "lossy.flac"])
    for name in given:
        assert shape(tmp_path / "out" / name) == shape(tmp_path / "in" / name)
    assert shape(tmp_path / "out/lossy.flac") == (RATE, 1, 9_000, "FLAC", "PCM_16")
    assert not read(tmp_path / "out/silent.wav").any()
    assert "none.wav: empty" in outcome.notes[0]


def test_the_band_above_8_khz_is_kept_in_speech_and_lowered_in_pauses(tmp_path, on):
    speech = soxr.resample(np.pad(sentence(0), (RATE, 0)), RATE, 48_000) / 2
    hiss = signal.sosfilt(signal.butter(8, 4_000, "high", fs=48_000, output="sos"), speech)
    speech += (hiss * np.cos(2 * np.pi * np.arange(len(speech)) / 8)).astype(
        np.float32
    )  # to 14 kHz
    noisy = with_noise(speech, 35)
    write(tmp_path / "in.wav", noisy, 48_000, "FLOAT")
    dsense.enhance(tmp_path / "in.wav", tmp_path / "out.wav", **ONE, **on)
    high_pass = signal.butter(8, 9_000, "high", fs=48_000, output="sos")
    clean, before, after = signal.sosfilt(high_pass, [speech, noisy, read(tmp_path / "out.wav")])
    assert abs(10 * np.log10(after.var() / clean.var())) < 1.5
    assert 10 * np.log10(after[:40_000].var() / before[:40_000].var()) < -10


def test_a_long_file_in_blocks_matches_it_whole(tmp_path, on):
    noisy = with_noise(np.concatenate([sentence(n) for n in range(40)])[: 125 * RATE])
    write(tmp_path / "in.wav", noisy, subtype="FLOAT")
    dsense.enhance(tmp_path / "in.wav", tmp_path / "out.wav", **ONE, **on)
    whole = ENHANCERS["logmmse"]().enhance(Segment(noisy))
    output = read(tmp_path / "out.wav")
    for second in (59, 60, 61, 120, 124):
        span = slice(second * RATE, (second + 1) * RATE)
        assert snr_db(whole[span], output[span]) > 35


def test_a_store_gets_the_mask_that_made_the_audio(tmp_path, pairs, model, on):
    dsense.enhance(pairs, tmp_path / "plain", model=model, **on)
    dsense.enhance(pairs, tmp_path / "kept", model=model, store=tmp_path / "store", **on)
    output = read(tmp_path / "kept/u04.wav")
    np.testing.assert_array_equal(output, read(tmp_path / "plain/u04.wav"))
    mask = load(tmp_path / "store").stacker_mask.sel(utterance="u04", stacker="small")
    mask = mask.dropna("frame").values
    assert set(np.unique(mask)) == {0, 1}
    stft, noisy = Stft(frame_samples=256, hop_samples=128), read(pairs.parent / "noisy/u04.wav")
    assert snr_db(stft.synthesise(stft.analyse(noisy) * mask, len(noisy)), output) > 60


def test_a_second_run_does_only_what_changed(tmp_path, own_pairs, on):
    source, out = own_pairs.parent / "noisy", tmp_path / "out"
    assert dsense.enhance(source, out, **ONE, **on).done == 20
    write(source / "u01.wav", read(source / "u01.wav")[::-1])
    os.utime(source / "u02.wav")
    (out / "u03.wav").unlink()
    out = shutil.copytree(out, tmp_path / "moved", copy_function=shutil.copy)
    again = dsense.enhance(source, out, **ONE, **on)
    assert (again.done, again.reused) == (2, 18)
    assert dsense.enhance(source, out, enhancer="mmse", **on).done == 20


def test_bad_files_are_named_and_the_others_finish(tmp_path, on):
    write(tmp_path / "good.wav", sentence(0))
    (tmp_path / "words.wav").write_text("not audio at all, only words")
    (tmp_path / "list.csv").write_text(
        "id,noisy\nsub/ok,good.wav\nwords,words.wav\ngone,gone.wav\n../up,good.wav\n"
        f"{tmp_path}/absolute,good.wav\n"
    )
    outcome = dsense.enhance(tmp_path / "list.csv", tmp_path / "out", **ONE, **on)
    failed = causes(outcome)
    assert "words.wav: unreadable" in failed.pop("words")
    assert "gone.wav: no such file" in failed.pop("gone")
    assert len(failed) == 2 and all("cannot name a file inside" in each for each in failed.values())
    assert sorted(tmp_path.rglob("*.wav")) == [
        tmp_path / name for name in ("good.wav", "out/sub/ok.wav", "words.wav")
    ]


@pytest.mark.parametrize(("source", "out"), [("noisy", "noisy"), ("noisy", "link"), (".", "clean")])
def test_an_input_is_never_overwritten(own_pairs, source, out, on):
    folder = own_pairs.parent
    (folder / "link").symlink_to(folder / "noisy")
    before = {path: path.read_bytes() for path in folder.rglob("*.wav")}
    with pytest.raises(dsense.DsenseError, match="inputs are never overwritten"):
        dsense.enhance(folder / source, folder / out, overwrite=True, **ONE, **on)
    assert before == {path: path.read_bytes() for path in folder.rglob("*.wav")}


def test_a_file_that_is_not_ours_is_replaced_only_on_request(tmp_path, on):
    source, output = write(tmp_path / "in/a.wav", sentence(0)).parent, tmp_path / "out/a.wav"
    mine = write(output, sentence(1)).read_bytes()
    with pytest.raises(dsense.DsenseError, match="--overwrite"):
        dsense.enhance(source, output.parent, **ONE, **on)
    assert output.read_bytes() == mine
    assert dsense.enhance(source, output.parent, overwrite=True, **ONE, **on).done == 1


def test_outputs_inside_the_input_are_not_taken_as_input(tmp_path, on):
    write(tmp_path / "a.wav", sentence(0))
    for _ in range(2):
        dsense.enhance(tmp_path, tmp_path / "out", **ONE, **on)
    assert audio_under(tmp_path / "out") == ["a.wav"]


def test_two_ids_for_one_output_are_refused(tmp_path, on):
    (tmp_path / "list.csv").write_text("id,noisy\na,1.wav\na.wav,2.wav\n")
    with pytest.raises(dsense.DsenseError, match=r"both a and a\.wav"):
        dsense.enhance(tmp_path / "list.csv", tmp_path / "out", **on)


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
def test_a_peak_past_full_scale_is_clipped_and_counted(tmp_path, subtype):
    encoding = Encoding(RATE, 1, "WAV", subtype)
    assert writing.write(tmp_path / "a.wav", encoding, [np.array([[1.5], [-1.5], [0.5]])]) == 2
    np.testing.assert_allclose(read(tmp_path / "a.wav"), [1, -1, 0.5], atol=0.03)


def test_a_store_of_pairs_loses_nothing_to_unpaired_input(
    tmp_path, own_store, store, pairs, model, on
):
    dsense.enhance(
        pairs.parent / "noisy/u03.wav", tmp_path / "out", model=model, store=own_store, **on
    )
    after = load(own_store)
    assert after.stacker_mask.notnull().any(["stacker", "frame", "frequency"]).sum() == 1
    xr.testing.assert_equal(after.drop_dims("stacker"), load(store))
    write(tmp_path / "u03.wav", sentence(50))
    with pytest.raises(dsense.DsenseError, match="clean speech that would be lost"):
        dsense.enhance(
            tmp_path / "u03.wav",
            tmp_path / "out",
            model=model,
            store=own_store,
            overwrite=True,
            **on,
        )


def test_a_store_loses_no_masks_or_pairs_to_what_is_added(
    tmp_path, own_store, store, own_pairs, model, on
):
    (tuned := tmp_path / "tuned.toml").write_text(
        SMALL_PIPELINE.replace("[enhancers.logmmse]", "[enhancers.logmmse]\nsmoothing = 0.9")
    )
    options = {"enhancer": "logmmse", "pipeline": tuned, **on}
    new = write(tmp_path / "new.wav", sentence(50))
    with pytest.raises(dsense.DsenseError, match=r"masks of logmmse.*would be lost"):
        dsense.enhance(new, tmp_path / "out", store=own_store, **options)
    write(changed := own_pairs.parent / "noisy/u02.wav", read(changed) / 2)
    with pytest.raises(dsense.DsenseError, match="u02 is other audio"):
        dsense.enhance(own_pairs, tmp_path / "out", model=model, store=own_store, **on)
    xr.testing.assert_identical(load(own_store), load(store))

    for each in (options, options | {"pipeline": tuned.with_name("plain.toml")}):
        tuned.with_name("plain.toml").write_text(SMALL_PIPELINE)
        assert dsense.enhance(new, tmp_path / "out", store=tmp_path / "unpaired", **each).done


def test_one_input_does_not_replace_anothers_outputs(tmp_path, on):
    options, out = {"enhancer": "logmmse", **on}, tmp_path / "out"
    for number, name in enumerate("ab"):
        write(tmp_path / f"{name}/x.wav", sentence(number) / 2)
        (tmp_path / f"{name}/list.csv").write_text(f"id,noisy\n{name},x.wav\n")
    for given in ("", "list.csv"):
        dsense.enhance(tmp_path / "a" / given, out, **options)
        before = {path: path.read_bytes() for path in out.glob("[!.]*")}
        with pytest.raises(dsense.DsenseError, match="output of another `dsense enhance` job"):
            dsense.enhance(tmp_path / "b" / given, out, **options)
        assert {path: path.read_bytes() for path in out.glob("[!.]*")} == before
    (tmp_path / "a").rename(tmp_path / "moved")
    assert dsense.enhance(tmp_path / "moved/list.csv", out, **options).reused == 1
    assert dsense.enhance(tmp_path / "b", out, overwrite=True, **options).done == 1
    with pytest.raises(dsense.DsenseError, match="output of another"):
        dsense.enhance(tmp_path / "moved/x.wav", out / "x.wav", **options)
