import numpy as np
import pytest
from helpers import with_noise
from scipy import fft, signal

from dsense.dsp.pitch import RATE_HZ, Correlogram, gammatone
from dsense.dsp.stft import Stft

STFT = Stft(sample_rate_hz=8_000, frame_samples=256, hop_samples=64, window="hann")


def voice(pitch_hz, rate_hz=8_000, top_hz=3_500):
    phase = 2 * np.pi * pitch_hz * np.arange(rate_hz) / rate_hz
    return sum(np.cos(k * phase) / k for k in range(1, int(top_hz / pitch_hz))).astype(np.float32)


@pytest.mark.parametrize("centre_hz", [200, 1_000, 3_000])
def test_the_filters_are_scipys(centre_hz):
    taps, _ = signal.gammatone(centre_hz, "fir", numtaps=1_024, fs=RATE_HZ)
    response = gammatone(np.ones(513), 1_024, centre_hz)
    np.testing.assert_allclose(
        abs(fft.rfft(response.real))[1:-1], abs(fft.rfft(taps))[1:-1], atol=0.01
    )
    assert np.abs(response).argmax() in (1_023, 0, 1)


@pytest.mark.parametrize("stft", [STFT, Stft()])
@pytest.mark.parametrize("pitch_hz", [85, 120, 200, 310])
def test_a_harmonic_sound_in_noise_is_tracked_within_a_lag(stft, pitch_hz):
    periods = Correlogram(with_noise(voice(pitch_hz, stft.sample_rate_hz), 10), stft).track(0.3)
    assert np.abs(periods[5:-5] - RATE_HZ / pitch_hz).max() <= 1


def test_noise_and_silence_are_unvoiced_and_the_track_is_on_time():
    noise = np.random.default_rng(0).normal(0, 0.3, 8_000).astype(np.float32)
    periods = Correlogram(np.r_[noise, voice(150), 0 * noise], STFT).track(0.3)
    voiced = STFT.times_seconds(len(periods))[periods > 0]
    np.testing.assert_allclose(
        [voiced.min(), voiced.max()], [1, 2], atol=0.04
    )  # the low filters ring


def test_only_the_band_that_has_the_voice_agrees():
    sos = signal.butter(8, 2_200, "highpass", fs=8_000, output="sos")
    hiss = signal.sosfilt(sos, np.random.default_rng(0).normal(0, 0.5, 8_000))
    correlogram = Correlogram(voice(125, top_hz=1_800) + hiss, STFT)
    agreement, hz = correlogram.agreement(correlogram.track(0.3))[5:-5], STFT.frequencies_hz
    assert agreement[:, (hz > 100) & (hz < 1_500)].min() > 0.9
    assert abs(agreement[:, hz > 2_500].mean()) < 0.1


@pytest.mark.parametrize("length", [0, 1, 100])
def test_any_length_has_a_value_for_each_cell(length):
    correlogram = Correlogram(voice(100)[:length], STFT)
    agreement = correlogram.agreement(correlogram.track(-1))
    assert agreement.shape == (STFT.count_frames(length), 129) and np.isfinite(agreement).all()
