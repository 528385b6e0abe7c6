"""The interface that a metric implements, whether it is built in or a plug-in."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dsense.errors import DsenseError, require_extra
from dsense.metrics.silence import MUTED_POWER, are_in_use, is_silent
from dsense.settings import Settings

Values = Mapping[str, Any]
"""A number for each column of a metric. Any other JSON values go into scores.csv too."""


class UndefinedError(Exception):
    """The reference cannot be scored against, for example because it is silent."""


@dataclass(frozen=True)
class Column:
    """One value that a metric gives, and how the tables show it.

    `sign` is 1 if higher is better, and -1 if lower is better. The unit "%" shows a fraction as a
    percentage. The score of a corpus is the mean over its recordings. For a weighted mean, `weight`
    names another value that the metric returns, such as the number of words.

    A column `replaces` another if some recordings get it in place of that one. The two have
    separate means, and a requirement on the other column applies to both.

    A recording *got worse* if its score is worse than the input's by more than `tolerance`. For
    this, all scores that are better than `ceiling` count as equal, since no one can hear the
    difference between them.

    >>> column = Column("word error rate", "%", digits=1, sign=-1)
    >>> column.heading, column.text(0.125), column.change_text(-0.046, 0.02)
    ('word error rate (%)', '12.5', '+4.6 ± 2.0')
    """

    title: str
    unit: str = ""
    digits: int = 2
    sign: int = 1
    weight: str = ""
    replaces: str = ""
    tolerance: float = 0.0
    ceiling: float | None = None

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def change_unit(self) -> str:
        """The unit of a difference between two values."""
        return "points" if self.unit == "%" else self.unit

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    def text(self, value: float, sign: str = "") -> str:
        return f"{self.scale * value:{sign}z.{self.digits}f}"

    def amount(self, difference: float) -> str:
        """The size of a difference, with its unit."""
        return f"{self.text(abs(difference))} {self.change_unit}".strip()

    def change_text(self, gain: float | None, ci: float | None) -> str:
        """Format a gain as the change in the value, with the half-width of its interval.

        So more errors get a plus sign. Either number may be unknown.
        """
        if gain is None:
            return ""
        return self.text(self.sign * gain, "+") + ("" if ci is None else f" ± {self.text(ci)}")

    def harm(self, before: NDArray, after: NDArray) -> NDArray:
        """How much worse each of `after` is than `before`, or 0 if it did not get worse."""
        best = np.inf if self.ceiling is None else self.sign * self.ceiling
        fall = np.minimum(self.sign * before, best) - np.minimum(self.sign * after, best)
        return np.where(fall > self.tolerance, fall, 0)


@dataclass(frozen=True)
class MetricInput:
    """One recording, as consecutive `chunks` of about a minute. They can be read only once.

    Each chunk is (channel, signal, sample), with a full scale of 1. If the metric `needs_clean`,
    signal 0 is the clean speech and the others are the outputs of the systems. Otherwise the only
    signal is the output of one system. `recorded_hz` is the recording's rate before any
    resampling, if that is known.
    """

    chunks: Iterable[NDArray]
    rate_hz: int
    transcript: str = ""
    recorded_hz: int | None = None


class Metric(Settings):
    """A measure of speech quality. Subclass this, or the simpler `StretchMetric`.

    `columns` describes each value by its key, which --metric, --require and scores.csv use.
    Increase `version` whenever the values change for the same audio, so that saved scores are
    measured again. If the metric imports an optional `package`, name it: a command then checks
    that it is installed before any work. `extra` is the extra of dsense that installs it, if any.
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
        """The packages that compute the values. The report lists their versions."""
        return [self.package] if self.package else []

    def check(self) -> None:
        """Raise `DsenseError`, before any work, if something that the metric needs is missing."""
        if self.extra:
            require_extra(self.title, self.extra, self.package)
        elif self.package and not find_spec(self.package):
            raise DsenseError(f"{self.title} needs {self.package}. Install it, on the workers too.")

    def load(self) -> object:
        """Load any model. If there are `packages`, one worker tries this before scoring starts."""
        return None

    def prepare(self, recordings: Iterable[MetricInput]) -> None:
        """Work ahead on the `recordings` that `measure` will get next, as a GPU does in batches."""

    def identity(self) -> dict[str, Any]:
        """Everything that the values depend on, apart from the audio, as JSON values."""
        return {"metric": next(iter(self.columns)), "version": self.version}

    @abstractmethod
    def measure(self, audio: MetricInput) -> list[Values]:
        """Return the values of each output, in the order of the signals.

        Raise `UndefinedError` only if the reference is at fault. The recording is then left out
        of the means, so raising it for a bad output would reward that output.
        """


class StretchMetric(Metric):
    """A metric that scores one channel at a time, in stretches of up to `longest_seconds`.

    The score of a recording is the mean over its channels and stretches, weighted by length.
    A stretch is left out if its reference is 60 dB below the loudest one.
    `muted` has the worst possible value of each column, which a muted output gets.

    >>> class LevelError(StretchMetric):
    ...     version, muted = 1, (60,)
    ...     columns = {"level_error": Column("level error", "dB", sign=-1)}
    ...
    ...     def of_stretch(self, signals, rate_hz):
    ...         levels_db = 10 * np.log10(np.mean(signals**2, axis=1, keepdims=True))
    ...         return np.abs(levels_db[1:] - levels_db[0])
    >>> clean = np.sin(np.arange(16_000))
    >>> [values] = LevelError().measure(MetricInput([np.array([[clean, clean / 10]])], 16_000))
    >>> round(values["level_error"], 1)
    20.0
    """

    longest_seconds: ClassVar[float] = 61
    muted: ClassVar[Sequence[float]]

    def check(self) -> None:
        super().check()
        if len(getattr(self, "muted", ())) != len(self.columns):
            raise DsenseError(f"{type(self).__name__}.muted must have one value for each column.")

    @abstractmethod
    def of_stretch(self, signals: NDArray, rate_hz: int) -> NDArray:
        """Map (signal, sample) to (output, column). See `MetricInput`. No signal is muted."""

    def measure(self, audio: MetricInput) -> list[Values]:
        scores, lengths, powers, why = [], [], [], UndefinedError("the reference is silent")
        for signals in (channel for chunk in audio.chunks for channel in chunk):
            count = int(np.ceil(signals.shape[1] / audio.rate_hz / self.longest_seconds))
            for stretch in np.array_split(signals, count, axis=1) if count else ():
                try:
                    if not self.needs_clean or stretch[0].any():
                        scores.append(self._with_muted(stretch, audio.rate_hz))
                        lengths.append(stretch.shape[1])
                        powers.append(stretch[0].var() if self.needs_clean else 1)
                except UndefinedError as error:
                    why = error
        if not scores:
            raise why
        means = np.average(scores, axis=0, weights=are_in_use(powers) * lengths).tolist()
        return [dict(zip(self.columns, each, strict=True)) for each in means]

    def _with_muted(self, signals: NDArray, rate_hz: int) -> NDArray:
        if not self.needs_clean:
            is_muted = is_silent(signals[0])
            return np.array([self.muted]) if is_muted else self.of_stretch(signals, rate_hz)
        powers = signals.var(axis=1, dtype=np.float64)
        is_muted = powers < MUTED_POWER * powers[0]
        # The reference replaces a muted output, so only the reference can make a score undefined.
        scores = self.of_stretch(np.where(is_muted[:, None], signals[0], signals), rate_hz)
        return np.where(is_muted[1:, None], self.muted, scores)
