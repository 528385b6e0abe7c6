"""What a set of scores says: the tables, and the verdict on one system."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dsense.evaluation.summary import Lead, Lines, Scoreboard
from dsense.metrics import COLUMNS
from dsense.outcome import NOISY, STACKER
from dsense.stats.groups import Group, grouped


class Findings:
    """The `subject` is the best of the `candidates` by the `headline` column. It is set against
    the best of the `members` or, with None, of the other candidates.

    `cells` has, by manifest column, a cell for each of the board's recordings.
    """

    def __init__(
        self,
        board: Scoreboard,
        candidates: Sequence[str],
        members: Sequence[str] | None,
        cells: Mapping[str, Sequence[str]],
    ) -> None:
        self.board, self.lines, self.has_members = board, board.lines(), members is not None
        self.headline = next(iter(board.columns), "")
        self.subject = (self.headline and board.best(self.headline, candidates)) or ""
        self.rivals = [x for x in (candidates if members is None else members) if x != self.subject]
        self.over_input, self.over_rivals = (
            self._leads(each) for each in ({NOISY} - {self.subject}, self.rivals)
        )
        self.groups: dict[str, list[tuple[Group, Lines]]] = {
            column: [
                (group, board.lines(group.indices))
                for group in grouped(own, may_be_scale=column != "speaker")
            ]
            for column, own in cells.items()
            if board.ids
        }

    @property
    def verdict(self) -> str:
        """A sentence, and a second one for any metric by which the input was better."""
        if not self.subject:
            return ""
        column, name = COLUMNS[self.headline], "the stacker" if self.has_members else self.subject
        clauses = []
        if lead := self.over_input.get(self.headline):
            clauses.append(_clause(self.headline, lead, "the input"))
        if lead := self.over_rivals.get(self.headline):
            whom = "its best member" if self.has_members else "the next best"
            clauses.append(_clause(self.headline, lead, f"{whom}, {lead.rival}"))
        if not clauses:
            mean = column.text(self.lines[self.subject][self.headline])
            return f"In {column.heading}, {name} scores {mean}, with nothing to compare that with."
        harms = [
            f"in {COLUMNS[key].title} it is {_clause(key, lead, 'the input')}"
            for key, lead in self.over_input.items()
            if key != self.headline and lead.gain < 0
        ]
        files, lost = self.lines[self.subject]["files"], self.board.n_left_out
        scope = (
            f" on the {files:,} of {files + lost:,} recordings that could be compared"
            if lost
            else ""
        )
        first = f"In {column.title}{scope}, {name} is {' and '.join(clauses)}."
        return f"{first} But {', and '.join(harms)}." if harms else first

    def gains_by_recording(self) -> dict[str, float]:
        """The subject's in the headline column or, with no input, how good each one is."""
        if not self.subject:
            return {}
        own, base = (self.board.by_recording(self.headline, x) for x in (self.subject, NOISY))
        return {id: COLUMNS[self.headline].sign * (x - base.get(id, 0)) for id, x in own.items()}

    def facts(self) -> dict[str, Any]:
        """JSON values."""
        unit, labels = self.board.resampled()
        facts = {
            "judged": self.subject,
            "resampled": {unit: len(np.unique(labels))},
            "over_best_rival": {key: lead._asdict() for key, lead in self.over_rivals.items()},
            "groups": {
                column: {group.label: lines for group, lines in groups}
                for column, groups in self.groups.items()
            },
        }
        return facts | (margin(self.lines, self.rivals) if self.has_members else {})

    def _leads(self, rivals: Collection[str]) -> dict[str, Lead]:
        leads = {key: self.board.lead(key, self.subject, rivals) for key in self.board.columns}
        return {key: lead for key, lead in leads.items() if lead}


def margin(systems: Mapping[str, Mapping[str, float]], members: Sequence[str]) -> dict[str, Any]:
    """The member with the highest SDR and the stacker's lead over it, if there are any scores."""
    sdrs = {name: line["sdr"] for name, line in systems.items() if "sdr" in line}
    if STACKER not in sdrs or not (scored := [each for each in members if each in sdrs]):
        return {}
    best = max(scored, key=sdrs.__getitem__)
    return {"best_member": best, "sdr_over_best_member": round(sdrs[STACKER] - sdrs[best], 3)}


def _clause(key: str, lead: Lead, whom: str) -> str:
    column, size = COLUMNS[key], abs(lead.gain)
    if not (size or lead.ci):
        return f"no different from {whom}"
    amount = column.text(size) + {"": "", "%": " points"}.get(column.unit, f" {column.unit}")
    if lead.ci is None:
        sureness = "on one recording alone"
    else:
        sureness = f"95% interval {column.text(size - lead.ci)} to {column.text(size + lead.ci)}"
        sureness += ", so perhaps by chance" if lead.ci >= size else ""
    if not size:
        return f"level with {whom} ({sureness})"
    return f"{amount} {'better' if lead.gain > 0 else 'worse'} than {whom} ({sureness})"
