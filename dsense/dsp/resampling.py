"""Changing the sample rate or the length of a signal, with no change to its timing."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_PASSBAND = 0.9  # soxr's filter starts to fall just above this share of the band
_REACH = 6  # low-rate samples on each side, for 80 dB against aliases


def resampled_length(n_samples: int, from_hz: int, to_hz: int) -> int:
    """Return the number of samples at `to_hz` that have the same duration, rounded up."""
    return -(-n_samples * to_hz // from_hz)


def resample(samples: NDArray, from_hz: int, to_hz: int, n_samples: int | None = None) -> NDArray:
    """Resample float32 (sample,) to (n_samples,). By default the duration stays the same.

    >>> resample(np.zeros(48_000, np.float32), 48_000, 16_000).shape
    (16000,)
    """
    if n_samples is None:
        n_samples = resampled_length(len(samples), from_hz, to_hz)
    if from_hz != to_hz:
        if n_samples * from_hz > len(samples) * to_hz:  # soxr's rounding could leave one out
            samples = fix_length(samples, len(samples) - (-2 * from_hz // to_hz))
        samples = soxr.resample(samples, from_hz, to_hz)
    return fix_length(samples, n_samples)


def resampled_pieces(
    pieces: Iterable[NDArray], n_channels: int, from_hz: int, to_hz: int
) -> Iterator[NDArray]:
    """As `resample`, for consecutive float32 (sample, channel) pieces."""
    if from_hz == to_hz:
        yield from pieces
        return
    stream, n_taken, n_given = soxr.ResampleStream(from_hz, to_hz, n_channels), 0, 0
    for piece in pieces:
        made = stream.resample_chunk(np.ascontiguousarray(piece, np.float32))
        n_taken, n_given = n_taken + len(piece), n_given + len(made)
        yield made
    padding = np.zeros((-(-2 * from_hz // to_hz), n_channels), np.float32)
    yield stream.resample_chunk(padding, last=True)[
        : resampled_length(n_taken, from_hz, to_hz) - n_given
    ]


def decimated(samples: NDArray, factor: int) -> NDArray:
    """Map float32 (factor * sample,) to (sample,). Only the lower half of the new band is exact.

    For a large `factor`, that makes it several times as fast as `resample`.
    """
    phases = _short_filter(factor) / np.float32(factor)
    parts = phases @ samples.reshape(-1, factor).T
    total = np.zeros(parts.shape[1] + 2 * _REACH, np.float32)
    for shift, part in enumerate(parts[::-1]):
        total[shift : shift + len(part)] += part
    return total[_REACH:-_REACH]


def interpolated(samples: NDArray, factor: int) -> NDArray:
    """Invert `decimated`, for a signal that lies in the lower half of its band."""
    nearby = sliding_window_view(np.pad(samples, _REACH), 2 * _REACH + 1)
    return (nearby.copy() @ _short_filter(factor)[::-1]).ravel()


@functools.cache
def _short_filter(factor: int) -> NDArray:
    """A windowed sinc, cut into (low-rate sample, factor)."""
    n_taps = (2 * _REACH + 1) * factor
    taps = np.sinc((np.arange(n_taps) - (n_taps - 1) / 2) / factor) * np.kaiser(n_taps, 8.5)
    return taps.reshape(-1, factor).astype(np.float32)


def intact_band(n_bins: int, rate_hz: int, through_hz: float) -> NDArray:
    """Return which of a spectrum's (n_bins,) at `rate_hz` survive resampling to `through_hz`.

    >>> intact_band(4, 48_000, 16_000), bool(intact_band(4, 48_000, 48_000).all())
    (array([ True, False, False, False]), True)
    """
    return (np.linspace(0, rate_hz, n_bins) <= _PASSBAND * through_hz) | (through_hz >= rate_hz)


def fix_length(samples: NDArray, n_samples: int) -> NDArray:
    """Cut (sample,) to (n_samples,), or pad its end with zeros."""
    missing = n_samples - len(samples)
    return np.pad(samples, (0, missing)) if missing > 0 else samples[:n_samples]
