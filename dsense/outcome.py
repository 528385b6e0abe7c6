"""What every verb returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsense.errors import Failure


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The result of a finished command. Items that failed are listed in `failures`, not raised.

    `done` counts the items that were processed, and `reused` those that were already up to date.
    `hours` is the audio in those that were processed, for `enhance`, `extract` and `survey`.
    `systems` has the mean scores by system and metric, and `verdict` sums them up in words.
    `facts` has further JSON values, which depend on the command.
    """

    message: str
    verdict: str = ""
    output: Path | None = None
    done: int = 0
    reused: int = 0
    hours: float = 0.0
    failures: Sequence[Failure] = ()
    notes: Sequence[str] = ()
    systems: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "output": self.output and str(self.output),
            "failures": [vars(failure) for failure in self.failures],
        }


def counted(count: int, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(verb: str, done: int, noun: str, reused: int) -> str:
    """Such as "Scored 3 files (2 more up to date)"."""
    return f"{verb} {counted(done, noun)}" + (f" ({reused:,} more up to date)" if reused else "")


def failures_note(path: Path | None) -> list[str]:
    return [f"{path} lists what failed and why. To retry, give it as INPUT."] if path else []


NOISY, AVERAGE, STACKER, ORACLE = "noisy", "average", "stacker", "oracle"
RATIO_ORACLE = "ratio-oracle"
CLEAN = ""
"""Stands for the reference among a recording's signals. No system can have this name."""
