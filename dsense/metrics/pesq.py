"""PESQ (ITU-T P.862), by the standard's own C code."""

from contextlib import suppress
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.resampling import resample
from dsense.metrics.base import Column, Metric, MetricInput, StretchMetric, UndefinedError, Values
from dsense.metrics.silence import in_gaps

_LOWEST = 1.0
_NOTICED_SHARE = 0.01  # of the reference's energy; gaps that hold less than this are pauses


class _WideBand(StretchMetric):
    columns: ClassVar = {"pesq": Column("PESQ", tolerance=0.1)}
    mode: ClassVar[str] = "wb"
    rate_hz: ClassVar[int] = 16_000
    muted: ClassVar = (_LOWEST,)
    # The C code has room for 50 utterances, each of 0.2 s or more, and overruns it unchecked.
    longest_seconds: ClassVar[float] = 15

    def of_stretch(self, signals: NDArray, rate_hz: int) -> NDArray:
        clean, *outputs = (resample(each, rate_hz, self.rate_hz) for each in signals)
        return np.array([[self._with_gaps(clean, each)] for each in outputs])

    def _with_gaps(self, clean: NDArray, output: NDArray) -> float:
        """PESQ prefers a gap to noisy speech. So speech that was muted gets the lowest score."""
        score, gaps = self._standard(clean, output), in_gaps(output, self.rate_hz)
        lost = float(np.sum(clean[gaps] ** 2) / np.sum(clean**2))
        if lost < _NOTICED_SHARE:
            return score
        rest = _LOWEST
        with suppress(UndefinedError):
            rest = self._standard(clean[~gaps], output[~gaps]) if lost < 1 else rest
        return min(score, lost * _LOWEST + (1 - lost) * rest)

    def _standard(self, clean: NDArray, output: NDArray) -> float:
        import pesq

        try:
            return pesq.pesq(self.rate_hz, clean, output, self.mode)
        except (pesq.NoUtterancesError, pesq.BufferTooShortError):
            raise UndefinedError("the reference has less than 0.25 s of speech") from None


class _NarrowBand(_WideBand):
    columns: ClassVar = {"pesq_nb": Column("narrow-band PESQ", replaces="pesq", tolerance=0.1)}
    mode: ClassVar[str] = "nb"
    rate_hz: ClassVar[int] = 8_000


class Pesq(Metric):
    """Wide-band PESQ, or narrow-band PESQ for a recording that was made below 16 kHz.

    The two have different scales, so each has its own column.
    """

    version: ClassVar[int] = 2
    columns: ClassVar = {**_WideBand.columns, **_NarrowBand.columns}
    package: ClassVar[str] = "pesq"
    extra: ClassVar[str] = "pesq"

    def measure(self, audio: MetricInput) -> list[Values]:
        is_wide = min(audio.rate_hz, audio.recorded_hz or audio.rate_hz) >= _WideBand.rate_hz
        return (_WideBand() if is_wide else _NarrowBand()).measure(audio)
