"""Describing a store or one of its blocks, and checking all its arrays."""

import difflib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsense.cluster.cluster import Cluster, ClusterOptions
from dsense.errors import DsenseError, Failure, StoreError
from dsense.fs.content import encoded
from dsense.fs.record import OutputFolder
from dsense.fs.spill import DiskSet
from dsense.inference.cache import NOISY_WAVEFORM, Layer, StoredBlock
from dsense.outcome import Outcome, counted
from dsense.report.mask_figures import PLOT_SUFFIXES, draw_masks
from dsense.store.catalogue import REPAIR, Store, damaged_files
from dsense.tasks.workers import succeeded

_TITLES = {"mask": "{}", "stacker_mask": "stacker: {}", "oracle": "target"}


def describe_store(store: Store) -> Outcome:
    description = store.description
    recordings, n_listed, samples, finished = DiskSet(), 0, 0, Counter[Layer]()
    for page in store.pages():
        listed = [each for each in page.stored_blocks() if each.info.listed]
        recordings.update(each.info.recording for each in listed)
        n_listed += len(listed)
        samples += sum(each.info.n_samples for each in listed)
        finished.update(layer for each in listed for layer in each.checksums)
    facts = {
        "kind": "store",
        "format_version": description.format_version,
        "pipeline": description.pipeline_name,
        "stft": description.stft.model_dump(),
        "recordings": len(recordings),
        "rows": n_listed,
        "unlisted_rows": description.n_rows - n_listed,
        "hours": round(samples / description.stft.sample_rate_hz / 3600, 3),
        "algorithms": description.labels.get("algorithm", []),
        "columns": list(description.columns.values()),
        "finished_cells": {x.title: finished[x] for x in store.reader.places},
    }
    return Outcome(message=f"{store.path} is a mask store.", facts=facts)


def verify_store(path: Path, cluster_options: ClusterOptions) -> Outcome:
    """Read every array. Wrong coordinates and missing masks are failures too."""
    if files := damaged_files(path):
        return Outcome(
            message=f"{path} is a mask store, with {counted(len(files), 'damaged file')}.",
            failures=[Failure(x, f"{path / x}: missing or damaged. {REPAIR}") for x in files],
            notes=["The masks were not checked, because the store's metadata is damaged."],
            facts={"kind": "store"},
        )
    store = Store(path)
    described, fix = store.description, "Run `dsense extract` again."
    coordinates, failures = set(store.damaged_coordinates()), list[Failure]()

    def shards() -> Iterator[list[StoredBlock]]:
        for page in store.pages():
            coordinates.update(page.damaged_coordinates())
            for shard in described.shards(page.rows):
                blocks = page.stored_blocks(rows=page.rows_of(shard))
                failures.extend(
                    Failure(each.info.label, f"{store.path}: has no mask of {name}. {fix}")
                    for name in described.pipeline.get("enhancers", ())
                    for each in blocks
                    if each.info.listed and Layer("mask", name) not in each
                )
                yield blocks

    with Cluster(**cluster_options) as cluster:
        cluster.require_visible(store.path)
        count = len(described.shards(range(described.n_rows)))
        results = cluster.map_tasks("Checking the store", _check, shards(), count=count)
        for _, damaged in succeeded(results):
            failures += damaged
    cause = f"{store.path}: this coordinate is damaged or half written. {fix}"
    failures += [Failure(name, cause) for name in coordinates]
    found = f"{counted(len(failures), 'item')} missing or damaged" if failures else "no damage"
    message = f"{store.path} is a mask store, with {found}."
    return replace(describe_store(store), message=message, failures=sorted(failures))


def describe_block(store: Store, utterance: str, plot: Path | None, *, overwrite: bool) -> Outcome:
    """A recording that has several blocks stands for its first. Its masks are drawn in `plot`."""
    (rows, row), *others = _places(store, utterance)
    [stored] = store.page(rows).stored_blocks(rows=range(row, row + 1))
    info, layers, stft = stored.info, stored.checksums, store.description.stft
    masks = {title.format(x.label): x for k, title in _TITLES.items() for x in layers if k in x[:1]}
    if plot:
        if plot.suffix.lower() not in PLOT_SUFFIXES:
            raise DsenseError(f"{plot}: end its name in {' or '.join(PLOT_SUFFIXES)}.")
        if not masks:
            raise DsenseError(f"{store.path}: has no mask of {info.label}. Run `dsense extract`.")
        folder = OutputFolder(plot.parent, "inspect", overwrite=overwrite)
        folder.require_free([plot.name])
        drawn = {title: stored[layer] for title, layer in masks.items()}
        noisy = stored[NOISY_WAVEFORM] if NOISY_WAVEFORM in layers else None
        folder.write(plot.name, draw_masks(info.label, drawn, noisy, stft, plot.suffix))
    facts = {
        "kind": "row",
        "recording": info.recording,
        "channel": info.channel,
        "start_seconds": info.start_sample / stft.sample_rate_hz,
        "seconds": info.n_samples / stft.sample_rate_hz,
        "masks": list(masks),
        "columns": dict(info.columns),
    }
    more = f"{utterance} has {counted(len(others), 'more block')}"
    return Outcome(
        message=f"Drew {info.label} in {plot}." if plot else f"{info.label} is in {store.path}.",
        output=plot and plot.absolute(),
        notes=[f"{more}, from {store.field('label', range(x, x + 1))[0]}." for _, x in others[:1]],
        facts=facts,
    )


def _places(store: Store, utterance: str) -> list[tuple[range, int]]:
    """The page and row of the block with this label, or else of this recording's blocks."""
    pages, name = store.description.pages, encoded(utterance).decode()
    for field in ("label", "recording"):
        matches = ((rows, np.flatnonzero(store.field(field, rows) == name)) for rows in pages)
        if found := [(rows, rows[at]) for rows, its in matches for at in its]:
            return found
    labels = (label for rows in pages[:1] for label in store.field("label", rows[:10_000]))
    some = difflib.get_close_matches(utterance, labels, 3, 0)
    raise DsenseError(f"{store.path}: has no utterance {utterance!r}. It has {', '.join(some)}.")


def _check(blocks: list[StoredBlock]) -> list[Failure]:
    failures = []
    for each, layer in ((x, name) for x in blocks for name in x.checksums):
        try:
            each[layer]
        except StoreError as error:
            failures.append(Failure.of(each.info.label, error))
    return failures
