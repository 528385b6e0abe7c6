"""The masks' errors over a test set, by system, noise and input SNR."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from numpy.typing import NDArray

from dsense.dsp.stft import Stft
from dsense.metrics.mask_errors import MaskErrors
from dsense.outcome import ORACLE, STACKER

SEEN, UNSEEN, UNKNOWN = "seen", "unseen", "unknown"
_TRAINING_FACTS = ("frames", "kernel", "vectors_per_frequency", "seconds_per_frequency")


class Condition(NamedTuple):
    """`novelty` says whether training had noise of this type."""

    noise_type: str
    novelty: str
    snr_db: int


@dataclass(frozen=True)
class Example:
    """One row's (frame, frequency) `masks` and magnitude `spectra`, by title."""

    id: str
    masks: Mapping[str, NDArray]
    spectra: Mapping[str, NDArray]


@dataclass(frozen=True)
class Study:
    """`errors` is by condition and system; `training` has each system's facts. `classifier` and
    `rival` name the systems to draw beside the stacker, or are empty."""

    stft: Stft
    errors: Mapping[Condition, Mapping[str, MaskErrors]]
    training: Mapping[str, Mapping[str, Any]]
    classifier: str
    rival: str
    example: Example

    @property
    def systems(self) -> list[str]:
        return [ORACLE, *self.training]

    def conditions(self, **wanted: object) -> list[Condition]:
        return [x for x in sorted(self.errors) if wanted.items() <= x._asdict().items()]

    @property
    def main_conditions(self) -> list[Condition]:
        """The noises met in training, as in the paper; all of them if there are none such."""
        return self.conditions(novelty=SEEN) or self.conditions()

    def total(self, system: str, conditions: list[Condition]) -> MaskErrors:
        return reduce(operator.add, (self.errors[each][system] for each in conditions))

    def by_snr(self, system: str, conditions: list[Condition]) -> dict[int, dict[str, float]]:
        return {
            snr_db: self.total(system, [x for x in conditions if x.snr_db == snr_db]).measures()
            for snr_db in sorted({each.snr_db for each in conditions})
        }

    def summary(self) -> dict[str, Any]:
        """JSON values: by system, how it was trained, and its measures on seen and unseen noise."""
        summary: dict[str, Any] = {}
        for system in self.systems:
            facts = self.training.get(system, {})
            summary[system] = {name: facts[name] for name in _TRAINING_FACTS if name in facts}
            for novelty in SEEN, UNSEEN, UNKNOWN:
                if conditions := self.conditions(novelty=novelty):
                    summary[system][novelty] = _rounded(self.total(system, conditions).measures())
        return summary

    def by_condition(self) -> list[dict[str, object]]:
        return [
            {
                "system": system,
                "noise_type": each.noise_type,
                "novelty": each.novelty,
                "snr_db": each.snr_db,
                "rows": self.errors[each][system].n_rows,
                **_rounded(self.errors[each][system].measures()),
            }
            for system in self.systems
            for each in self.conditions()
        ]

    def by_frequency(self) -> list[dict[str, object]]:
        """Accuracy in the `main_conditions`. No variant can have a space in its name."""
        totals = {name: self.total(name, self.main_conditions) for name in self.training}
        columns = {
            "frequency (Hz)": self.stft.frequencies_hz,
            "all speech": totals[STACKER].speech_by_frequency(),
            **{name: each.accuracy_by_frequency() for name, each in totals.items()},
        }
        rows = zip(*columns.values(), strict=True)
        return [{**_rounded(dict(zip(columns, row, strict=True)))} for row in rows]


def _rounded(values: Mapping[str, float]) -> dict[str, float]:
    return {name: round(float(value), 4) for name, value in values.items()}
