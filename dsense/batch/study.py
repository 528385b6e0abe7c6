"""A `run`'s figures: measuring every model's mask on the test set, as Weiss & Ellis do."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dsense.audio.corpus import Corpus
from dsense.audio.mixing import rms
from dsense.batch.cluster import Cluster
from dsense.batch.extract import Extraction
from dsense.batch.signals import Setup, Signals
from dsense.errors import DsenseError
from dsense.masks import amplitude_gain, speech_exceeds_noise
from dsense.model import Model
from dsense.pipeline import Figures, Pipeline
from dsense.scores.mask_errors import MaskErrors, magnitude_snr
from dsense.scores.study import Condition, Example, Study
from dsense.scores.summary import ORACLE, STACKER
from dsense.store.cells import StoredRow
from dsense.synthesis import Reconstruction

_HIGHEST_SNR_DB = 40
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
    cluster: Cluster, figures: Figures, models: Models, trained: Extraction, tested: Extraction
) -> Study | None:
    """None if no row has any speech."""
    seen = {_noise_type(rows[0][1]) for rows in trained.rows.values()}
    rows = [stored for each in tested.rows.values() for _, stored in each]
    errors: dict[Condition, dict[str, MaskErrors]] = {}
    ranks = []
    for row, result in cluster.map_items("Measuring masks", _measure, rows, tested.setup, models):
        if isinstance(result, Exception):
            raise result
        if result:
            snr_db, measured = result
            is_seen = _noise_type(row) in seen
            _add(errors, Condition(_noise_type(row), is_seen, snr_db), measured)
            is_other = row.row.recording != figures.example
            ranks.append(((is_other, not is_seen, abs(snr_db), row.row.label), row))
    if not errors:
        return None
    if len({each.snr_db for each in errors}) > _MOST_SNRS:
        fine, errors = errors, {}
        for each, measured in fine.items():
            coarse = round(each.snr_db / _COARSE_STEP_DB) * _COARSE_STEP_DB
            _add(errors, each._replace(snr_db=coarse), measured)
    _, shown = min(ranks, key=lambda each: each[0])
    drawn = {name: models[name] for name in (STACKER, figures.rival) if name}
    [(_, example)] = cluster.map_tasks("Drawing an example", _example, [shown], tested.setup, drawn)
    if isinstance(example, Exception):
        raise example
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
    """`gains` has each system's (frame, frequency) mask, as an amplitude gain."""

    def __init__(self, stored: StoredRow, setup: Setup, models: Models) -> None:
        signals = Signals(setup, None, stored)
        self.noisy, self.clean = signals.noisy, signals.stft.analyse(signals.clean_waveform)
        clean = signals.clean_waveform
        self.snr_db = 20 * np.log10(rms(clean) / rms(signals.noisy_waveform - clean))
        self.gains = {ORACLE: speech_exceeds_noise(self.clean, self.noisy).astype(np.float32)}
        self._models = {ORACLE: models[STACKER], **models}
        for name, model in models.items():
            own = Signals(replace(setup, pipeline=model.pipeline, model=model), None, stored)
            self.gains[name] = amplitude_gain(own.mask_by(model.pipeline.stacker, model.arrays))

    def estimates(self, system: str) -> dict[str, NDArray]:
        """(frame, frequency) spectra, by synthesis and kind of mask."""
        soft, model = self.gains[system], self._models[system]
        hard, synthesis = (soft >= 0.5).astype(np.float32), model.pipeline.synthesis
        kinds, estimates = {"hard": hard, "soft": soft}, {}
        for kind, gain in kinds.items():
            estimates[f"refiltering_{kind}"] = self.noisy * gain
        if model.speech and isinstance(synthesis, Reconstruction):
            estimates["gmm_hard"] = self.noisy * synthesis.gain(self.noisy, hard, model.speech)
            estimates["gmm_soft"] = (
                estimates["gmm_hard"]
                if np.array_equal(hard, soft)
                else self.noisy * synthesis.gain(self.noisy, soft, model.speech)
            )
        return estimates


def _measure(
    stored: StoredRow, setup: Setup, models: Models
) -> tuple[int, dict[str, MaskErrors]] | None:
    """The row's SNR in dB, and each system's errors; None if it has no speech."""
    row = _Row(stored, setup, models)
    if not row.clean.any():
        return None
    errors = {}
    for system, gain in row.gains.items():
        estimates = {"noisy": row.noisy, **row.estimates(system)}
        snrs = {f"{name}_db": magnitude_snr(row.clean, each) for name, each in estimates.items()}
        masks = gain >= 0.5, row.gains[STACKER] >= 0.5
        errors[system] = MaskErrors.of(row.clean, row.noisy, *masks, snrs)
    return round(min(row.snr_db, _HIGHEST_SNR_DB)), errors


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
    return Example(stored.row.label, {name: x[shown] for name, x in row.gains.items()}, spectra)
