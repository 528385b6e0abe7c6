"""What a metric is, and what it is given."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dsense.errors import require_extra
from dsense.settings import Settings

Values = Mapping[str, Any]
"""A number for each of a metric's columns, and any other JSON values for scores.csv."""

MUTED_POWER = 1e-6  # of the reference's
_SILENT_POWER = 1e-8  # -80 dBFS, which dither stays under


class UndefinedError(Exception):
    """The reference allows no score. The message says why."""


@dataclass(frozen=True)
class Column:
    """`sign` is -1 where lower is better. A corpus's score is the mean of its recordings', each
    counting as much as its value named `weight`. A `unit` of "%" shows a fraction as a percentage.
    """

    title: str
    unit: str = ""
    digits: int = 2
    sign: int = 1
    weight: str = ""

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def gain_word(self) -> str:
        """What a change for the better is called."""
        return "gain" if self.sign > 0 else "fall"

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    def text(self, value: float, sign: str = "") -> str:
        return f"{self.scale * value:{sign}z.{self.digits}f}"


@dataclass(frozen=True)
class Take:
    """One recording, in consecutive (channel, signal, sample) pieces of about a minute.

    For a metric that `needs_clean`, the signals are the clean speech and then each system's output.
    For any other there is one system's output alone.
    """

    pieces: Iterable[NDArray]
    rate_hz: int
    transcript: str = ""


class Metric(Settings):
    """Raise `version` whenever a value changes for the same audio: kept scores depend on it.

    `extra` is the extra of dsense's that installs the `package` that it needs.
    """

    version: ClassVar[int]
    columns: ClassVar[Mapping[str, Column]]
    needs_clean: ClassVar[bool] = True
    needs_transcript: ClassVar[bool] = False
    package: ClassVar[str] = ""
    extra: ClassVar[str] = ""

    @property
    def title(self) -> str:
        return next(iter(self.columns.values())).title

    def packages(self) -> Sequence[str]:
        """Those that work out its values, whose versions a report gives."""
        return [self.package] if self.package else []

    def check(self) -> None:
        """Raise `DsenseError`, before any work, if something that it needs is missing."""
        if self.package:
            require_extra(self.title, self.extra, self.package)

    def load(self) -> object:
        """If it has `packages`, tried on one worker first, so that a broken one fails once."""
        return None

    def identity(self) -> dict[str, Any]:
        """Everything but the recording that the values depend on, as JSON values."""
        return {"metric": next(iter(self.columns)), "version": self.version}

    @abstractmethod
    def measure(self, take: Take) -> list[Values]:
        """For each output. Raises `UndefinedError` for a fault of the reference, never of an
        output: a recording with no score leaves the means, which must not reward a bad output."""


class StretchMetric(Metric):
    """The mean, over channels and stretches of up to `longest_seconds`, of a plain function.

    A stretch that is `muted` gets those values, which are the worst that there are.
    """

    longest_seconds: ClassVar[float] = 61
    muted: ClassVar[Sequence[float]]

    @abstractmethod
    def of_stretch(self, signals: NDArray, rate_hz: int) -> NDArray:
        """Map a `Take`'s (signal, sample), none of them muted, to (output, column)."""

    def measure(self, take: Take) -> list[Values]:
        scores, lengths, why = [], [], UndefinedError("the reference is silent")
        for signals in (channel for piece in take.pieces for channel in piece):
            count = int(np.ceil(signals.shape[1] / take.rate_hz / self.longest_seconds))
            for stretch in np.array_split(signals, count, axis=1) if count else ():
                try:
                    if not self.needs_clean or stretch[0].any():
                        scores.append(self._with_muted(stretch, take.rate_hz))
                        lengths.append(stretch.shape[1])
                except UndefinedError as error:
                    why = error
        if not scores:
            raise why
        means = np.average(scores, axis=0, weights=lengths).tolist()
        return [dict(zip(self.columns, each, strict=True)) for each in means]

    def _with_muted(self, signals: NDArray, rate_hz: int) -> NDArray:
        if not self.needs_clean:
            is_muted = is_silent(signals[0])
            return np.array([self.muted]) if is_muted else self.of_stretch(signals, rate_hz)
        powers = signals.var(axis=1, dtype=np.float64)
        is_muted = powers < MUTED_POWER * powers[0]
        # The reference stands in, since it alone decides whether there is a score.
        scores = self.of_stretch(np.where(is_muted[:, None], signals[0], signals), rate_hz)
        return np.where(is_muted[1:, None], self.muted, scores)


def is_silent(samples: NDArray) -> bool:
    """For (sample,) with a full scale of 1."""
    return bool(samples.var(dtype=np.float64) < _SILENT_POWER)
