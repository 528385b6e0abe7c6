"""The rows of a store that a pipeline can train on."""

from dataclasses import dataclass, replace
from typing import Self

from dsense.batch.holdout import HoldOut, hold_out
from dsense.errors import Failure, StoreError
from dsense.pipeline import Pipeline
from dsense.store.catalogue import Store
from dsense.store.cells import StoredRow
from dsense.store.layout import CLEAN_WAVEFORM, NOISY_WAVEFORM, ORACLE, Layer


@dataclass(frozen=True)
class TrainingRows:
    """`held` says which of the `rows` validation has. `failures` are those that cannot be used."""

    store: Store
    rows: list[StoredRow]
    held: HoldOut
    failures: list[Failure]

    @classmethod
    def of(cls, store: Store, pipeline: Pipeline) -> Self:
        rows, failures = _usable_rows(store, pipeline)
        held = hold_out([each.row for each in rows], with_noises=pipeline.stacker.holds_out_noises)
        return cls(store, rows, held, failures)

    @property
    def not_held(self) -> list[StoredRow]:
        return [x for x, is_held in zip(self.rows, self.held.is_held, strict=True) if not is_held]


def _needed_layers(pipeline: Pipeline) -> list[Layer]:
    return [
        *(Layer(kind, name) for name in pipeline.enhancers for kind in ("mask", "waveform")),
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
            names = ", ".join(dict.fromkeys(layer.label or layer.variable for layer in missing))
            cause = (
                f"{store.path}: {names} not yet extracted with these settings, or failed. "
                f"Run `dsense extract` with this pipeline, and mend what it lists."
            )
            failures.append(Failure(each.row.label, cause))
        else:
            rows.append(replace(each, checksums={layer: each.checksums[layer] for layer in needed}))
    if not rows:
        raise StoreError(failures[0].cause)
    return rows, failures
