"""`train`: fit a pipeline's stacker to a store, on the workers."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from dsense.batch.cluster import Cluster, ClusterOptions, batched
from dsense.batch.extract import unlisted_notes
from dsense.batch.holdout import hold_out
from dsense.batch.partitions import Partitions, frames_per_partition
from dsense.batch.signals import Setup, Signals
from dsense.errors import DsenseError, Failure, StoreError
from dsense.model import Model, check_destination
from dsense.outcome import Outcome, counted
from dsense.pipeline import Pipeline
from dsense.scores.distortion import SilentReferenceError, sdr
from dsense.stackers.base import Arrays, Split, SumOver
from dsense.storage import digest
from dsense.store.catalogue import Store
from dsense.store.cells import StoredRow
from dsense.store.layout import CLEAN_WAVEFORM, NOISY_WAVEFORM, ORACLE, Layer


def train(
    store: str | os.PathLike[str],
    model: str | os.PathLike[str],
    *,
    pipeline: str | os.PathLike[str] | Pipeline | None = None,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Train on a store's paired rows, by default with the pipeline that extracted them.

    A model that was already trained on the same cells and settings is left as it is.
    """
    chosen = None if pipeline is None else Pipeline.load(pipeline)
    with Cluster(**where) as cluster:
        return fit_model(cluster, Store(Path(store)), Path(model), chosen)


def fit_model(cluster: Cluster, store: Store, folder: Path, pipeline: Pipeline | None) -> Outcome:
    check_destination(folder)
    if not any(row.listed and row.clean_digest for row in store.rows):
        raise StoreError(
            f"{store.path}: has no clean speech to learn from. Extract a folder that holds noisy/ "
            f"and clean/, or a manifest with a clean column; `dsense mix` makes both."
        )
    described = store.description
    pipeline = pipeline or Pipeline.from_tables(
        described.pipeline_name, described.pipeline, store.path
    )
    rows, failures = _usable_rows(store, pipeline)
    is_held, unit, held = hold_out([each.row for each in rows])
    key = _training_key(pipeline, rows, is_held)
    with suppress(DsenseError):
        if folder.exists() and (existing := Model.load(folder)).training.get("key") == key:
            message = f"{folder} is up to date."
            return Outcome(
                message=message,
                output=folder.absolute(),
                reused=len(rows),
                failures=failures,
                facts=existing.training,
            )

    data = _StoreData(cluster, Setup(pipeline, None, store.cells()), rows, is_held)
    fit = pipeline.stacker.fit(data)
    cluster.progress.end()
    seconds = sum(each.row.n_samples for each in rows) / pipeline.stft.sample_rate_hz
    held_out = {"unit": unit, "count": len(held), "rows": sum(is_held)}
    facts: dict[str, Any] = {
        "rows": len(rows),
        "hours": round(seconds / 3600, 3),
        "held_out": held_out if data.has_validated else {},
        **fit.facts,
        "key": key,
    }
    Model(pipeline, fit.arrays, facts).save(folder)
    return Outcome(
        message=f"Trained {folder} on {counted(len(rows), 'row')}.",
        output=folder.absolute(),
        done=len(rows),
        failures=failures,
        notes=[*unlisted_notes(store), *fit.notes],
        facts=facts,
    )


def _needed_layers(pipeline: Pipeline) -> list[Layer]:
    return [
        *(Layer("mask", name) for name in pipeline.enhancers),
        ORACLE,
        NOISY_WAVEFORM,
        CLEAN_WAVEFORM,
    ]


def _usable_rows(store: Store, pipeline: Pipeline) -> tuple[list[StoredRow], list[Failure]]:
    """In order of label, so that a store's history has no effect on the model."""
    if store.description.stft != pipeline.stft:
        raise StoreError(
            f"{store.path}: its STFT is not that of the pipeline {pipeline.name}. "
            f"Extract a new store with that pipeline."
        )
    rows, failures, needed = [], [], _needed_layers(pipeline)
    stored = store.stored_rows({"algorithm": pipeline.recipes()})
    for each in sorted(stored, key=lambda each: each.row.label):
        if not (each.row.listed and each.row.clean_digest):
            continue
        if missing := [layer for layer in needed if layer not in each.checksums]:
            names = ", ".join(layer.label or layer.variable for layer in missing)
            cause = (
                f"{store.path}: {names} not yet extracted with these settings, or failed. "
                f"Run `dsense extract` with this pipeline."
            )
            failures.append(Failure(each.row.label, cause))
        else:
            rows.append(replace(each, checksums={layer: each.checksums[layer] for layer in needed}))
    if not rows:
        raise StoreError(failures[0].cause)
    return rows, failures


def _training_key(pipeline: Pipeline, rows: Sequence[StoredRow], is_held: Sequence[bool]) -> str:
    cells = [list(each.checksums.values()) for each in rows]
    settings = [pipeline.name, pipeline.tables()["stacker"], list(pipeline.recipes().items())]
    return digest(settings, pipeline.stacker.version, cells, is_held)


class _StoreData:
    """A stacker's `TrainingData`, read from the store by the workers that keep it."""

    def __init__(
        self, cluster: Cluster, setup: Setup, rows: Sequence[StoredRow], is_held: Sequence[bool]
    ) -> None:
        def frames(each: StoredRow) -> int:
            return setup.pipeline.stft.count_frames(each.row.n_samples)

        limit = frames_per_partition(sum(map(frames, rows)))
        fitted, self._held = (
            batched(
                [each for each, held in zip(rows, is_held, strict=True) if held is wanted],
                frames,
                limit,
            )
            for wanted in (False, True)
        )
        parts = [(setup, batch) for batch in fitted + self._held]
        everything = Partitions.load(cluster, "Loading masks", _load_partition, parts)
        self._splits = {
            "all": everything,
            "fit": Partitions(cluster, everything.futures[: len(fitted)]),
            "held": Partitions(cluster, everything.futures[len(fitted) :]),
        }
        self._cluster, self._setup = cluster, setup
        self.has_validated = False

    @property
    def can_validate(self) -> bool:
        return bool(self._held)

    def over(self, split: Split) -> SumOver:
        return self._splits[split].sum

    def validate(self, candidate: Arrays) -> float:
        self.has_validated = True
        held = Partitions(self._cluster, [self._cluster.share(batch) for batch in self._held])
        total, count = held.sum(_total_sdr, self._setup, candidate)
        return total / count if count else -math.inf

    def step(self, title: str) -> Callable[[float], None]:
        self._cluster.progress.start(title)
        return self._cluster.progress.update


def _load_partition(setup: Setup, rows: list[StoredRow]) -> object:
    return setup.pipeline.stacker.partition(Signals(setup, None, each) for each in rows)


def _total_sdr(rows: list[StoredRow], setup: Setup, candidate: Arrays) -> tuple[float, int]:
    scores = []
    for each in rows:
        signals = Signals(setup, None, each)
        output = signals.masked(setup.pipeline.stacker.predict(candidate, signals))
        with suppress(SilentReferenceError):
            scores.append(sdr(signals[CLEAN_WAVEFORM], output[None])[0])
    return math.fsum(scores), len(scores)
