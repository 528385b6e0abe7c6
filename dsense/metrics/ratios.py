"""SDR, SI-SDR and segmental SNR, measured in one pass over a recording."""

from contextlib import suppress
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.metrics.base import MUTED_POWER, Column, Metric, MetricInput, UndefinedError, Values
from dsense.metrics.distortion import Distortion, SilentReferenceError


class Ratios(Metric):
    """Each value is in dB, and is the mean over the channels whose reference is not silent."""

    version: ClassVar[int] = 1
    columns: ClassVar = {
        "sdr": Column("SDR", "dB"),
        "si_sdr": Column("SI-SDR", "dB"),
        "seg_snr": Column("segmental SNR", "dB"),
    }

    def measure(self, audio: MetricInput) -> list[Values]:
        channels: list[tuple[Distortion, SegmentalSnr]] = []
        for chunk in audio.chunks:
            count = chunk.shape[1] - 1
            channels = channels or [
                (Distortion(count), SegmentalSnr(count, audio.rate_hz)) for _ in chunk
            ]
            for signals, both in zip(chunk, channels, strict=True):
                for sums in both:
                    sums.add(signals[0], signals[1:])
        measured = []
        for distortion, frames in channels:
            with suppress(SilentReferenceError):
                measured.append([distortion.sdr(), distortion.si_sdr(), frames.mean()])
        if not measured:
            raise UndefinedError("the reference is silent")
        means = np.mean(measured, axis=0).T.tolist()
        return [dict(zip(self.columns, each, strict=True)) for each in means]


_FRAME_SECONDS, _HOPS_PER_FRAME = 0.03, 4
_LOWEST_DB, _HIGHEST_DB = -10.0, 35.0


class SegmentalSnr:
    """The mean SNR of 30 ms frames, each limited to -10 to 35 dB (Hansen & Pellom 1998)."""

    def __init__(self, n_estimates: int, rate_hz: int) -> None:
        self._weights = np.hanning(round(_FRAME_SECONDS * rate_hz) + 2)[1:-1] ** 2
        self._hop = len(self._weights) // _HOPS_PER_FRAME
        self._unused = np.zeros((1 + n_estimates, 0))  # squares of the reference, then of errors
        self._totals, self._n_frames = np.zeros(n_estimates), 0
        self._energies = np.zeros(1 + n_estimates)

    def add(self, reference: NDArray, estimates: NDArray) -> None:
        """Add the next (sample,) of the reference and (estimate, sample) of the estimates."""
        signals = np.vstack([reference, estimates], dtype=np.float64)
        self._energies += signals.var(axis=1) * len(reference)
        signals[1:] -= signals[0]
        squares = np.hstack([self._unused, signals**2])
        if squares.shape[1] >= len(self._weights):
            frames = sliding_window_view(squares, len(self._weights), axis=1)[:, :: self._hop]
            self._totals += _bounded(np.einsum("ijk,k->ij", frames, self._weights)).sum(axis=1)
            self._n_frames += frames.shape[1]
            squares = squares[:, frames.shape[1] * self._hop :]
        self._unused = squares.copy()

    def mean(self) -> NDArray:
        """(estimate,) in dB. A muted estimate gets -10 dB, as its true 0 dB would beat noise."""
        is_short = not self._n_frames  # then all of it is one frame
        means = _bounded(self._unused.sum(axis=1)) if is_short else self._totals / self._n_frames
        return np.where(self._energies[1:] < MUTED_POWER * self._energies[0], _LOWEST_DB, means)


def _bounded(energies: NDArray) -> NDArray:
    """Map (1 + estimate, ...) energies of the reference and the errors to (estimate, ...) dB."""
    ratios = energies[0] / np.maximum(energies[1:], 1e-100)
    return 10 * np.log10(np.clip(ratios, 10 ** (_LOWEST_DB / 10), 10 ** (_HIGHEST_DB / 10)))
