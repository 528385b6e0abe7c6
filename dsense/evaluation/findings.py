"""What the scores show: the tables, the verdict, and whether the requirements are met."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dsense.errors import DsenseError, Failure
from dsense.evaluation.scoreboard import Lead, Scoreboard, ScoreTable
from dsense.metrics import Column, find_column
from dsense.outcome import NOISY, STACKER, counted
from dsense.stats.groups import Group, grouped


class Findings:
    """Compares the `judged` system, which is the best of the `candidates` in the `main_column`.

    Its `rivals` are the `members` of an ensemble or, if that is None, the other candidates.
    `labels` has, for each manifest column to group by, the label of each recording of the board.
    `worse` has, for each column, the recordings that the judged system made worse than the input.
    """

    def __init__(
        self,
        board: Scoreboard,
        candidates: Sequence[str],
        members: Sequence[str] | None,
        labels: Mapping[str, Sequence[str]],
    ) -> None:
        self.board, self.table, self.has_members = board, board.table(), members is not None
        self.main_column = next(iter(board.columns), "")
        self.key_columns = [key for key in board.columns if key in (self.main_column, "wer")]
        ranked = board.ranked(self.main_column, candidates) if board.columns else []
        self.judged = ranked[0] if ranked else ""
        self.rivals = [x for x in (candidates if members is None else members) if x != self.judged]
        self.over_input = self._leads({NOISY} - {self.judged})
        self.over_rivals = self._leads(self.rivals)
        worsened = {key: board.worsened(key, self.judged) for key in board.columns}
        self.worse = {key: found for key, found in worsened.items() if found is not None}
        self.groups: dict[str, list[tuple[Group, ScoreTable]]] = {
            column: [
                (group, board.table(group.indices))
                for group in grouped(own, may_be_scale=column != "speaker")
            ]
            for column, own in labels.items()
            if board.ids
        }

    @property
    def verdict(self) -> str:
        """The result in plain sentences, including any metric in which the input was better."""
        if not self.judged:
            return ""
        columns, name = self.board.columns, "the stacker" if self.has_members else self.judged
        column, clauses = columns[self.main_column], []
        if lead := self.over_input.get(self.main_column):
            clauses.append(_clause(column, lead, "the input"))
        if lead := self.over_rivals.get(self.main_column):
            whom = "its best member" if self.has_members else "the next best system"
            clauses.append(_clause(column, lead, f"{whom}, {lead.rival}"))
        if not clauses:
            mean = column.text(self.table[self.judged][self.main_column])
            return (
                f"In {column.heading}, {name} scores {mean}. There is nothing to compare it with."
            )
        sentences = [f"In {column.title}, {name} is {'. It is '.join(clauses)}."]
        sentences += filter(None, [self._other_harms(), self._count_of_worse()])
        if lost := self.board.n_left_out:
            used = len(self.board.ids)
            sentences.append(f"Only {used:,} of the {used + lost:,} recordings could be compared.")
        return " ".join(sentences)

    def facts(self) -> dict[str, Any]:
        """The findings as JSON values, for summary.json."""
        unit, labels = self.board.resampled()
        facts = {
            "judged": self.judged,
            "metric_columns": {key: vars(column) for key, column in self.board.columns.items()},
            "resampled": {unit: len(np.unique(labels))},
            "over_best_rival": {key: lead._asdict() for key, lead in self.over_rivals.items()},
            "worse": {key: [x._asdict() for x in found] for key, found in self.worse.items()},
            "groups": {
                column: {group.label: table for group, table in groups}
                for column, groups in self.groups.items()
            },
        }
        return facts | (margin(self.table, self.rivals) if self.has_members else {})

    def _other_harms(self) -> str:
        """A sentence on the other columns in which the input was better, if there are any."""
        harms = [
            f"in {column.title}, by {column.amount(lead.gain)} ({_certainty(column, lead)})"
            for key, lead in self.over_input.items()
            for column in [self.board.columns[key]]
            if key != self.main_column and _direction(column, lead) < 0
        ]
        column = self.board.columns[self.main_column]
        leads = (x.get(self.main_column) for x in (self.over_input, self.over_rivals))
        said = {_direction(column, lead) for lead in leads if lead}
        opening = "But it is" if said == {1} else "It is also" if said == {-1} else "It is"
        return f"{opening} worse than the input {', and '.join(harms)}." if harms else ""

    def _count_of_worse(self) -> str:
        line, counts = self.table[self.judged], []
        for key in filter(self.worse.__contains__, self.key_columns):
            total = counted(int(line.get(f"{key}_files", line["files"])), "recording")
            count = f"{len(self.worse[key]):,}" if self.worse[key] else "none"
            counts.append(f"In {self.board.columns[key].title}, {count} of {total} got worse.")
        return " ".join(counts)

    def _leads(self, rivals: Collection[str]) -> dict[str, Lead]:
        leads = {key: self.board.lead(key, self.judged, rivals) for key in self.board.columns}
        return {key: lead for key, lead in leads.items() if lead}


def margin(systems: Mapping[str, Mapping[str, float]], members: Sequence[str]) -> dict[str, Any]:
    """The member with the highest SDR and the stacker's lead over it, if there are any scores."""
    sdrs = {name: line["sdr"] for name, line in systems.items() if "sdr" in line}
    if STACKER not in sdrs or not (scored := [each for each in members if each in sdrs]):
        return {}
    best = max(scored, key=sdrs.__getitem__)
    return {"best_member": best, "sdr_over_best_member": round(sdrs[STACKER] - sdrs[best], 3)}


