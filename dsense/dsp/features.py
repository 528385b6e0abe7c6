"""The features of each frame that classifiers use. None depends on the recording's level."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import scipy  # which loads fft only at first use
from numpy.typing import NDArray

from dsense.dsp.gmm import POWER_FLOOR
from dsense.dsp.levels import local_mean
from dsense.dsp.pitch import LAGS, Correlogram
from dsense.dsp.stft import Stft, power

_MEL_BANDS, _CEPSTRA, _FLATNESS_BANDS = 23, 13, 4
Group = Literal["spectrum", "pitch", "flatness", "centroid", "mfcc", "masks"]


class Features:
    """Features of a (sample,) signal and of its optional (algorithm, frame, frequency) masks.

    Each name in `Group` is a method that returns a (frame, value) array.
    """

    def __init__(self, samples: NDArray, stft: Stft, masks: NDArray | None = None) -> None:
        self._samples, self._stft, self._masks = samples, stft, masks

    def gather(self, groups: Sequence[str]) -> list[NDArray]:
        """Return one float32 (frame, value) array for each of the named groups."""
        return [getattr(self, name)().astype(np.float32) for name in groups]

    @cached_property
    def _power(self) -> NDArray:
        powers = power(self._stft.analyse(self._samples.astype(np.float64)))
        levels = local_mean(powers.mean(axis=1), powers.max(axis=1) > 0, self._stft.hop_seconds)
        return np.maximum(powers / np.where(levels, levels, 1)[:, None], POWER_FLOOR)

    def spectrum(self) -> NDArray:
        """The power of each bin, in dB above the mean power of the nearby frames."""
        return 10 * np.log10(self._power)

    def flatness(self) -> NDArray:
        """The spectral flatness in dB, of the whole spectrum and of each quarter of it."""
        bands = [self._power, *np.array_split(self._power, _FLATNESS_BANDS, axis=1)]
        return 10 * np.stack(
            [np.log10(x).mean(axis=1) - np.log10(x.mean(axis=1)) for x in bands], 1
        )

    def centroid(self) -> NDArray:
        """The centroid of the magnitude spectrum, in Hz."""
        magnitudes = np.sqrt(self._power)
        return (magnitudes @ self._stft.frequencies_hz / magnitudes.sum(axis=1))[:, None]

    def mfcc(self) -> NDArray:
        """13 mel-frequency cepstral coefficients."""
        mels = np.log1p(self._stft.frequencies_hz / 700)
        positions = mels * ((_MEL_BANDS + 1) / mels[-1])
        triangles = np.maximum(1 - np.abs(positions[:, None] - np.arange(1, _MEL_BANDS + 1)), 0)
        energies = np.maximum(self._power @ triangles, POWER_FLOOR)
        return scipy.fft.dct(np.log(energies), norm="ortho")[:, :_CEPSTRA]

    def pitch(self) -> NDArray:
        """The log2 of the pitch period, its strength, and each bin's agreement with it."""
        correlogram = Correlogram(self._samples, self._stft)
        periods = correlogram.track(unvoiced_score=-1)
        strengths = correlogram.summary[np.arange(len(periods)), np.maximum(periods - LAGS[0], 0)]
        octaves = np.log2(np.maximum(periods, LAGS[0]))
        return np.column_stack([octaves, strengths, correlogram.agreement(periods)])

    def masks(self) -> NDArray:
        """The members' amplitude gains."""
        assert self._masks is not None
        return np.hstack(list(np.sqrt(self._masks)))


def with_context(groups: Sequence[NDArray], frames: NDArray, n_earlier: int) -> NDArray:
    """Return (len(frames), feature): each of `frames`, after the `n_earlier` frames before it.

    Each of the `groups` is (frame, value). Before the start, the first frame is repeated.
    """
    window = np.maximum(frames[:, None] + np.arange(-n_earlier, 1), 0)
    return np.hstack(
        [each[window].reshape(len(frames), window.shape[1] * each.shape[1]) for each in groups]
    )


def count_values(group: str, stft: Stft, n_members: int) -> int:
    """Return the number of values in each frame of a feature group."""
    n_bins = len(stft.frequencies_hz)
    return {
        "spectrum": n_bins,
        "pitch": n_bins + 2,
        "flatness": _FLATNESS_BANDS + 1,
        "centroid": 1,
        "mfcc": _CEPSTRA,
        "masks": n_members * n_bins,
    }[group]
