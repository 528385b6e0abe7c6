"""A name for a recording that does not depend on its gain."""

import functools
import hashlib

import numpy as np
from numpy.typing import NDArray

_PERIOD = 4_096
_BITS = 48  # fewer would collide in a large corpus, and more would be flipped by rounding
_LOWEST_BIN, _CORNER_BIN = 16, 256


class Fingerprinter:
    """The signs of fixed random projections of the samples (SimHash, Charikar 2002).

    Gain changes no sign. Rounding changes one only if that projection is almost zero.
    """

    def __init__(self, n_channels: int) -> None:
        self._folded, self._n_samples = np.zeros((_PERIOD, n_channels)), 0

    def add(self, samples: NDArray) -> None:
        """Take the next (sample, channel) piece. Folding costs one addition for each sample."""
        while len(samples):
            part = self._folded[self._n_samples % _PERIOD :][: len(samples)]
            part += samples[: len(part)]
            samples, self._n_samples = samples[len(part) :], self._n_samples + len(part)

    def hexdigest(self) -> str:
        # The weights are unequal, so that channels of opposite polarity do not cancel.
        mixed = self._folded @ (1 / np.arange(1, self._folded.shape[1] + 1))
        # A very short recording needs all its frequencies to differ from others.
        corner_bin = _CORNER_BIN if self._n_samples > _PERIOD else _PERIOD
        signs = _projections(corner_bin) @ mixed.astype(np.float32) > 0
        return np.packbits(signs[1:] != signs[0]).tobytes().hex()  # the same for either polarity


@functools.cache
def _projections(corner_bin: int) -> NDArray:
    """(projection, sample). They favour low frequencies, where speech is far above the rounding."""
    # A hash gives the same bits everywhere, which NumPy's generators do not promise.
    bits = np.unpackbits(
        np.frombuffer(hashlib.shake_128(b"dsense").digest((_BITS + 1) * _PERIOD // 8), np.uint8)
    )
    spectra = np.fft.rfft(bits.reshape(-1, _PERIOD) - 0.5)
    bins = np.arange(spectra.shape[1])
    weights = (bins >= _LOWEST_BIN) / (1 + (bins / corner_bin) ** 2)
    return np.fft.irfft(spectra * weights).astype(np.float32)
