"""PESQ (ITU-T P.862), by the standard's own C code."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.resampling import resample
from dsense.metrics.base import Column, StretchMetric, UndefinedError


class Pesq(StretchMetric):
    """Wide-band PESQ, or narrow-band PESQ if the sample rate is below 16 kHz."""

    version: ClassVar[int] = 1
    columns: ClassVar = {"pesq": Column("PESQ")}
    package: ClassVar[str] = "pesq"
    extra: ClassVar[str] = "pesq"
    muted: ClassVar = (1,)
    # The C code has room for 50 utterances, each of 0.2 s or more, and overruns it unchecked.
    longest_seconds: ClassVar[float] = 15

    def of_stretch(self, signals: NDArray, rate_hz: int) -> NDArray:
        import pesq

        own_hz, mode = (16_000, "wb") if rate_hz >= 16_000 else (8_000, "nb")
        clean, *outputs = (resample(each, rate_hz, own_hz) for each in signals)
        try:
            return np.array([[pesq.pesq(own_hz, clean, each, mode)] for each in outputs])
        except (pesq.NoUtterancesError, pesq.BufferTooShortError):
            raise UndefinedError("the reference has less than 0.25 s of speech") from None
