"""Random changes of the kind that microphones, rooms and lines make, on (sample,) signals."""

import numpy as np
import scipy  # which loads signal only at first use
import soxr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from dsense.dsp.levels import rms

_LOWEST_HZ = 50


def normalised(samples: NDArray) -> NDArray:
    """At unit power."""
    return samples / rms(samples)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def wandering(rng: Generator, n_samples: int, rate_hz: int, turns_hz: float) -> NDArray:
    """(n_samples,) within about ±1, changing course `turns_hz` times a second."""
    position = np.arange(n_samples) * (turns_hz / rate_hz) + rng.random()
    knots = rng.uniform(-1, 1, int(position[-1]) + 2)
    return np.interp(position, np.arange(len(knots)), knots)


def at_speed(samples: NDArray, factor: float) -> NDArray:
    """Played `factor` times as fast, so also that much higher."""
    return soxr.resample(np.pad(samples, (0, 2)), factor, 1, "MQ")


def filtered(samples: NDArray, rate_hz: int, knots_hz: NDArray, gains_db: NDArray) -> NDArray:
    """With zero phase, and gains interpolated between the knots on a scale of octaves."""
    size = fft.next_fast_len(len(samples) + rate_hz // 20, real=True)
    octaves = np.log2(np.maximum(fft.rfftfreq(size, 1 / rate_hz), 1))
    gains = 10 ** (np.interp(octaves, np.log2(knots_hz), gains_db).astype(np.float32) / 20)
    return fft.irfft(fft.rfft(samples.astype(np.float32), size) * gains, size)[: len(samples)]


def coloured(samples: NDArray, rate_hz: int, rng: Generator, depth_db: float) -> NDArray:
    """With a tilt and some peaks and dips, each of about `depth_db`."""
    knots_hz = np.geomspace(_LOWEST_HZ, rate_hz / 2, rng.integers(4, 20))
    tilt = np.linspace(-1, 1, len(knots_hz)) * rng.normal()
    gains_db = depth_db * (tilt + rng.uniform(-1, 1, len(knots_hz)))
    return filtered(samples, rate_hz, knots_hz, gains_db)


def band_limited(samples: NDArray, rate_hz: int, low_hz: float, high_hz: float) -> NDArray:
    knots_hz = np.array([low_hz / 3, low_hz, high_hz, high_hz * 1.12])
    return filtered(samples, rate_hz, knots_hz, np.array([-50, 0, 0, -100]))


def reverberant(
    samples: NDArray,
    rate_hz: int,
    rng: Generator,
    longest_seconds: float = 1.0,
    direct_db: tuple[float, float] = (-4, 15),
) -> NDArray:
    """In a room whose tail is decaying noise, darker as it fades (Polack's model)."""
    decay_seconds = log_uniform(rng, 0.15, longest_seconds)  # to fall by 60 dB
    age = np.arange(int(decay_seconds * rate_hz)) / (decay_seconds * rate_hz)
    hiss = rng.standard_normal(len(age))
    dark = scipy.signal.lfilter([0.3], [1, -0.7], hiss)
    response = dark * 1e-3**age + (hiss - dark) * 1e-3 ** (age * rng.uniform(1, 2.5))
    response[: int(rng.uniform(0.002, 0.015) * rate_hz)] = 0
    response *= 10 ** (-rng.uniform(*direct_db) / 20) / np.linalg.norm(response)
    response[0] = 1
    return scipy.signal.fftconvolve(samples, response.astype(samples.dtype))[: len(samples)]
