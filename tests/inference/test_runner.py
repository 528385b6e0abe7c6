"""The runner on arrays: `dsense.load`, `enhance` and `masks`."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, load, sentence, snr_db, with_noise, write
from scipy import signal

import dsense
from dsense.dsp.stft import Stft


def hiss(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.fixture(scope="module")
def fast():
    return dsense.load("fast")


def own_member(folder, body):
    (folder / "own.py").write_text(f"def own(samples, rate):\n    {body}\n")
    (folder / "own.toml").write_text('[enhancers.own]\nfunction = "own:own"\n')
    return dsense.load(enhancer="own", pipeline=folder / "own.toml")


@pytest.fixture(scope="module")
def same(tmp_path_factory):
    return own_member(tmp_path_factory.mktemp("same"), "return samples")


@pytest.mark.parametrize(
    ("rate", "channels", "dtype", "subtype", "limit_db"),
    [
        (16_000, 1, "int16", "PCM_16", None),
        (44_100, 2, "float32", "FLOAT", None),
        (8_000, 3, "int32", "PCM_32", 12),
        (48_000, 1, "float64", "DOUBLE", None),
    ],
)
def test_it_gives_what_the_command_writes(tmp_path, fast, rate, channels, dtype, subtype, limit_db):
    speech = soxr.resample(sentence(2)[: 2 * RATE], RATE, rate)
    noisy = np.squeeze(np.stack([with_noise(speech / 2, 5, seed) for seed in range(channels)], 1))
    samples, _ = soundfile.read(write(tmp_path / "in.wav", noisy, rate, subtype), dtype=dtype)
    before = samples.copy()
    dsense.enhance(tmp_path / "in.wav", tmp_path / "out.wav", max_attenuation_db=limit_db)
    cleaned = fast.enhance(samples, rate, max_attenuation_db=limit_db)
    written, _ = soundfile.read(tmp_path / "out.wav", dtype=dtype)
    np.testing.assert_array_equal(cleaned, written, strict=True)
    np.testing.assert_array_equal(samples, before)


@pytest.mark.parametrize("dtype", ["uint8", "int8", ">i2", "float16"])
def test_other_sample_types_come_back_unchanged_from_a_member_that_changes_nothing(same, dtype):
    tone = np.sin(np.arange(4_000) / 7)
    if np.dtype(dtype).kind != "f":  # from the lowest value to the highest
        tone = np.interp(tone, [-1, 1], [np.iinfo(dtype).min, np.iinfo(dtype).max]).round()
    samples = tone.astype(dtype)
    output = same.enhance(samples, RATE)
    assert output.dtype == samples.dtype
    np.testing.assert_allclose(output, samples, atol=1e-3)


@pytest.mark.parametrize("shape", [(0,), (0, 2), (1,), (1, 2), (100, 1), (801, 9)])
def test_any_length_and_channel_count_keeps_its_shape(fast, shape):
    output = fast.enhance(hiss(shape) / 10, 22_050)
    assert output.shape == shape and np.isfinite(output).all()


@pytest.mark.parametrize(
    ("samples", "rate", "advice"),
    [
        (np.zeros((2, 16_000)), RATE, r"pass samples\.T"),
        (np.zeros((1, 16_000)), RATE, r"pass samples\.T"),
        (np.zeros((4, 100, 2)), RATE, r"\(sample, channel\)"),
        (np.zeros((100, 0)), RATE, r"\(sample, channel\)"),
        (np.array(0.5), RATE, r"\(sample, channel\)"),
        (np.zeros(100, np.int64), RATE, "int16"),
        (np.zeros(100, complex), RATE, "Convert them to floats"),
        (np.zeros(100, bool), RATE, "Convert them to floats"),
        ([0.0, 0.1], RATE, "NumPy array"),
        ("talk.wav", RATE, r"dsense\.enhance"),
        (np.array([0, np.nan]), RATE, "NaN"),
        (np.array([0, 1e300]), RATE, "infinite"),
        (np.zeros(100), 16, "from 1,000"),
        (np.zeros(100), 22_050.5, "whole number"),
        (np.zeros(100), "16000", "whole number"),
    ],
)
def test_a_wrong_array_or_rate_is_explained(fast, samples, rate, advice):
    for call in (fast.enhance, fast.masks):
        with pytest.raises(dsense.DsenseError, match=advice):
            call(samples, rate)


def test_wrong_calls_are_explained(tmp_path, fast):
    with pytest.raises(dsense.DsenseError, match=r"dsense\.load"):
        dsense.enhance(np.zeros(RATE), RATE)
    with pytest.raises(dsense.DsenseError, match="mono"):
        fast.masks(np.zeros((RATE, 2)), RATE)
    with pytest.raises(dsense.DsenseError, match="'fast'"):
        dsense.load("fats")
    with pytest.raises(dsense.DsenseError, match="it raised ZeroDivisionError"):
        own_member(tmp_path, "1 / 0").enhance(sentence(0), RATE)


def test_masks_are_those_that_a_store_gets(tmp_path, fast):
    noisy = soxr.resample(with_noise(sentence(0)), RATE, 24_000)
    write(tmp_path / "in.wav", noisy, 24_000, "FLOAT")
    dsense.enhance(tmp_path / "in.wav", tmp_path / "out", store=tmp_path / "store")
    stored = load(tmp_path / "store").isel(utterance=0)
    masks = fast.masks(noisy, 24_000, with_stacker=True)
    assert fast.masks(noisy, 24_000).equals(masks.drop_sel(algorithm="stacker"))
    np.testing.assert_array_equal(masks, np.concatenate([stored.mask, stored.stacker_mask]))
    assert masks.dims == stored.mask.dims
    for name in ("time", "frequency"):
        np.testing.assert_array_equal(masks[name], stored[name])


def test_masks_of_a_long_recording_line_up_across_its_blocks():
    model = dsense.load(enhancer="logmmse")
    noisy = with_noise(np.resize(np.concatenate([sentence(n) for n in range(9)]), 121 * RATE + 7))
    [mask], stft = model.masks(noisy, RATE).values, Stft()
    masked = stft.synthesise(stft.analyse(noisy) * np.sqrt(mask), len(noisy))
    output = model.enhance(noisy, RATE)
    for second in (0, 59, 60, 61, 119, 120):
        span = slice(second * RATE, (second + 1) * RATE + 7)
        assert snr_db(output[span], masked[span]) > 15


def test_it_pickles_and_is_shared_by_threads(fast, same):
    clips = [with_noise(sentence(number)[:RATE]) for number in range(8)]
    for model in (fast, same):
        alone, copy = [model.enhance(x, RATE) for x in clips], pickle.loads(pickle.dumps(model))
        with ThreadPoolExecutor(4) as threads:
            np.testing.assert_array_equal(list(threads.map(copy.enhance, clips, [RATE] * 8)), alone)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_it_works_in_the_workers_of_a_data_loader(torch, fast, same, start):
    clips = [with_noise(sentence(number)[:RATE]) for number in range(6)]
    for model in (fast, same):
        expected = [model.enhance(each, RATE) for each in clips]  # so that it is warm when it forks
        loader = torch.utils.data.DataLoader(
            clips,
            batch_size=None,
            collate_fn=partial(model.enhance, rate_hz=RATE),
            num_workers=2,
            multiprocessing_context=start,
        )
        np.testing.assert_allclose(list(loader), expected, atol=1e-6)


def test_it_imports_neither_dask_zarr_nor_pytorch():
    script = (
        "import sys, numpy, dsense\n"
        "dsense.load('fast').enhance(numpy.ones((999, 2)), 48_000)\n"
        "print(sorted({'dask', 'distributed', 'zarr', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("length", [0, 1, 100, 800, 120 * RATE - 1, 120 * RATE, 120 * RATE + 1])
def test_a_member_that_changes_nothing_gives_the_input_back(length, same):
    tone = np.sin(np.arange(length) / 7 + 1).astype(np.float32) / 2
    np.testing.assert_allclose(same.enhance(tone, RATE), tone, atol=1e-6)


@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_a_stereo_image_stays_in_place(rate, fast):
    left = soxr.resample(sentence(3), RATE, rate)
    speech = np.c_[left, np.roll(left, 7) / 4]
    output = fast.enhance(speech + left.std() * 0.6 * hiss(speech.shape), rate)
    gains = np.sum(output * speech, axis=0) / np.sum(speech**2, axis=0)
    assert abs(20 * np.log10(gains[1] / gains[0])) < 0.5 and gains[0] > 0.8
    assert snr_db(left, output[:, 0]) > 9


def test_the_two_sides_of_a_call_are_cleaned_apart(fast):
    speech = np.c_[
        np.pad(sentence(3)[:32_000], (0, 32_000)), np.pad(sentence(4)[:32_000], (32_000, 0))
    ]
    noisy = speech + 0.03 * hiss(speech.shape)
    both = fast.enhance(np.c_[noisy, 0 * noisy[:, 0]], RATE)
    np.testing.assert_array_equal(both[:, 1], fast.enhance(noisy[:, 1], RATE))
    assert not both[:, 2].any()


@pytest.mark.parametrize("rate", [22_050, 48_000, 192_000])
def test_hiss_that_is_only_above_8_khz_falls_and_speech_there_stays(rate, fast):
    low = soxr.resample(np.pad(sentence(0), (RATE // 2, 0)), RATE, rate) / 2
    high_pass = signal.butter(12, 8_700, "high", fs=rate, output="sos")
    envelope = np.abs(signal.sosfilt(signal.butter(8, 4_000, "high", fs=rate, output="sos"), low))
    speech = low + signal.sosfilt(high_pass, envelope * hiss(len(low), 1))
    noisy = speech + signal.sosfilt(high_pass, hiss(len(low))) * 0.2 * envelope.std()
    outputs = [fast.enhance(each, rate) for each in (speech, noisy)]
    clean, before, kept, after = signal.sosfilt(high_pass, [speech, noisy, *outputs])
    assert abs(10 * np.log10(kept.var() / clean.var())) < 1
    assert 10 * np.log10(after[: rate // 3].var() / before[: rate // 3].var()) < -10


@pytest.mark.parametrize("rate", [8_000, 44_100])
def test_digital_silence_stays_silence_to_the_sample(rate, fast):
    noisy = soxr.resample(with_noise(sentence(0)), RATE, rate)
    noisy[rate : rate + rate // 20] = noisy[:100] = 0
    output = fast.enhance(noisy, rate)
    assert (
        not output[rate : rate + rate // 20].any()
        and output[rate - 1]
        and output[rate + rate // 20]
    )


def test_samples_whose_power_would_overflow_are_refused():
    model, hiss = dsense.load("fast"), np.random.default_rng(0).normal(size=8_000)
    np.testing.assert_allclose(
        model.enhance(hiss * 1e11, 16_000) / 1e11, model.enhance(hiss, 16_000), atol=1e-4
    )
    with pytest.raises(dsense.DsenseError, match="scale them down"):
        model.enhance(hiss * 1e25, 16_000)


def test_a_rate_may_come_from_an_archive_of_arrays():
    assert dsense.load("fast").enhance(np.ones(100), np.array(16_000)).shape == (100,)
