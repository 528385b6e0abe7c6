"""`--where`: keeping the recordings whose columns meet a condition, and counting the rest."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dsense.corpus.base import Corpus, Recording
from dsense.corpus.conditions import Condition, ConditionError
from dsense.corpus.parts import DURATION_COLUMNS
from dsense.errors import DsenseError
from dsense.fs.tables import number_in
from dsense.outcome import counted


@dataclass(frozen=True)
class Amount:
    """Some recordings, and the `seconds` of the `n_timed` whose duration is stated."""

    n_files: int = 0
    n_timed: int = 0
    seconds: float = 0.0

    @classmethod
    def of(cls, recordings: Iterable[Recording]) -> "Amount":
        stated = list(map(_stated_seconds, recordings))
        timed = [each for each in stated if each is not None]
        return cls(len(stated), len(timed), sum(timed))

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __str__(self) -> str:
        files, hours = counted(self.n_files, "file"), self.seconds / 3600
        if not self.n_timed:
            return files
        bound = "at least " if self.n_timed < self.n_files else ""
        return f"{files} ({bound}{hours:{',.1f' if hours >= 1 else '.2g'}} hours)"

    @property
    def facts(self) -> dict[str, float | None]:
        """For the outcome of a command that dropped these."""
        is_known = self.n_timed or not self.n_files
        hours = self.seconds / 3600 if is_known else None
        return {"dropped_files": self.n_files, "dropped_hours": hours}


def selected(corpus: Corpus, where: str | None) -> Corpus:
    """Move the recordings that do not meet the condition to `dropped`, and say so in a note."""
    if where is None:
        return corpus
    corpus = divided(corpus, checked_condition(corpus.source, lambda: [corpus], where))
    note = selection_note(corpus.source, Amount.of(corpus.recordings), Amount.of(corpus.dropped))
    return replace(corpus, notes=[*corpus.notes, note])


def checked_condition(
    source: Path, partitions: Callable[[], Iterable[Corpus]], where: str
) -> Condition:
    """Refuse a condition that names an unknown column, or that no recording meets."""
    condition, columns = Condition.parse(where), dict[str, None]()
    for corpus in partitions():
        columns |= {name: None for each in corpus.recordings for name in row_of(each)}
        with suppress(ConditionError):
            condition.check_columns(columns)
            break
    condition.check_columns(columns)
    if not any(meets(each, condition) for corpus in partitions() for each in corpus.recordings):
        raise nothing_selected(source, where)
    return condition


def divided(corpus: Corpus, condition: Condition) -> Corpus:
    kept, dropped = list[Recording](), list[Recording]()
    for each in corpus.recordings:
        (kept if meets(each, condition) else dropped).append(each)
    ids = {each.id for each in dropped}
    unpaired = [each for each in corpus.unpaired if each.id not in ids]
    return replace(corpus, recordings=kept, dropped=dropped, unpaired=unpaired)


def meets(recording: Recording, condition: Condition) -> bool:
    try:
        return condition.holds(row_of(recording))
    except ConditionError as error:
        raise ConditionError(f"{error} The recording is {recording.id}.") from None


def row_of(recording: Recording) -> dict[str, str]:
    """What a condition can name. Every kind of manifest gives its durations as `seconds` too."""
    seconds = _stated_seconds(recording)
    timing = {} if seconds is None else dict.fromkeys(("seconds", "duration"), str(seconds))
    return {**timing, **recording.columns, "id": recording.id}


def selection_note(source: Path, kept: Amount, dropped: Amount) -> str:
    return f"--where kept {kept} of {source}, and dropped {dropped}."


def nothing_selected(source: Path, where: str) -> DsenseError:
    return DsenseError(f"{source}: no recording meets the condition {where!r}. Loosen it.")


def _stated_seconds(recording: Recording) -> float | None:
    cells = (number_in(recording.columns.get(x, ""), loosely=True) for x in DURATION_COLUMNS)
    span = recording.noisy.span
    stated = (span.seconds if span else None, *cells, recording.stated_seconds)
    return next((each for each in stated if each is not None and 0 <= each < 1e9), None)
