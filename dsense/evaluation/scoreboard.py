"""The scores of each recording, and their means and confidence intervals over a corpus."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.metrics import Column
from dsense.outcome import NOISY
from dsense.stats.intervals import half_widths

ScoreTable = dict[str, dict[str, float]]
"""For each system: "files" and each column's mean. If the input was scored, also "<column>_gain",
"<column>_gain_ci" and "<column>_worse", which counts the recordings that got worse."""


@dataclass(slots=True)
class Score:
    """One system on one recording. `missing` says why it lacks some `values`, or all."""

    system: str
    id: str
    values: dict[str, Any] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)


class Origin(NamedTuple):
    """The speaker and the clean speech of a recording. Each is empty if it is unknown."""

    speaker: str
    speech: str


class Lead(NamedTuple):
    """How much better a system is than its `rival`. `ci` is half the width of the 95% interval."""

    rival: str
    gain: float
    ci: float | None


class Worsened(NamedTuple):
    """A recording that got worse, with the scores of the input and of the output."""

    id: str
    before: float
    after: float


class _Measured(NamedTuple):
    """`values` is (system, recording). The `weights` are 0 where any of the `systems` has none."""

    systems: list[str]
    values: NDArray
    weights: NDArray


class Scoreboard:
    """The scores of several systems on a corpus.

    Each column uses only the recordings that have a value for every system, so a system gains
    nothing by failing on a hard file. A system with no value at all is left out of that column.
    A gain is how much better a system is, so it is positive for a lower error rate.
    """

    def __init__(
        self,
        scores: Iterable[Score],
        systems: Sequence[str],
        origins: Mapping[str, Origin],
        columns: Mapping[str, Column],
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
        values = {system: [scored[system][id] for id in self.ids] for system in self.systems}
        self._measured = {k: x for k in columns if (x := _measured(k, columns[k].weight, values))}
        self.columns = {key: columns[key] for key in self._measured}
        self._units = _units(self.ids, [origins[id] for id in self.ids])

    def table(self, chosen: NDArray | None = None) -> ScoreTable:
        """The means and gains over the `ids` at the `chosen` indices, or over all of them."""
        chosen = np.arange(len(self.ids)) if chosen is None else chosen
        table: ScoreTable = {system: {"files": len(chosen)} for system in self.systems}
        for name, (systems, values, weights) in self._measured.items():
            if not len(used := chosen[weights[chosen] > 0]):
                continue
            found = {name: np.average(values[:, used], axis=1, weights=weights[used])}
            if NOISY in systems:
                found[f"{name}_gain"], widths = self._gains(name, NOISY, used)
                found |= {} if widths is None else {f"{name}_gain_ci": widths}
                found[f"{name}_worse"] = np.count_nonzero(self._harms(name, used), axis=1)
            if len(used) < len(chosen):
                found[f"{name}_files"] = np.full(len(systems), len(used))
            for at, system in enumerate(systems):
                table[system] |= {key: each[at].item() for key, each in found.items()}
        return table

    def ranked(self, column: str, among: Iterable[str]) -> list[str]:
        """Those of the systems `among` that have a score, the best first."""
        systems, values, weights = self._measured[column]
        merits = self.columns[column].sign * np.nan_to_num(values) @ weights
        scored = [each for each in among if each in systems]
        return sorted(scored, key=lambda each: -merits[systems.index(each)])

    def lead(self, column: str, system: str, rivals: Iterable[str]) -> Lead | None:
        """Compare `system` with the best of the `rivals`."""
        systems, _, weights = self._measured[column]
        if system not in systems or not (ranked := self.ranked(column, rivals)):
            return None
        rival, at = ranked[0], systems.index(system)
        gains, widths = self._gains(column, rival, weights.nonzero()[0])
        return Lead(rival, float(gains[at]), None if widths is None else float(widths[at]))

    def by_recording(self, column: str, system: str) -> dict[str, float]:
        """The system's value for each recording that counts, by id."""
        systems, values, weights = self._measured[column]
        own = values[systems.index(system)] if system in systems else ()
        return {id: float(x) for id, x, its in zip(self.ids, own, weights, strict=False) if its}

    def worsened(self, column: str, system: str) -> list[Worsened] | None:
        """The recordings that `system` made worse, the most harmed first, or None if unknown."""
        systems, values, weights = self._measured[column]
        if system == NOISY or not {NOISY, system} <= {*systems}:
            return None
        used, base, own = weights.nonzero()[0], systems.index(NOISY), systems.index(system)
        harms = self._harms(column, used)[own]
        found = used[np.argsort(-harms, kind="stable")[: np.count_nonzero(harms)]]
        return [Worsened(self.ids[at], *values[[base, own], at].tolist()) for at in found]

    def resampled(self, chosen: NDArray | None = None) -> tuple[str, NDArray]:
        """What the bootstrap resamples, such as "speaker", and each (recording,) unit's number."""
        kinds = [(unit, x if chosen is None else x[chosen]) for unit, x in self._units.items()]
        return next((each for each in kinds if len(np.unique(each[1])) > 1), kinds[-1])

    def _harms(self, column: str, used: NDArray) -> NDArray:
        """(system, recording), against the input."""
        systems, values, _ = self._measured[column]
        return self.columns[column].harm(values[systems.index(NOISY), used], values[:, used])

    def _gains(self, column: str, base: str, used: NDArray) -> tuple[NDArray, NDArray | None]:
        """The (system,) gains over `base`, and the half-widths of their intervals."""
        systems, values, weights = self._measured[column]
        differences = self.columns[column].sign * (
            values[:, used] - values[systems.index(base), used]
        )
        gains = np.average(differences, axis=1, weights=weights[used]) + 0.0  # never -0
        return gains, half_widths(differences, weights[used], self.resampled(used)[1])


def _units(ids: Sequence[str], origins: Sequence[Origin]) -> dict[str, NDArray]:
    """Number the recordings by speaker, by clean recording and by recording, in that order.

    A recording that has no label of one kind keeps its number of the next smaller kind.
    """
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


def _measured(
    name: str, weight: str, scores: Mapping[str, Sequence[Mapping[str, Any]]]
) -> _Measured | None:
    if not (systems := [system for system, own in scores.items() if any(name in x for x in own)]):
        return None
    values = np.array([[each.get(name, np.nan) for each in scores[system]] for system in systems])
    weights = np.array([each.get(weight, 1) for each in scores[systems[0]]], float)
    weights[np.isnan(values).any(axis=0)] = 0
    return _Measured(systems, values, weights) if weights.any() else None
