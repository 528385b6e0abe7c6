"""Measuring each model's mask on the test set, by noise type and input SNR, as Weiss & Ellis do."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.corpus.base import Corpus
from dsense.dsp.levels import rms
from dsense.dsp.masks import PowerRatio, amplitude_gain, speech_exceeds_noise
from dsense.dsp.stft import Stft
from dsense.errors import DsenseError
from dsense.inference.cache import StoredBlock
from dsense.inference.signals import Signals
from dsense.metrics.mask_errors import MaskErrors, magnitude_snr
from dsense.model import Model
from dsense.outcome import ORACLE, STACKER
from dsense.pipeline import Figures, Pipeline
from dsense.tasks.workers import Workers, succeeded

SEEN, UNSEEN, UNKNOWN = "seen", "unseen", "unknown"
_TRAINING_FACTS = ("frames", "kernel", "vectors_per_frequency", "seconds_per_frequency")


class Condition(NamedTuple):
    """`novelty` says whether training had noise of this type."""

    noise_type: str
    novelty: str
    snr_db: int


@dataclass(frozen=True)
class Example:
    """One block's (frame, frequency) `masks` and magnitude `spectra`, by title."""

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
        """The conditions whose fields have the `wanted` values."""
        return [x for x in sorted(self.errors) if wanted.items() <= x._asdict().items()]

    @property
    def main_conditions(self) -> list[Condition]:
        """The conditions with a noise type seen in training, as in the paper; or else all."""
        return self.conditions(novelty=SEEN) or self.conditions()

    def total(self, system: str, conditions: list[Condition]) -> MaskErrors:
        return reduce(operator.add, (self.errors[each][system] for each in conditions))

    def by_snr(self, system: str, conditions: list[Condition], measure: str) -> dict[int, float]:
        """One measure at each input SNR in dB. Empty if the system has no such measure."""
        found = {
            snr_db: self.total(system, [x for x in conditions if x.snr_db == snr_db]).measures()
            for snr_db in sorted({each.snr_db for each in conditions})
        }
        return {snr_db: each[measure] for snr_db, each in found.items() if measure in each}

    def gains_by_snr(self, system: str, conditions: list[Condition], name: str) -> dict[int, float]:
        """The magnitude SNR `name` minus that of the input, in dB."""
        after, before = (self.by_snr(system, conditions, each) for each in (name, "noisy_db"))
        return {snr_db: value - before[snr_db] for snr_db, value in after.items()}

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
        """One table row of measures for each system and condition."""
        return [
            {
                "system": system,
                **each._asdict(),
                "rows": self.errors[each][system].n_blocks,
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


_HIGHEST_SNR_DB = 50
_MOST_SNRS, _COARSE_STEP_DB = 12, 5
_EXAMPLE_SECONDS = 4

Models = Mapping[str, Model]


def check_example(pipeline: Pipeline, testing: Corpus) -> None:
    """Refuse a pipeline whose [figures] names an example that the test set lacks."""
    wanted = pipeline.figures and pipeline.figures.example
    if wanted and all(each.id != wanted for each in testing.recordings):
        raise DsenseError(
            f"{testing.source}: has no recording {wanted!r}, which [figures] names as its example. "
            f"Give an id from the test set, or remove the example."
        )


def study_masks(
    workers: Workers,
    figures: Figures,
    models: Models,
    trained: Sequence[StoredBlock],
    tested: Sequence[StoredBlock],
) -> Study | None:
    """Measure the `models` on the `tested` blocks. None if no block has both speech and noise."""
    seen = set(map(_noise_type, trained))
    errors: dict[Condition, dict[str, MaskErrors]] = {}
    examples = []
    results = workers.map_items("Measuring masks", _measure, tested, models)
    for block, result in succeeded(results):
        if result:
            snr_db, measured = result
            kind = _noise_type(block)
            novelty = UNKNOWN if not (kind and any(seen)) else SEEN if kind in seen else UNSEEN
            _add(errors, Condition(kind, novelty, snr_db), measured)
            is_other = block.info.recording != figures.example
            examples.append(((is_other, novelty, abs(snr_db), block.info.label), block))
    if not errors:
        return None
    if len({each.snr_db for each in errors}) > _MOST_SNRS:
        fine, errors = errors, {}
        for each, measured in fine.items():
            coarse = round(each.snr_db / _COARSE_STEP_DB) * _COARSE_STEP_DB
            _add(errors, each._replace(snr_db=coarse), measured)
    _, shown = min(examples, key=lambda each: each[0])
    drawn = {name: models[name] for name in (STACKER, figures.rival) if name}
    [(_, example)] = succeeded(workers.map_tasks("Drawing an example", _example, [shown], drawn))
    training = {name: model.training for name, model in models.items()}
    stft = models[STACKER].pipeline.stft
    return Study(stft, errors, training, figures.classifier, figures.rival, example)


def _noise_type(stored: StoredBlock) -> str:
    return stored.info.columns.get("noise_type", "").lower()


def _add(
    totals: dict[Condition, dict[str, MaskErrors]], key: Condition, new: Mapping[str, MaskErrors]
) -> None:
    old = totals.get(key)
    totals[key] = {name: old[name] + each if old else each for name, each in new.items()}


class _Masks:
    """By system, `soft` is the (frame, frequency) reliability, and `hard` the decision."""

    def __init__(self, stored: StoredBlock, models: Models) -> None:
        signals = Signals(models[STACKER], stored=stored)
        self.noisy, self.clean = signals.noisy, signals.stft.analyse(signals.clean_waveform)
        clean = signals.clean_waveform
        self.snr_db = 20 * np.log10(rms(clean) / rms(signals.noisy_waveform - clean))
        truth = speech_exceeds_noise(self.clean, self.noisy).astype(np.float32)
        self._masks, self._models = {ORACLE: PowerRatio(truth)}, {ORACLE: models[STACKER], **models}
        self.soft = {ORACLE: truth}
        for name, model in models.items():
            prediction = Signals(model, stored=stored).prediction
            self._masks[name], self.soft[name] = prediction.mask, prediction.reliability
        self.hard = {name: each > 0.5 for name, each in self.soft.items()}

    def estimates(self, system: str) -> dict[str, NDArray]:
        """(frame, frequency) spectra, by synthesis and kind of mask."""
        model, soft, hard = self._models[system], self.soft[system], self.hard[system]
        gains = {"refiltering_hard": hard, "refiltering_soft": amplitude_gain(self._masks[system])}
        if model.speech and (synthesis := model.pipeline.reconstruction):
            given = model.speech, model.pipeline.stft.hop_seconds
            gains["gmm_hard"] = synthesis.gain(self.noisy, hard.astype(np.float32), *given)
            is_hard = np.array_equal(hard, soft)
            gains["gmm_soft"] = (
                gains["gmm_hard"] if is_hard else synthesis.gain(self.noisy, soft, *given)
            )
        return {name: self.noisy * gain for name, gain in gains.items()}


def _measure(stored: StoredBlock, models: Models) -> tuple[int, dict[str, MaskErrors]] | None:
    """The block's SNR in dB, and each system's errors; None if it lacks speech or noise."""
    block = _Masks(stored, models)
    if abs(block.snr_db) > _HIGHEST_SNR_DB or not block.clean.any():
        return None
    errors = {}
    for system in block.hard:
        estimates = {"noisy": block.noisy, **block.estimates(system)}
        snrs = {f"{name}_db": magnitude_snr(block.clean, each) for name, each in estimates.items()}
        errors[system] = MaskErrors.of(
            block.clean, block.noisy, block.hard[system], block.hard[STACKER], snrs
        )
    return round(block.snr_db), errors


def _example(stored: StoredBlock, models: Models) -> Example:
    block = _Masks(stored, models)
    shown = slice(round(_EXAMPLE_SECONDS / models[STACKER].pipeline.stft.hop_seconds))
    estimates = {"noisy": block.noisy}
    for system in models:
        for name, spectrum in block.estimates(system).items():
            if name.endswith("_soft"):
                estimates[f"{system}, {name.removesuffix('_soft')}"] = spectrum
    titled = {f"{name}: {magnitude_snr(block.clean, x):.1f} dB": x for name, x in estimates.items()}
    spectra = {title: np.abs(x[shown]) for title, x in {"clean": block.clean, **titled}.items()}
    return Example(
        stored.info.label, {name: each[shown] for name, each in block.soft.items()}, spectra
    )
