"""Describing a store or one of its blocks, and checking all its arrays."""

import difflib
import itertools
from dataclasses import replace
from pathlib import Path

from dsense.cluster.cluster import Cluster, ClusterOptions
from dsense.errors import DsenseError, Failure, StoreError
from dsense.fs.record import OutputFolder
from dsense.inference.cache import NOISY_WAVEFORM, Layer, StoredBlock
from dsense.outcome import Outcome, counted
from dsense.report.mask_figures import PLOT_SUFFIXES, draw_masks
from dsense.store.catalogue import REPAIR, Store, damaged_files
from dsense.tasks.workers import succeeded

_TITLES = {"mask": "{}", "stacker_mask": "stacker: {}", "oracle": "target"}


def describe_store(store: Store) -> Outcome:
    description = store.description
    listed = [each for each in store.stored_blocks() if each.info.listed]
    samples = sum(each.info.n_samples for each in listed)
    facts = {
        "kind": "store",
        "format_version": description.format_version,
        "pipeline": description.pipeline_name,
        "stft": description.stft.model_dump(),
        "recordings": len({each.info.recording for each in listed}),
        "rows": len(listed),
        "unlisted_rows": description.n_rows - len(listed),
        "hours": round(samples / description.stft.sample_rate_hz / 3600, 3),
        "algorithms": description.labels.get("algorithm", []),
        "columns": list(description.columns.values()),
        "finished_cells": {x.title: sum(x in each for each in listed) for x in store.reader.places},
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
    size, fix = store.description.rows_per_shard, "Run `dsense extract` again."
    cause = f"{store.path}: this coordinate is damaged or half written. {fix}"
    failures = [Failure(name, cause) for name in store.damaged_coordinates()]
    blocks = store.stored_blocks()
    for name, each in itertools.product(store.description.pipeline.get("enhancers", ()), blocks):
        if each.info.listed and Layer("mask", name) not in each:
            failures.append(Failure(each.info.label, f"{store.path}: has no mask of {name}. {fix}"))
    shards = [blocks[start : start + size] for start in range(0, len(blocks), size)]
    with Cluster(**cluster_options) as cluster:
        cluster.require_visible(store.path)
        for _, damaged in succeeded(cluster.map_tasks("Checking the store", _check, shards)):
            failures += damaged
    found = f"{counted(len(failures), 'item')} missing or damaged" if failures else "no damage"
    message = f"{store.path} is a mask store, with {found}."
    return replace(describe_store(store), message=message, failures=sorted(failures))


def describe_block(store: Store, utterance: str, plot: Path | None, *, overwrite: bool) -> Outcome:
    """A recording that has several blocks stands for its first. Its masks are drawn in `plot`."""
    first, *others = _indices(store, utterance)
    [stored], stft = store.stored_blocks(indices=range(first, first + 1)), store.description.stft
    info, layers = stored.info, stored.checksums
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
        notes=[f"{more}, from {store.blocks[index].label}." for index in others[:1]],
        facts=facts,
    )


def _indices(store: Store, utterance: str) -> list[int]:
    found = [at for at, each in enumerate(store.blocks) if each.label == utterance]
    if found := found or [at for at, x in enumerate(store.blocks) if x.recording == utterance]:
        return found
    some = difflib.get_close_matches(utterance, [x.label for x in store.blocks[:10_000]], 3, 0)
    raise DsenseError(f"{store.path}: has no utterance {utterance!r}. It has {', '.join(some)}.")


def _check(blocks: list[StoredBlock]) -> list[Failure]:
    failures = []
    for each, layer in ((x, name) for x in blocks for name in x.checksums):
        try:
            each[layer]
        except StoreError as error:
            failures.append(Failure.of(each.info.label, error))
    return failures
