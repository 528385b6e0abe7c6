"""The report of a survey: a few lines of text, and one HTML page that opens offline."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dsense import build
from dsense.errors import Failure
from dsense.evaluation.triage import Census, Example, Subset
from dsense.report.clips import Clip
from dsense.report.common import render, sharing_warning


@dataclass(frozen=True)
class SurveyReport:
    """`table` is the path of survey.csv."""

    table: Path
    census: Census
    examples: Mapping[str, Example]
    clips: Sequence[Clip]
    failures: Sequence[Failure]
    notes: Sequence[str]
    command: str

    @cached_property
    def conditions(self) -> list[Subset]:
        return self.census.conditions()

    @cached_property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.conditions)

    @cached_property
    def suggestion(self) -> Subset:
        return self.census.suggestion()

    @property
    def verdict(self) -> str:
        """The share of the audio in each condition, the largest first."""
        if not self.seconds:
            return "There is no audio."
        subsets = sorted((x for x in self.conditions if x.seconds), key=lambda x: -x.seconds)
        shares = (f"{each.title.lower()} {self.share(each)}" for each in subsets)
        return f"{duration(self.seconds)} of audio: {', '.join(shares)}."

    @property
    def next_command(self) -> str:
        return f'dsense enhance {shlex.quote(str(self.table))} OUT --where "{self.suggestion.rule}"'

    @property
    def advice(self) -> list[str]:
        kept = self.suggestion
        lines = [f"To keep and clean {self.share(kept)} of it: {self.next_command}"]
        return [*lines * bool(kept.n_files), *filter(None, [self.sharing_warning])]

    @property
    def sharing_warning(self) -> str:
        return sharing_warning(len(self.clips))

    def share(self, subset: Subset) -> str:
        share = subset.seconds / (self.seconds or 1)
        return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 0.999_999 else f"{share:.0%}"

    def facts(self) -> dict[str, Any]:
        def size(subset: Subset) -> dict[str, float]:
            return {"files": subset.n_files, "hours": round(subset.seconds / 3600, 6)}

        return {
            "conditions": {each.title.lower(): size(each) for each in self.conditions},
            "where": self.suggestion.rule,
            "kept": size(self.suggestion),
        }

    def page(self) -> str:
        return render(
            "survey.html",
            report=self,
            histograms=self.census.histograms(),
            duration=duration,
            versions=build.versions(),
        )


def duration(seconds: float) -> str:
    """In hours, or in a smaller unit if there is less than an hour."""
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.0f} s"
