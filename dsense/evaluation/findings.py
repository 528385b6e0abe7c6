"""What the scores show: the tables, the verdict, and whether the requirements are met."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dsense.errors import DsenseError, Failure
from dsense.evaluation.scoreboard import Lead, Scoreboard, ScoreTable
from dsense.metrics import Column, find_column
from dsense.outcome import NOISY, STACKER
from dsense.stats.groups import Group, grouped


class Findings:
    """Compares the `judged` system, which is the best of the `candidates` in the `main_column`.

    Its `rivals` are the `members` of an ensemble or, if that is None, the other candidates.
    `labels` has, for each manifest column to group by, the label of each recording of the board.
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
        ranked = board.ranked(self.main_column, candidates) if board.columns else []
        self.judged = ranked[0] if ranked else ""
        self.rivals = [x for x in (candidates if members is None else members) if x != self.judged]
        self.over_input = self._leads({NOISY} - {self.judged})
        self.over_rivals = self._leads(self.rivals)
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
        for key, lead in self.over_input.items():
            if key != self.main_column and lead.gain < 0:
                harm = _clause(columns[key], lead, "the input")
                sentences.append(f"But in {columns[key].title} it is {harm}.")
        if lost := self.board.n_left_out:
            used = len(self.board.ids)
            sentences.append(f"Only {used:,} of the {used + lost:,} recordings could be compared.")
        return " ".join(sentences)

    def gains_by_recording(self) -> dict[str, float]:
        """The judged system's gain on each recording, by id. With no input, its signed score."""
        if not self.judged:
            return {}
        own, base = (self.board.by_recording(self.main_column, x) for x in (self.judged, NOISY))
        return {
            id: self.board.columns[self.main_column].sign * (x - base.get(id, 0))
            for id, x in own.items()
        }

    def facts(self) -> dict[str, Any]:
        """The findings as JSON values, for summary.json."""
        unit, labels = self.board.resampled()
        facts = {
            "judged": self.judged,
            "metric_columns": {key: vars(column) for key, column in self.board.columns.items()},
            "resampled": {unit: len(np.unique(labels))},
            "over_best_rival": {key: lead._asdict() for key, lead in self.over_rivals.items()},
            "groups": {
                column: {group.label: table for group, table in groups}
                for column, groups in self.groups.items()
            },
        }
        return facts | (margin(self.table, self.rivals) if self.has_members else {})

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


def _clause(column: Column, lead: Lead, whom: str) -> str:
    size = abs(lead.gain)
    if not (size or lead.ci):
        return f"no different from {whom}"
    amount = column.text(size) + {"": "", "%": " points"}.get(column.unit, f" {column.unit}")
    if lead.ci is None:
        certainty = "measured on only one recording"
    else:
        certainty = f"95% interval {column.text(size - lead.ci)} to {column.text(size + lead.ci)}"
        certainty += ", so this may be chance" if lead.ci >= size else ""
    if not size:
        return f"level with {whom} ({certainty})"
    return f"{amount} {'better' if lead.gain > 0 else 'worse'} than {whom} ({certainty})"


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
        what = f"{system}'s {f'{column.gain_word} in ' * self.is_gain}{column.heading}"
        found = f"is {column.scale * means[key]:.4g}" if key in means else "could not be measured"
        return Failure(f"--require {self.text}", f"{what} {found}.")
