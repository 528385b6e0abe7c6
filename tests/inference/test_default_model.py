"""What `fast` promises, and the limit on attenuation."""

import gc
import runpy
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soxr
from helpers import DEMO_SPEECH, RATE, load, read, sentence, snr_db, with_noise, write

import dsense
from dsense.inference.runner import Runner
from dsense.model import Model
from dsense.pipeline import Pipeline


@pytest.fixture
def enhanced(tmp_path, on):
    def enhance(samples, rate=RATE, **options):
        write(tmp_path / "in/a.wav", samples, rate, "FLOAT")
        assert dsense.enhance(tmp_path / "in", tmp_path / "out", **options, **on).done == 1
        return read(tmp_path / "out/a.wav")

    return enhance


@pytest.mark.parametrize("name", ["fast", "best"])
def test_a_bundled_model_has_the_members_of_its_pipeline(name):
    model, pipeline = Model.load(name).pipeline, Pipeline.load(name)
    assert (model.stft, model.recipes()) == (pipeline.stft, pipeline.recipes())


def test_it_beats_its_members_at_any_level(enhanced):
    clean = sentence(3)
    noisy = with_noise(clean, 0)
    output = enhanced(noisy)
    assert snr_db(clean, output) > snr_db(clean, enhanced(noisy, enhancer="logmmse")) + 1
    for gain in (1e-12, 1e6):
        assert snr_db(output, enhanced(noisy * gain) / gain) > 50


def test_clean_speech_passes(enhanced):
    clean = np.concatenate([sentence(number) for number in range(12)])  # several windows
    assert snr_db(clean, enhanced(clean)) > 25


def test_digital_silence_stays_silent_and_does_not_harm_the_speech_beside_it(enhanced):
    clean = sentence(4)
    noisy = with_noise(clean, 0)
    padded = enhanced(np.pad(noisy, (0, 5 * RATE)))
    assert not padded[len(clean) + RATE // 10 :].any()
    assert snr_db(clean, padded[: len(clean)]) > snr_db(clean, enhanced(noisy)) - 0.3


def test_a_quiet_stretch_of_a_long_file_is_cleaned_as_well_as_a_loud_one(enhanced):
    clean = np.concatenate([sentence(number) for number in range(12)])[: 22 * RATE]
    noisy = with_noise(clean, 0)
    output = enhanced(np.concatenate([noisy, noisy / 30]))
    middle = slice(10 * RATE, 20 * RATE)
    loud, quiet = output[middle], 30 * output[len(clean) :][middle]
    assert snr_db(clean[middle], quiet) == pytest.approx(snr_db(clean[middle], loud), abs=0.5)


@pytest.mark.parametrize("rate", [RATE, 44_100])
def test_noise_alone_is_turned_down_by_the_limit_and_no_further(enhanced, rate):
    noise = np.random.default_rng(0).normal(0, 0.05, 3 * rate)
    falls_db = [
        20 * np.log10(noise.std() / enhanced(noise, rate, max_attenuation_db=limit).std())
        for limit in (0, 6, 12, None)
    ]
    np.testing.assert_allclose(falls_db[:3], [0, 6, 12], atol=0.5)
    assert falls_db[2] <= 12.01 and falls_db[3] > 25


@pytest.mark.parametrize("limit", [-12, np.nan])
def test_a_limit_below_zero_is_refused(enhanced, limit):
    with pytest.raises(dsense.DsenseError, match="0 dB or more"):
        enhanced(sentence(0), max_attenuation_db=limit)


def test_telephone_speech_is_cleaned(enhanced):
    clean = soxr.resample(sentence(5), RATE, 8_000)
    assert snr_db(clean, enhanced(with_noise(clean, 0), 8_000)) > 8


def test_a_store_changes_no_sample_and_gets_the_equivalent_mask(tmp_path, enhanced):
    noisy = with_noise(sentence(1))
    output = enhanced(noisy)
    (tmp_path / "out/a.wav").unlink()
    np.testing.assert_array_equal(enhanced(noisy, store=tmp_path / "store"), output)
    stft, mask = Pipeline.load("fast").stft, load(tmp_path / "store").stacker_mask.values[0, 0]
    kept = np.sum(mask * np.abs(stft.analyse(noisy)) ** 2)
    assert kept == pytest.approx(np.sum(np.abs(stft.analyse(output)) ** 2), rel=0.1)


def test_an_output_folder_named_like_a_model_does_not_hide_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fast").mkdir()
    assert Model.load("fast").pipeline.name == "fast"
    with pytest.raises(dsense.DsenseError, match="not a model"):
        Model.load("./fast")


@pytest.mark.slow
def test_every_kind_of_voice_is_kept():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "voices.py"))
    voices = [benchmark["read_voice"](min(x.iterdir())) for x in sorted(DEMO_SPEECH.iterdir())]
    figures = benchmark["worst_figures"]("fast", voices)
    assert len(figures) == 19
    assert not {check: db for check, db in figures.items() if not benchmark["passes"](check, db)}


def test_a_blocks_arrays_are_freed_without_waiting_for_the_garbage_collector():
    model, noisy = dsense.load("fast"), soxr.resample(with_noise(sentence(0)), RATE, 48_000)
    model.enhance(noisy, 48_000)
    gc.disable()
    tracemalloc.start()
    try:
        model.enhance(noisy, 48_000)
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held_bytes < noisy.nbytes / 4


def test_an_offset_is_removed_from_both_channels():
    clean = sentence(2)
    noisy = np.stack([with_noise(clean, 10, 1) + 0.2, with_noise(clean, 10, 2) - 0.1], axis=1)
    model = dsense.load("fast")
    outputs, plain = (model.enhance(each, RATE).T for each in (noisy, noisy - [0.2, -0.1]))
    for output, expected in zip(outputs, plain, strict=True):
        assert abs(output.mean()) < 1e-3
        assert snr_db(clean, output) > snr_db(clean, expected) - 0.05


@pytest.mark.parametrize("rate", [22_050, 44_100, 48_000, 96_000])
def test_the_learned_top_band_leaves_less_of_a_changing_noise_than_the_plain_one(rate):
    clean = soxr.resample(sentence(3), RATE, rate)
    swell = 1 + np.sin(15 / rate * np.arange(len(clean)))
    noisy = clean + swell * np.random.default_rng(0).normal(0, clean.std() / 10, len(clean))
    model = Model.load("fast")
    plain = replace(model, arrays={k: v for k, v in model.arrays.items() if "top." not in k})
    is_top = np.fft.rfftfreq(len(clean), 1 / rate) > 8_500
    ours, theirs = (np.fft.rfft(Runner(x).enhance(noisy, rate))[is_top] for x in (model, plain))
    assert 20 * np.log10(np.linalg.norm(theirs) / np.linalg.norm(ours)) > 3
