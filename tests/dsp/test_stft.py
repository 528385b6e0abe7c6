import numpy as np
import pytest
from scipy import signal

from dsense.dsp.masks import amplitude_gain, power_ratio
from dsense.dsp.resampling import decimated, interpolated
from dsense.dsp.stft import Stft

FRAMINGS = [
    Stft(),
    Stft(frame_samples=256, hop_samples=64, window="hann"),
    Stft(frame_samples=512, hop_samples=128, window="hamming"),
]


@pytest.mark.parametrize("stft", FRAMINGS)
@pytest.mark.parametrize("length", [0, 1, 100, 639, 640, 641, 5_003])
def test_synthesis_undoes_analysis(stft, length):
    samples = np.random.default_rng(length).standard_normal(length)
    np.testing.assert_allclose(stft.synthesise(stft.analyse(samples), length), samples, atol=1e-12)


@pytest.mark.parametrize("stft", FRAMINGS)
def test_analysis_matches_scipy(stft):
    samples = np.random.default_rng(0).standard_normal(3_000)
    size = stft.frame_samples
    sine = stft.window == "sine"
    window = signal.windows.cosine(size) if sine else signal.get_window(stft.window, size)
    peer = signal.ShortTimeFFT(window, stft.hop_samples, 16_000, phase_shift=None)
    ours = stft.analyse(samples)
    np.testing.assert_allclose(ours, peer.stft(samples).T, atol=1e-9)
    np.testing.assert_allclose(stft.times_seconds(len(ours)), peer.t(len(samples)), atol=1e-12)
    np.testing.assert_allclose(stft.frequencies_hz, peer.f)


def test_a_mask_is_a_clipped_power_ratio_and_its_root_is_the_gain():
    noisy = np.array([[2j, 2, 2, 0, 0]])
    mask = power_ratio(np.array([[1, 0, 6, 0, 1]], complex), noisy)
    np.testing.assert_array_equal(mask, [[0.25, 0, 1, 0, 0]])
    np.testing.assert_array_equal(amplitude_gain(mask), [[0.5, 0, 1, 0, 0]])


def test_a_mask_keeps_eight_significant_bits_at_any_depth():
    ratios = np.logspace(-12, 0, 1_000)[None]
    mask = power_ratio(np.sqrt(ratios) + 0j, np.ones_like(ratios, complex))
    np.testing.assert_allclose(mask, ratios, rtol=2**-8)


@pytest.mark.parametrize("factor", [4, 64, 89])
def test_decimation_keeps_low_tones_in_time_and_lets_no_alias_in(factor):
    def tone(cycles, positions):  # for each low-rate sample
        return np.sin(2 * np.pi * cycles * positions / factor).astype(np.float32)

    positions, centres = np.arange(200 * factor), np.arange(200) * factor + (factor - 1) / 2
    low = decimated(tone(0.27, positions) + tone(0.73, positions), factor)
    np.testing.assert_allclose(low[10:-10], tone(0.27, centres)[10:-10], atol=5e-4)
    inner = slice(20 * factor, -20 * factor)
    np.testing.assert_allclose(
        interpolated(low, factor)[inner], tone(0.27, positions)[inner], atol=1e-3
    )
