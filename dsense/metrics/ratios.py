"""SDR, SI-SDR and segmental SNR, in one pass."""

from contextlib import suppress
from typing import ClassVar

import numpy as np

from dsense.metrics.base import Column, Metric, Take, UndefinedError, Values
from dsense.metrics.distortion import Distortion, SilentReferenceError
from dsense.metrics.segmental import SegmentalSnr


class Ratios(Metric):
    """Means over the channels that have a reference."""

    version: ClassVar[int] = 1
    columns: ClassVar = {
        "sdr": Column("SDR", "dB"),
        "si_sdr": Column("SI-SDR", "dB"),
        "seg_snr": Column("segmental SNR", "dB"),
    }

    def measure(self, take: Take) -> list[Values]:
        channels: list[tuple[Distortion, SegmentalSnr]] = []
        for piece in take.pieces:
            count = piece.shape[1] - 1
            channels = channels or [
                (Distortion(count), SegmentalSnr(count, take.rate_hz)) for _ in piece
            ]
            for signals, both in zip(piece, channels, strict=True):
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
