"""Adding noise to speech at a given signal-to-noise ratio."""

import numpy as np
import scipy  # which loads signal only at first use
from numpy.typing import NDArray

from dsense.audio.files import AudioFile
from dsense.dsp.levels import rms
from dsense.dsp.resampling import resample, resampled_length

_HIGHEST_PEAK = 0.95


def mix_at_snr(speech: NDArray, noise: NDArray, snr_db: float) -> tuple[NDArray, NDArray]:
    """Map two (sample,) signals, neither silent, to (noisy, clean).

    The SNR is over the whole signal. The speech keeps its level unless either output would clip.
    """
    scale = rms(speech) / rms(noise) * 10 ** (-snr_db / 20)
    noisy = speech + scale * noise
    gain = min(1.0, _HIGHEST_PEAK / max(np.abs(noisy).max(), np.abs(speech).max()))
    return gain * noisy, gain * speech


def noise_excerpt(
    noise: AudioFile, n_samples: int, rate_hz: int, rng: np.random.Generator
) -> NDArray:
    """A random (n_samples,) stretch of a file's loudest channel, looped if the file is short.

    A draw that lands on digital silence moves to the file's peak.
    """
    own_hz = noise.encoding.rate_hz
    length = min(resampled_length(n_samples, rate_hz, own_hz), noise.n_samples)
    latest = noise.n_samples - length
    start = int(rng.integers(latest + 1))
    if not (samples := noise.read(start, start + length)).any():
        start = min(max(noise.peak_sample - length // 2, 0), latest)
        samples = noise.read(start, start + length)
    excerpt = resample(loudest_channel(samples), own_hz, rate_hz)
    shift = int(rng.integers(len(excerpt))) if len(excerpt) < n_samples else 0
    return np.resize(np.roll(excerpt, shift), n_samples)


def whole(audio: AudioFile, rate_hz: int) -> NDArray:
    """(sample,): all of a file's loudest channel."""
    samples = loudest_channel(audio.read(0, audio.n_samples))
    return resample(samples, audio.encoding.rate_hz, rate_hz)


def in_room(speech: NDArray, response: NDArray) -> NDArray:
    """Convolve two (sample,), keeping the speech's length and level. The response's peak, which is
    the direct sound, comes with no delay."""
    heard = scipy.signal.oaconvolve(speech, response)[np.abs(response).argmax() :][: len(speech)]
    return heard * (rms(speech) / rms(heard))


def loudest_channel(samples: NDArray) -> NDArray:
    """Map (sample, channel) to (sample,). An average of the channels could cancel."""
    return np.ascontiguousarray(samples[:, np.square(samples).sum(axis=0).argmax()])
