"""Household noises made in code. Each maps a generator, a length and a rate to (sample,)."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft


def fan(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """Rumble and mains hum."""
    phase = 2 * np.pi * rng.choice([100, 120]) * np.arange(n_samples) / rate_hz
    hum = sum(
        rng.uniform(0.1, 0.5) * np.sin(k * phase + rng.uniform(0, 7)) / k for k in range(1, 7)
    )
    return _tilted(rng.standard_normal(n_samples), rng.uniform(-0.7, -0.4)) + hum


def rain(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """Hiss that swells and ebbs, with drops."""
    knots = rng.uniform(0.4, 1.2, n_samples // rate_hz + 2)
    swell = np.interp(np.arange(n_samples) / rate_hz, np.arange(len(knots)), knots)
    drops = rng.laplace(size=n_samples) * (rng.random(n_samples) < 60 / rate_hz)
    return _tilted(swell * rng.standard_normal(n_samples) + 8 * drops, rng.uniform(-0.3, -0.1))


def clock(rng: Generator, n_samples: int, rate_hz: int) -> NDArray:
    """Regular ringing ticks over a faint floor."""
    age_seconds = (np.arange(n_samples) / rate_hz + rng.random()) % rng.uniform(0.25, 0.6)
    ring = sum(np.sin(2 * np.pi * hz * age_seconds) for hz in rng.uniform(1_200, 5_000, 6))
    ticks = (ring + 2 * rng.standard_normal(n_samples)) * np.exp(-age_seconds / 0.015)
    return ticks + 0.1 * _tilted(rng.standard_normal(n_samples), -0.5)


def _tilted(signal: NDArray, exponent: float) -> NDArray:
    """Scale each amplitude by frequency ** exponent, flat at the very bottom, to unit power."""
    slope = np.maximum(fft.rfftfreq(len(signal)), 0.004) ** exponent
    shaped = fft.irfft(fft.rfft(signal) * slope, len(signal))
    return shaped / shaped.std()


NOISES: dict[str, Callable[[Generator, int, int], NDArray]] = {
    "fan": fan,
    "rain": rain,
    "clock": clock,
}