def _direction(column: Column, lead: Lead) -> int:
    """1 for better, -1 for worse, and 0 if the tables would show no difference."""
    return int(np.sign(float(column.text(lead.gain))))


def _clause(column: Column, lead: Lead, whom: str) -> str:
    if not (lead.gain or lead.ci):
        return f"no different from {whom}"
    if not (direction := _direction(column, lead)):
        return f"level with {whom} ({_certainty(column, lead)})"
    word = "better" if direction > 0 else "worse"
    return f"{column.amount(lead.gain)} {word} than {whom} ({_certainty(column, lead)})"


def _certainty(column: Column, lead: Lead) -> str:
    if lead.ci is None:
        return "measured on only one recording"
    size = abs(lead.gain)
    interval = f"95% interval {column.text(size - lead.ci)} to {column.text(size + lead.ci)}"
    return f"{interval}, so this may be chance" if lead.ci >= size else interval


@dataclass(frozen=True)
class Requirement:
    """A system's mean in `column`, or its gain, must be at least as good as `bound`."""

    text: str
    key: str
    column: Column
    is_gain: bool
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read "sdr_gain=3", "wer=20%", or "wer", which means no worse than the input."""
        name, has_bound, number = (each.strip() for each in text.lower().partition("="))
        name = name.replace("-", "_")
        try:
            metric, key = find_column(name.removesuffix("_gain"))
        except DsenseError as error:
            raise DsenseError(
                f"--require {text}: {error} A requirement looks like wer (no worse than the "
                f"input), sdr_gain=3 or wer=20%."
            ) from None
        try:
            bound = float(number.removesuffix("%")) if has_bound else 0.0
        except ValueError:
            bound = math.nan
        bound /= 100 if number.endswith("%") else 1
        if not math.isfinite(bound):
            raise DsenseError(f"--require {text}: give a number, such as {name}=2.5.")
        if metric.columns[key].unit == "%" and abs(bound) >= 1 and not number.endswith("%"):
            raise DsenseError(
                f"--require {text}: write {number}% for a percentage, or give a fraction."
            )
        return cls(text, key, metric.columns[key], name.endswith("_gain") or not has_bound, bound)

    def with_replacements(self, measured: Mapping[str, Column]) -> list[Self]:
        """Return this requirement, and the same one for each column that replaces its column."""
        others = {key: x for key, x in measured.items() if x.replaces == self.key}
        return [self, *(replace(self, key=key, column=x) for key, x in others.items())]

    def failure(self, system: str, means: Mapping[str, float]) -> Failure | None:
        """Check a system's `means`. A value that was not measured fails."""
        column, key = self.column, self.key + "_gain" * self.is_gain
        if key in means and (1 if self.is_gain else column.sign) * (means[key] - self.bound) >= 0:
            return None
        if key not in means:
            found = "could not be measured"
        elif self.is_gain:
            size = f"{column.scale * abs(means[key]):.4g} {column.change_unit}".strip()
            found = f"is {size} {'worse' if means[key] < 0 else 'better'} than the input's"
        else:
            found = f"is {column.scale * means[key]:.4g}"
        return Failure(f"--require {self.text}", f"{system}'s {column.heading} {found}.")
