"""Thresholds that fail a run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from dsense.errors import DsenseError, Failure
from dsense.metrics import COLUMNS
from dsense.settings import unknown


@dataclass(frozen=True)
class Requirement:
    """A system's mean in `column`, or its gain, must be at least as good as `bound`."""

    text: str
    column: str
    is_gain: bool
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """A column's name alone means no worse than the input."""
        key, has_bound, number = (each.strip() for each in text.lower().partition("="))
        key = key.replace("-", "_")
        if (column := key.removesuffix("_gain")) not in COLUMNS:
            raise DsenseError(
                f"--require {text}: {unknown('metric', column, COLUMNS)} Write it as wer, for no "
                f"worse than the input, or as sdr_gain=3 or wer=20%, for at least that good."
            )
        try:
            bound = float(number.removesuffix("%")) if has_bound else 0.0
        except ValueError:
            bound = math.nan
        bound /= 100 if number.endswith("%") else 1
        if not math.isfinite(bound):
            raise DsenseError(f"--require {text}: give a number, such as {key}=2.5.")
        if COLUMNS[column].unit == "%" and abs(bound) >= 1 and not number.endswith("%"):
            raise DsenseError(f"--require {text}: write a percentage as {number}%, or a fraction.")
        return cls(text, column, key != column or not has_bound, bound)

    def failure(self, system: str, line: Mapping[str, float]) -> Failure | None:
        """What was not measured does not pass."""
        column, key = COLUMNS[self.column], self.column + "_gain" * self.is_gain
        if key in line and (1 if self.is_gain else column.sign) * (line[key] - self.bound) >= 0:
            return None
        what = f"{system}'s {f'{column.gain_word} in ' * self.is_gain}{column.heading}"
        found = f"is {column.scale * line[key]:.4g}" if key in line else "could not be measured"
        return Failure(f"--require {self.text}", f"{what} {found}.")
