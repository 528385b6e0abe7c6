import numpy as np
import pytest
from helpers import RATE, read, sentence, with_noise, write
from scipy import signal

from dsense.dsp.bandwidth import bandwidth_hz, frame_powers
from dsense.dsp.levels import quantise


def measured(samples, rate_hz):
    return bandwidth_hz(frame_powers(samples.astype(np.float32), rate_hz).sum(axis=0), rate_hz)


@pytest.mark.parametrize("rate_hz", [1_000, 11_025, 48_000])
def test_white_noise_fills_the_band_and_keeps_its_power(rate_hz):
    noise = np.random.default_rng(0).normal(0, 0.1, 8 * rate_hz).astype(np.float32)
    assert frame_powers(noise, rate_hz).sum(axis=1).mean() == pytest.approx(0.01, rel=0.1)
    assert measured(noise, rate_hz) == rate_hz / 2


@pytest.mark.parametrize("bits", [16, 24])  # 24 bits keep the images that this resampler leaves
@pytest.mark.parametrize("through_hz", [6_000, 8_000, 12_000])
@pytest.mark.parametrize("snr_db", [0, 50])
def test_upsampled_speech_has_the_band_of_its_lowest_rate(snr_db, through_hz, bits):
    narrow = signal.resample_poly(with_noise(sentence(0), snr_db), through_hz, RATE)
    samples = quantise(signal.resample_poly(narrow, 44_100, through_hz) / 4, bits)
    assert measured(samples, 44_100) == pytest.approx(through_hz / 2, rel=0.1)


def test_rumble_and_a_whistle_change_nothing():
    samples = signal.resample_poly(signal.resample_poly(sentence(1), 1, 2), 6, 1)
    turns = 2 * np.pi * np.arange(len(samples)) / 48_000
    disturbed = samples + np.sin(30 * turns) + 0.003 * np.sin(15_625 * turns)
    assert measured(disturbed, 48_000) == pytest.approx(4_000, rel=0.1)


def test_a_lossy_file_ends_where_its_source_did(tmp_path):
    source = signal.resample_poly(with_noise(sentence(2), 20), 3, 1)
    samples = read(write(tmp_path / "a.mp3", source / 2, 48_000))
    assert measured(samples, 48_000) == pytest.approx(8_000, rel=0.1)


def test_silence_has_no_band():
    assert measured(np.zeros(RATE), RATE) == 0
