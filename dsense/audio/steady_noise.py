"""The stationary noises of listening tests. Each maps speech to noise of the same (sample,)."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, signal

_PINK_FROM_HZ = 20  # or most of the power would be too low to hear
_ENVELOPE_SECONDS = 0.008  # too short to resolve the voice's harmonics


def white(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    return rng.standard_normal(len(speech))


def pink(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """The same power in every octave."""
    hz = fft.rfftfreq(len(speech), 1 / rate_hz)
    return _shaped(white(speech, rate_hz, rng), 1 / np.maximum(hz, _PINK_FROM_HZ))


def speech_shaped(speech: NDArray, rate_hz: int, rng: Generator) -> NDArray:
    """With the average spectral envelope of `speech`."""
    size = min(round(_ENVELOPE_SECONDS * rate_hz), len(speech))
    knots_hz, envelope = signal.welch(speech, rate_hz, nperseg=size, detrend=False)
    hz = fft.rfftfreq(len(speech), 1 / rate_hz)
    return _shaped(white(speech, rate_hz, rng), np.interp(hz, knots_hz, envelope))


def _shaped(samples: NDArray, power_gains: NDArray) -> NDArray:
    return fft.irfft(fft.rfft(samples) * np.sqrt(power_gains), len(samples))


STEADY: dict[str, Callable[[NDArray, int, Generator], NDArray]] = {
    "white": white,
    "pink": pink,
    "speech-shaped": speech_shaped,
}
