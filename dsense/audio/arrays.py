"""A user's array as `Audio`, and the way back to its shape and dtype."""

from collections.abc import Iterable
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import MOST_VALUES_A_MINUTE, RATES_HZ
from dsense.dsp.levels import quantise
from dsense.errors import ArrayError

_INTEGERS = ("int8", "uint8", "int16", "int32")
_MOST_CHANNELS_OVER_SAMPLES = 8  # a wider array that is that short has its axes the other way


class AudioArray:
    """(sample,) or (sample, channel) `samples`, which are never changed."""

    def __init__(self, samples: NDArray, rate_hz: int) -> None:
        if isinstance(rate_hz, np.ndarray):  # as numpy.load gives a number
            rate_hz = rate_hz.tolist()
        _check(samples, rate_hz)
        self._original, self._last = samples, ((0, 0), np.empty(0))
        self._samples = np.asarray(samples if samples.ndim == 2 else samples[:, None])
        self.rate_hz, (self.n_samples, self.n_channels) = int(rate_hz), self._samples.shape
        self._bits = 8 * samples.itemsize if samples.dtype.kind != "f" else None
        self._scale = 2.0 ** (self._bits - 1) if self._bits else 1.0
        self._offset = samples.dtype.kind == "u"  # in units of full scale

    def __str__(self) -> str:
        return "the array"

    def shared_read(self, start: int, stop: int) -> NDArray:
        """Float32 (sample, channel), with a full scale of 1."""
        if self._last[0] != (start, stop):
            with np.errstate(over="ignore"):
                floats = self._samples[start:stop].astype(np.float32) / self._scale - self._offset
            if not np.isfinite(floats).all():
                raise ArrayError("The array holds NaN or infinite samples. Replace them.")
            self._last = (start, stop), floats
        return self._last[1]

    def filled_with(self, pieces: Iterable[NDArray]) -> NDArray:
        """A new array like the user's, from consecutive float (sample, channel) pieces."""
        result, filled = np.empty(self._samples.shape, self._samples.dtype), 0
        for piece in pieces:
            rounded = (quantise(piece, self._bits) + self._offset) if self._bits else piece
            result[filled : filled + len(piece)] = rounded * self._scale
            filled += len(piece)
        return result.reshape(self._original.shape)


def _check(samples: object, rate_hz: object) -> None:
    if not isinstance(samples, np.ndarray):
        raise ArrayError(
            f"The samples must be a NumPy array, not {type(samples).__name__}. Convert a list or "
            f"a tensor with numpy.asarray. For files, call dsense.enhance(input, out)."
        )
    if samples.dtype.kind != "f" and samples.dtype.name not in _INTEGERS:
        raise ArrayError(
            f"The samples are {samples.dtype}. Convert them to floats with a full scale of 1, or "
            f"to one of {', '.join(_INTEGERS)}."
        )
    n_samples, n_channels = (*samples.shape, 1, 1)[:2]
    is_transposed = n_channels > max(n_samples, _MOST_CHANNELS_OVER_SAMPLES)
    if samples.ndim not in (1, 2) or not n_channels or is_transposed:
        advice = " If the channels come first, pass samples.T." if samples.ndim == 2 else ""
        raise ArrayError(
            f"The samples have the shape {samples.shape}, but must be (sample,) or "
            f"(sample, channel).{advice}"
        )
    low, high = RATES_HZ
    if not (isinstance(rate_hz, Real) and low <= float(rate_hz) <= high and rate_hz % 1 == 0):
        raise ArrayError(
            f"rate_hz must be a whole number from {low:,} to {high:,}, not {rate_hz!r}."
        )
    if min(n_samples, 60 * float(rate_hz)) * n_channels > MOST_VALUES_A_MINUTE:
        raise ArrayError(
            f"{n_channels} channels are over the limit of {MOST_VALUES_A_MINUTE:,} values a "
            f"minute. Pass fewer channels at a time."
        )
