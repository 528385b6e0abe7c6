"""SDR, SI-SDR and segmental SNR, measured in one pass over a recording."""

import itertools
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.metrics.base import Column, Metric, MetricInput, UndefinedError, Values
from dsense.metrics.distortion import Distortion
from dsense.metrics.silence import are_in_use


class Ratios(Metric):
    """Each value is in dB, and is the mean over the channels whose reference is not silent."""

    version: ClassVar[int] = 2
    columns: ClassVar = {
        "sdr": Column("SDR", "dB", tolerance=0.1, ceiling=30),
        "si_sdr": Column("SI-SDR", "dB", tolerance=0.1, ceiling=30),
        "seg_snr": Column("segmental SNR", "dB", tolerance=0.1, ceiling=30),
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
        measured, why = [], UndefinedError("the reference is silent")
        in_use = are_in_use([max(each.reference_energy, 0) for each, _ in channels])
        for distortion, frames in itertools.compress(channels, in_use):
            try:
                measured.append([distortion.sdr(), distortion.si_sdr(), frames.mean()])
            except UndefinedError as error:
                why = error
        if not measured:
            raise why
        means = np.mean(measured, axis=0).T.tolist()
        return [dict(zip(self.columns, each, strict=True)) for each in means]


_FRAME_SECONDS, _HOPS_PER_FRAME = 0.03, 4
_LOWEST_DB, _HIGHEST_DB = -10.0, 35.0
_LOST_POWER = 0.01  # a frame 20 dB below the reference's frame has lost its speech


class SegmentalSnr:
    """The mean SNR of 30 ms frames, each limited to -10 to 35 dB (Hansen & Pellom 1998).

    The plain formula gives silence 0 dB, which beats noisy speech, so it rewards turning down or
    muting. Here an estimate is first scaled so that its speech has the reference's level, and a
    frame that has lost its speech gets -10 dB.
    """

    def __init__(self, n_estimates: int, rate_hz: int) -> None:
        self._weights = np.hanning(round(_FRAME_SECONDS * rate_hz) + 2)[1:-1] ** 2
        self._hop = len(self._weights) // _HOPS_PER_FRAME
        # Each signal times the reference, and times itself. Signal 0 is the reference.
        self._unused = np.zeros((2, 1 + n_estimates, 0))
        self._frames: list[NDArray] = []

    def add(self, reference: NDArray, estimates: NDArray) -> None:
        """Add the next (sample,) of the reference and (estimate, sample) of the estimates."""
        signals, kept = np.vstack([reference, estimates], dtype=np.float64), self._unused.shape[2]
        products = np.empty((2, len(signals), kept + len(reference)))
        products[..., :kept] = self._unused
        np.multiply(signals, signals[0], out=products[0, :, kept:])
        np.square(signals, out=products[1, :, kept:])
        if products.shape[2] >= len(self._weights):
            frames = sliding_window_view(products, len(self._weights), axis=2)[:, :, :: self._hop]
            sums = np.einsum("ijkl,l->ijk", frames, self._weights)
            self._frames.append(sums.astype(np.float32))  # kept until the level is known
            products = products[..., frames.shape[2] * self._hop :]
        self._unused = products.copy()

    def mean(self) -> NDArray:
        """(estimate,) in dB. Audio that is shorter than a frame counts as one frame."""
        pieces = self._frames or [self._unused.sum(axis=2, keepdims=True)]
        totals = np.sum([crossed.sum(axis=1, dtype=np.float64) for crossed, _ in pieces], axis=0)
        scales = totals[0] / np.where(totals[1:] == 0, np.inf, totals[1:])
        snrs = (_frame_snrs(crossed, energies, scales[:, None]) for crossed, energies in pieces)
        return np.sum([x.sum(axis=1) for x in snrs], axis=0) / sum(x.shape[2] for x in pieces)


def _frame_snrs(crossed: NDArray, energies: NDArray, scales: NDArray) -> NDArray:
    """Map two (1 + estimate, frame) sums and (estimate, 1) scales to (estimate, frame) dB."""
    speech, scaled = energies[0], scales**2 * energies[1:]
    errors = np.maximum(speech - 2 * scales * crossed[1:] + scaled, 1e-100)
    ratios = np.where(scaled < _LOST_POWER * speech, 0, speech / errors)
    return 10 * np.log10(np.clip(ratios, 10 ** (_LOWEST_DB / 10), 10 ** (_HIGHEST_DB / 10)))
