"""The frequency-weighted power of each frame of a recording that arrives in blocks."""

import functools
from array import array
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Weighting = Callable[[NDArray], NDArray]
"""Maps frequencies in Hz to the complex response of a causal filter."""

_RINGING_SECONDS = 0.1  # by then, a weighting's impulse response must have died away


class WeightedPower:
    """Filters blocks of any length, and keeps only one number for each frame.

    The filter is applied by FFT. So it has the same response at every sample rate, and there is
    no need for scipy.signal, which is slow to import.
    """

    def __init__(self, rate_hz: int, frames_per_second: int, weighting: Weighting) -> None:
        self.rate_hz, self.n_samples = rate_hz, 0
        self._frames_per_second, self._weighting = frames_per_second, weighting
        self._energies = array("d")
        self._ringing = np.zeros((1, round(_RINGING_SECONDS * rate_hz)))

    def add(self, block: NDArray) -> None:
        """Take the next (sample, channel) block. The channels' powers are summed."""
        from scipy import fft  # slow to import

        n_ringing = self._ringing.shape[1]
        n_fft = 1 << (8 * n_ringing).bit_length()
        step = n_fft - 2 * n_ringing  # the filter also rings a little ahead, and that is dropped
        response = _response(self._weighting, self.rate_hz, n_fft)
        for start in range(0, len(block), step):
            piece = block[start : start + step].T.astype(np.float32)
            filtered = fft.irfft(fft.rfft(piece, n_fft) * response)
            filtered[:, :n_ringing] += self._ringing
            length = piece.shape[1]
            self._ringing = filtered[:, length : length + n_ringing]
            self._gather(np.square(filtered[:, :length], dtype=np.float64).sum(axis=0))

    def powers(self) -> NDArray:
        """The (frame,) mean squares."""
        return np.array(self._energies) / self.frame_lengths()

    def frame_lengths(self) -> NDArray:
        """The (frame,) numbers of samples. The last frame may be shorter than the others."""
        edges = self.first_sample(np.arange(len(self._energies) + 1))
        return np.diff(np.minimum(edges, self.n_samples))

    def first_sample(self, frames: NDArray) -> NDArray:
        """Where each of `frames` starts. A frame need not be a whole number of samples."""
        return -(-frames * self.rate_hz // self._frames_per_second)

    def _gather(self, squares: NDArray) -> None:
        first = self.n_samples * self._frames_per_second // self.rate_hz
        last = (self.n_samples + len(squares) - 1) * self._frames_per_second // self.rate_hz
        starts = self.first_sample(np.arange(first, last + 1)) - self.n_samples
        sums = np.add.reduceat(squares, np.maximum(starts, 0))
        if starts[0] < 0:  # the last block ended inside this frame
            sums[0] += self._energies.pop()
        self._energies.extend(sums)
        self.n_samples += len(squares)


@functools.lru_cache(16)
def _response(weighting: Weighting, rate_hz: int, n_fft: int) -> NDArray:
    return weighting(np.fft.rfftfreq(n_fft, 1 / rate_hz)).astype(np.complex64)
