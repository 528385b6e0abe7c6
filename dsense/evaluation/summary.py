"""Per-recording scores, and what they come to over a corpus."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.metrics import COLUMNS
from dsense.outcome import NOISY
from dsense.stats.intervals import half_widths

Lines = dict[str, dict[str, float]]
"""By system: "files", and for each column its mean and perhaps its "_gain" and "_gain_ci"."""


@dataclass(slots=True)
class Score:
    """One system on one recording. `missing` says why it lacks some `values`, or all."""

    system: str
    id: str
    values: dict[str, Any] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)


class Origin(NamedTuple):
    """Names for what a recording shares with others; empty where that is unknown."""

    speaker: str
    speech: str


class Lead(NamedTuple):
    """How much better a system is than its `rival`, give or take `ci` where that is known."""

    rival: str
    gain: float
    ci: float | None


class _Measured(NamedTuple):
    """`values` is (system, recording). The `weights` are 0 where any of the `systems` has none."""

    systems: list[str]
    values: NDArray
    weights: NDArray


class Scoreboard:
    """Each column counts only the recordings that every system has a value for, so that failing on
    a hard file is no advantage. A system with no value at all is left out of that column.

    A gain is how much better a system is, so it is positive for a lower error rate.
    """

    def __init__(
        self, scores: Iterable[Score], systems: Sequence[str], origins: Mapping[str, Origin]
    ) -> None:
        scored = defaultdict[str, dict[str, Mapping[str, Any]]](dict)
        met = set()
        for score in scores:
            met.add(score.id)
            if score.values:
                scored[score.system][score.id] = score.values
        self.ids = sorted(set.intersection(*map(set, scored.values()))) if scored else []
        self.n_left_out = len(met) - len(self.ids)
        self.systems = [each for each in systems if each in scored and self.ids]
        rows = {system: [scored[system][id] for id in self.ids] for system in self.systems}
        self._columns = {name: x for name in COLUMNS if (x := _measured(name, rows))}
        self._units = _units(self.ids, [origins[id] for id in self.ids])

    @property
    def columns(self) -> list[str]:
        return list(self._columns)

    def lines(self, chosen: NDArray | None = None) -> Lines:
        """Over the `ids` at the `chosen` indices; by default, all."""
        chosen = np.arange(len(self.ids)) if chosen is None else chosen
        lines: Lines = {system: {"files": len(chosen)} for system in self.systems}
        for name, (systems, values, weights) in self._columns.items():
            if not len(used := chosen[weights[chosen] > 0]):
                continue
            found = {name: np.average(values[:, used], axis=1, weights=weights[used])}
            if NOISY in systems:
                found[f"{name}_gain"], widths = self._gains(name, NOISY, used)
                found |= {} if widths is None else {f"{name}_gain_ci": widths}
            if len(used) < len(chosen):
                found[f"{name}_files"] = np.full(len(systems), len(used))
            for at, system in enumerate(systems):
                lines[system] |= {key: each[at].item() for key, each in found.items()}
        return lines

    def best(self, column: str, among: Iterable[str]) -> str | None:
        systems, values, weights = self._columns[column]
        merits = dict(
            zip(systems, COLUMNS[column].sign * np.nan_to_num(values) @ weights, strict=True)
        )
        return max((each for each in among if each in merits), key=merits.__getitem__, default=None)

    def lead(self, column: str, system: str, rivals: Iterable[str]) -> Lead | None:
        """Over the best of the `rivals`."""
        systems, _, weights = self._columns[column]
        if system not in systems or (rival := self.best(column, rivals)) is None:
            return None
        (gains, widths), at = (
            self._gains(column, rival, weights.nonzero()[0]),
            systems.index(system),
        )
        return Lead(rival, float(gains[at]), None if widths is None else float(widths[at]))

    def by_recording(self, column: str, system: str) -> dict[str, float]:
        systems, values, weights = self._columns[column]
        own = values[systems.index(system)] if system in systems else ()
        return {id: float(x) for id, x, its in zip(self.ids, own, weights, strict=False) if its}

    def resampled(self, chosen: NDArray | None = None) -> tuple[str, NDArray]:
        """The largest kind of unit that there are two of, and each recording's."""
        kinds = [(unit, x if chosen is None else x[chosen]) for unit, x in self._units.items()]
        return next((each for each in kinds if len(np.unique(each[1])) > 1), kinds[-1])

    def _gains(self, column: str, base: str, used: NDArray) -> tuple[NDArray, NDArray | None]:
        """Each (system,)'s, with the half-widths of their intervals."""
        systems, values, weights = self._columns[column]
        differences = COLUMNS[column].sign * (values[:, used] - values[systems.index(base), used])
        gains = np.average(differences, axis=1, weights=weights[used]) + 0.0  # never -0
        return gains, half_widths(differences, weights[used], self.resampled(used)[1])


def _units(ids: Sequence[str], origins: Sequence[Origin]) -> dict[str, NDArray]:
    """Each recording's number by each kind of unit that some have, the largest kind first. One that
    lacks a kind keeps its unit of the next smaller."""
    units = {"recording": (numbers := np.arange(len(ids)))}
    for unit, names in [
        ("clean recording", [each.speech for each in origins]),
        ("speaker", [each.speaker for each in origins]),
    ]:
        if any(names):
            known = np.unique(np.array(names, object), return_inverse=True)[1] + numbers.max() + 1
            numbers = np.where(list(map(bool, names)), known, numbers)
            units = {unit: numbers, **units}
    return units


def _measured(name: str, rows: Mapping[str, Sequence[Mapping[str, Any]]]) -> _Measured | None:
    if not (systems := [system for system, own in rows.items() if any(name in x for x in own)]):
        return None
    values = np.array([[each.get(name, np.nan) for each in rows[system]] for system in systems])
    weights = np.array([each.get(COLUMNS[name].weight, 1) for each in rows[systems[0]]], float)
    weights[np.isnan(values).any(axis=0)] = 0
    return _Measured(systems, values, weights) if weights.any() else None
