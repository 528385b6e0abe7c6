"""STOI, ESTOI and PESQ, by their usual implementations, on recordings of any length."""

import importlib.util
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dsense.audio.resampling import resample
from dsense.errors import DsenseError
from dsense.settings import unknown


class _UndefinedError(Exception):
    """The reference does not allow a score."""


@dataclass(frozen=True)
class _Metric:
    """`measure` takes a reference and an estimate, both (sample,), and their rate. A longer
    recording scores the mean of stretches of up to `longest_seconds`. Silence scores `lowest`."""

    package: str
    extra: str
    measure: Callable[[NDArray, NDArray, int], float]
    longest_seconds: float
    lowest: float
    needs: str


def _stoi(reference: NDArray, estimate: NDArray, rate_hz: int, extended: bool) -> float:
    from pystoi import stoi

    if len(reference) < 0.4 * rate_hz:
        raise _UndefinedError
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")  # it would return 1e-5
        try:
            return stoi(reference, estimate, rate_hz, extended)
        except RuntimeWarning:
            raise _UndefinedError from None


def _pesq(reference: NDArray, estimate: NDArray, rate_hz: int) -> float:
    import pesq

    own_hz, mode = (16_000, "wb") if rate_hz >= 16_000 else (8_000, "nb")
    try:
        return pesq.pesq(
            own_hz, *(resample(x, rate_hz, own_hz) for x in (reference, estimate)), mode
        )
    except (pesq.NoUtterancesError, pesq.BufferTooShortError):
        raise _UndefinedError from None


PERCEPTUAL = {
    "stoi": _Metric("pystoi", "stoi", partial(_stoi, extended=False), 61, 0, "0.4 s"),
    "estoi": _Metric("pystoi", "stoi", partial(_stoi, extended=True), 61, 0, "0.4 s"),
    # Its C code has room for 50 utterances, each of 0.2 s or more, and overruns it unchecked.
    "pesq": _Metric("pesq", "pesq", _pesq, 15, 1, "0.25 s"),
}


def checked(names: Sequence[str], always: Sequence[str]) -> list[str]:
    """Those that are not `always` measured; refuses any that is unknown or not installed."""
    wanted = [name for name in dict.fromkeys(map(str.lower, names)) if name not in always]
    for name in wanted:
        if name not in PERCEPTUAL:
            raise DsenseError(unknown("metric", name, [*always, *PERCEPTUAL]))
        if not importlib.util.find_spec(PERCEPTUAL[name].package):
            extra = PERCEPTUAL[name].extra
            raise DsenseError(f'{name} needs an extra: pip install "dsense[{extra}]"')
    return wanted


class Perceptual:
    """A running mean of one metric for several estimates, over stretches and channels."""

    def __init__(self, name: str, rate_hz: int, n_estimates: int) -> None:
        self._metric, self._rate_hz = PERCEPTUAL[name], rate_hz
        self._totals, self._n_samples = np.zeros(n_estimates), 0
        self.why_missing = f"{name} needs {self._metric.needs} of speech in the reference."

    def add(self, reference: NDArray, estimates: NDArray) -> None:
        """Take in a (sample,) of the reference and (estimate, sample) of the estimates."""
        metric, signals = self._metric, np.vstack([reference, estimates])
        count = max(int(np.ceil(len(reference) / self._rate_hz / metric.longest_seconds)), 1)
        for clean, *others in np.array_split(signals, count, axis=1):
            if not clean.any():
                continue
            try:
                if not any(each.any() for each in others):
                    metric.measure(clean, clean, self._rate_hz)
                scores = [
                    metric.measure(clean, x, self._rate_hz) if x.any() else metric.lowest
                    for x in others
                ]
            except _UndefinedError:
                continue
            self._totals += len(clean) * np.array(scores)
            self._n_samples += len(clean)

    def means(self) -> NDArray | None:
        """(estimate,), or None if no stretch had a score."""
        return self._totals / self._n_samples if self._n_samples else None
