"""A `run`'s figures: measuring every model's mask on the test set, as Weiss & Ellis do."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dsense.audio.mixing import rms
from dsense.batch.cluster import Cluster
from dsense.batch.extract import Extraction
from dsense.batch.signals import Setup, Signals
from dsense.batch.tasks import succeeded
from dsense.batch.training_rows import TrainingRows
from dsense.errors import DsenseError
from dsense.manifests.corpus import Corpus
from dsense.masks import PowerRatio, amplitude_gain, speech_exceeds_noise
from dsense.model import Model
from dsense.pipeline import Figures, Pipeline
from dsense.scores.mask_errors import MaskErrors, magnitude_snr
from dsense.scores.study import SEEN, UNKNOWN, UNSEEN, Condition, Example, Study
from dsense.store.cells import StoredRow
from dsense.systems import ORACLE, STACKER

_HIGHEST_SNR_DB = 50
_MOST_SNRS, _COARSE_STEP_DB = 12, 5
_EXAMPLE_SECONDS = 4

Models = Mapping[str, Model]


def check_example(pipeline: Pipeline, testing: Corpus) -> None:
    wanted = pipeline.figures and pipeline.figures.example
    if wanted and all(each.id != wanted for each in testing.recordings):
        raise DsenseError(
            f"{testing.source}: has no recording {wanted!r}, the example in [figures]. "
            f"Give one of its ids, or leave the example out."
        )


def study_masks(
    cluster: Cluster, figures: Figures, models: Models, trained: TrainingRows, tested: Extraction
) -> Study | None:
    """None if no row has both speech and noise."""
    met = set(map(_noise_type, trained.not_held))
    rows = [stored for each in tested.rows.values() for _, stored in each]
    errors: dict[Condition, dict[str, MaskErrors]] = {}
    ranks = []
    results = cluster.map_items("Measuring masks", _measure, rows, tested.setup, models)
    for row, result in succeeded(results):
        if result:
            snr_db, measured = result
            kind = _noise_type(row)
            novelty = UNKNOWN if not (kind and any(met)) else SEEN if kind in met else UNSEEN
            _add(errors, Condition(kind, novelty, snr_db), measured)
            is_other = row.row.recording != figures.example
            ranks.append(((is_other, novelty, abs(snr_db), row.row.label), row))
    if not errors:
        return None
    if len({each.snr_db for each in errors}) > _MOST_SNRS:
        fine, errors = errors, {}
        for each, measured in fine.items():
            coarse = round(each.snr_db / _COARSE_STEP_DB) * _COARSE_STEP_DB
            _add(errors, each._replace(snr_db=coarse), measured)
    _, shown = min(ranks, key=lambda each: each[0])
    drawn = {name: models[name] for name in (STACKER, figures.rival) if name}
    examples = cluster.map_tasks("Drawing an example", _example, [shown], tested.setup, drawn)
    [(_, example)] = succeeded(examples)
    training = {name: model.training for name, model in models.items()}
    stft = tested.setup.pipeline.stft
    return Study(stft, errors, training, figures.classifier, figures.rival, example)


def _noise_type(stored: StoredRow) -> str:
    return stored.row.columns.get("noise_type", "").lower()


def _add(
    totals: dict[Condition, dict[str, MaskErrors]], key: Condition, new: Mapping[str, MaskErrors]
) -> None:
    old = totals.get(key)
    totals[key] = {name: old[name] + each if old else each for name, each in new.items()}


class _Row:
    """By system, `soft` is each cell's (frame, frequency) reliability, and `hard` the decision."""

    def __init__(self, stored: StoredRow, setup: Setup, models: Models) -> None:
        signals = Signals(setup, None, stored)
        self.noisy, self.clean = signals.noisy, signals.stft.analyse(signals.clean_waveform)
        clean = signals.clean_waveform
        self.snr_db = 20 * np.log10(rms(clean) / rms(signals.noisy_waveform - clean))
        truth = speech_exceeds_noise(self.clean, self.noisy).astype(np.float32)
        self._masks, self._models = {ORACLE: PowerRatio(truth)}, {ORACLE: models[STACKER], **models}
        for name, model in models.items():
            own = Signals(replace(setup, pipeline=model.pipeline, model=model), None, stored)
            self._masks[name] = own.mask_by(model.pipeline.stacker, model.arrays)
        self.soft = {
            name: self._models[name].pipeline.stacker.reliability(mask)
            for name, mask in self._masks.items()
        }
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


def _measure(
    stored: StoredRow, setup: Setup, models: Models
) -> tuple[int, dict[str, MaskErrors]] | None:
    """The row's SNR in dB, and each system's errors; None if it lacks speech or noise."""
    row = _Row(stored, setup, models)
    if abs(row.snr_db) > _HIGHEST_SNR_DB or not row.clean.any():
        return None
    errors = {}
    for system in row.hard:
        estimates = {"noisy": row.noisy, **row.estimates(system)}
        snrs = {f"{name}_db": magnitude_snr(row.clean, each) for name, each in estimates.items()}
        errors[system] = MaskErrors.of(
            row.clean, row.noisy, row.hard[system], row.hard[STACKER], snrs
        )
    return round(row.snr_db), errors


def _example(stored: StoredRow, setup: Setup, models: Models) -> Example:
    row, shown = (
        _Row(stored, setup, models),
        slice(round(_EXAMPLE_SECONDS / setup.pipeline.stft.hop_seconds)),
    )
    estimates = {"noisy": row.noisy}
    for system in models:
        for name, spectrum in row.estimates(system).items():
            if name.endswith("_soft"):
                estimates[f"{system}, {name.removesuffix('_soft')}"] = spectrum
    titled = {f"{name}: {magnitude_snr(row.clean, x):.1f} dB": x for name, x in estimates.items()}
    spectra = {title: np.abs(x[shown]) for title, x in {"clean": row.clean, **titled}.items()}
    return Example(
        stored.row.label, {name: each[shown] for name, each in row.soft.items()}, spectra
    )
