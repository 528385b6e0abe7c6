"""`train`: fit a pipeline's stacker to a store, on the workers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from dsense.batch.clean_speech import CleanSpeech
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.extract import unlisted_notes
from dsense.batch.signals import Setup
from dsense.batch.synthesis_speech import given_speech, stored_speech
from dsense.batch.training_data import CheckpointFile, StoreData
from dsense.batch.training_rows import TrainingRows
from dsense.errors import DsenseError, Failure, StoreError
from dsense.locks import require_held, sole_writer
from dsense.model import Model, bundled, check_destination
from dsense.outcome import Outcome, counted
from dsense.pipeline import Pipeline
from dsense.places import PathLike, as_path, is_path, remove
from dsense.scores.findings import margin
from dsense.stackers.base import Parent
from dsense.storage import digest
from dsense.store.catalogue import Store
from dsense.store.cells import StoredRow
from dsense.store.costs import read_costs


def train(
    store: PathLike,
    model: PathLike,
    *,
    pipeline: PathLike | Pipeline | None = None,
    speech: PathLike | None = None,
    allow_commands: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Train on a store's paired rows, by default with the pipeline that extracted them.

    A model that was already trained on the same cells and settings is left as it is. `speech` is
    clean speech for a synthesis that reconstructs, in place of the store's.
    """
    chosen = None if pipeline is None else Pipeline.load(pipeline)
    opened = Store(as_path(store))
    _require_pairs(opened)
    chosen = chosen or opened.description.own_pipeline(opened.path)
    check_model_folder(as_path(model), chosen)
    with Cluster(**where) as cluster, sole_writer(as_path(model), ".lock"):
        cluster.require_visible(opened.path)
        clean = given_speech(cluster, speech, [chosen], allow_commands)
        training = TrainingRows.of(opened, chosen)
        clean = clean or stored_speech(training, [chosen])
        return fit_model(cluster, training, as_path(model), chosen, clean)


def check_model_folder(folder: Path, pipeline: Pipeline) -> None:
    check_destination(folder)
    for name, member in pipeline.enhancers.items():
        paths = (path.resolve() for _, path in member if is_path(path))
        if any(folder.resolve() in (path, path.parent) for path in paths):
            raise DsenseError(
                f"{folder}: holds the member {name}, which training would replace. "
                f"Choose another folder."
            )


def fit_model(
    cluster: Cluster,
    training: TrainingRows,
    folder: Path,
    pipeline: Pipeline,
    speech: CleanSpeech | None,
    *,
    compare: bool = True,
) -> Outcome:
    """`compare` scores the stacker against its members, on the held-out rows."""
    store, rows, held, failures = training.store, training.rows, training.held, [*training.failures]
    parent = check_trainable(pipeline)
    key = _training_key(pipeline, rows, held.is_held, parent)
    if speech and (synthesis := pipeline.reconstruction):
        key = digest(key, synthesis.version, synthesis.model_dump(), speech.key)
        failures += speech.failures
    with suppress(DsenseError):
        if folder.exists() and (existing := Model.load(folder)).training.get("key") == key:
            outcome = _outcome(f"{folder} is up to date.", folder, existing, failures)
            return replace(outcome, reused=len(rows))

    mixture, facts = None, dict[str, Any]()
    if speech and (synthesis := pipeline.reconstruction):  # first, since it may be refused
        fitted_speech = speech.fit(cluster, synthesis.components, synthesis.passes, synthesis.seed)
        mixture, facts["speech_frames"] = fitted_speech.mixture, fitted_speech.n_frames
    setup, checkpoint = Setup(pipeline, None, store.cells(), mixture), CheckpointFile(folder, key)
    data = StoreData(cluster, setup, rows, held.is_held, _as_parent(parent), checkpoint)
    fit = pipeline.stacker.fit(data)
    seconds = sum(each.row.n_samples for each in rows) / pipeline.stft.sample_rate_hz
    facts |= {"rows": len(rows), "hours": round(seconds / 3600, 3), "held_out": {}}
    if compare and data.can_validate and fit.without_held_out is not None:
        data.step("Comparing on held-out speech")
        systems = data.validation.compare(fit.without_held_out)
        for name, cost in read_costs(store.path).items():
            if name in pipeline.enhancers and name in systems:
                systems[name]["seconds_per_hour"] = cost
        facts |= {"held_out": {**held.counts, "rows": sum(held.is_held)}, "systems": systems}
    cluster.progress.end()
    model = Model(pipeline, fit.arrays, {**facts, **fit.facts, "key": key}, mixture)
    require_held()
    model.save(folder)
    remove(checkpoint.path)
    fitted = data.n_fitted_rows if fit.without_held_out is fit.arrays else data.n_rows
    outcome = _outcome(f"Trained {folder} on {counted(fitted, 'row')}.", folder, model, failures)
    return replace(outcome, done=len(rows), notes=[*unlisted_notes(store), *fit.notes])


def check_trainable(pipeline: Pipeline) -> Model | None:
    """Refuse, before any work, a stacker that cannot train. Gives the model that it starts from."""
    pipeline.stacker.check()
    if not (parent := pipeline.stacker.parent):
        return None
    try:
        return Model.load(bundled(parent) if isinstance(parent, str) else parent)
    except DsenseError as error:
        raise DsenseError(f"The pipeline {pipeline.name} starts from {parent}: {error}") from None


def _require_pairs(store: Store) -> None:
    if not any(row.listed and row.clean_digest for row in store.rows):
        raise StoreError(
            f"{store.path}: has no clean speech to learn from. Extract a folder that holds noisy/ "
            f"and clean/, or a manifest with a clean column; `dsense mix` makes both."
        )


def _as_parent(model: Model | None) -> Parent | None:
    if model is None:
        return None
    its = model.pipeline
    return Parent(its.name, its.stacker, its.stft, list(its.enhancers), model.arrays)


def _outcome(message: str, folder: Path, model: Model, failures: Sequence[Failure]) -> Outcome:
    facts = dict(model.training)
    systems: Mapping[str, Mapping[str, float]] = facts.pop("systems", {})
    lead, verdict = margin(systems, list(model.pipeline.enhancers)), ""
    if lead:
        gain, best = lead["sdr_over_best_member"], lead["best_member"]
        verdict = (
            f"The stacker's SDR is {abs(gain):.2f} dB {'above' if gain >= 0 else 'below'} that of "
            f"its best member, {best}."
        )
    return Outcome(
        message=message,
        verdict=verdict,
        output=folder.absolute(),
        failures=failures,
        systems=systems,
        facts=facts | lead,
    )


def _training_key(
    pipeline: Pipeline, rows: Sequence[StoredRow], is_held: Sequence[bool], parent: Model | None
) -> str:
    cells = [list(each.checksums.values()) for each in rows]
    settings = [pipeline.name, pipeline.tables()["stacker"], list(pipeline.recipes().items())]
    return digest(settings, pipeline.stacker.version, cells, is_held, parent and parent.recipe())
