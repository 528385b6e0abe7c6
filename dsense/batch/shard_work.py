"""Bringing a store's shards up to date on the workers, or checking them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dsense.batch.cluster import Cluster
from dsense.batch.signals import Setup, Signals
from dsense.batch.tasks import WorkerDiedError, succeeded
from dsense.enhancers.alignment import Misalignment
from dsense.enhancers.runner import Source
from dsense.errors import Failure, StoreError
from dsense.store.catalogue import Store
from dsense.store.cells import Cells, Shard, StoredRow
from dsense.store.costs import KEPT_TIMINGS, record_costs
from dsense.store.layout import Layer, Recipes, Record
from dsense.store.shard_stamps import ShardStamps


@dataclass
class ShardWork:
    """What came of it: the recordings `worked_on`, and what was `undone` in each member."""

    worked_on: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    undone: dict[tuple[int, str], Misalignment] = field(default_factory=dict)
    timings: list[tuple[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class _Task:
    rows: list[StoredRow]
    sources: list[Source | None]


def update_shards(
    cluster: Cluster,
    store: Store,
    setup: Setup,
    layers: Sequence[Layer],
    sources: Mapping[str, Source],
    *,
    verify: bool,
) -> ShardWork:
    """Only those that lack a cell, have a stale one or have been touched; to `verify`, all."""
    size, total, stamps = store.description.rows_per_shard, ShardWork(), ShardStamps(store.cells())
    stamps.sweep()

    def task_for(shard: int, only: int | None = None) -> _Task:
        rows = store.stored_rows(indices=range(shard * size, (shard + 1) * size))
        given = (sources.get(x.row.label) if only in (None, x.index) else None for x in rows)
        return _Task(rows, list(given))

    def carry_out(title: str, shards: Mapping[int, int | None]) -> list[_Task]:
        """Returns the tasks under which workers died."""
        fatal, shared = [], (setup, layers, store.description.recipes, claim)
        tasks = (task_for(*each) for each in shards.items())
        for task, result in cluster.map_tasks(title, _update, tasks, *shared, count=len(shards)):
            given = [each for each in task.sources if each]
            if isinstance(result, WorkerDiedError) and len(given) > 1:
                fatal.append(task)
            elif isinstance(result, Exception):
                total.failures += [Failure.of(each.id, result) for each in given]
            else:
                records, files, work = result
                store.record(records, work.undone)
                stamps.note(files)
                total.worked_on |= work.worked_on
                total.failures += work.failures
                total.undone |= work.undone
                total.timings = [*total.timings, *work.timings][-KEPT_TIMINGS * len(layers) :]
        return fatal

    unfinished = {index // size for index in store.unfinished(layers, sources)}
    everything = range(-(-len(store.rows) // size))
    due = [x for x in everything if verify or x in unfinished or not stamps.is_unchanged(x)]
    stamps.forget(due)
    claim = store.cells().claim() if due else ""
    try:
        fatal = carry_out("Extracting masks", dict.fromkeys(due))
        # Row by row, so that the one to blame fails alone. A shard has one writer at a time.
        for place in range(size if fatal else 0):
            rows = (x.rows[place].index for x in fatal if any(x.sources[place : place + 1]))
            carry_out("Extracting row by row", {index // size: index for index in rows})
    finally:
        store.save_records()  # first, since a stamp vouches for the ledger
        stamps.save()
    record_costs(store.path, total.timings)
    return total


def damaged_cells(cluster: Cluster, store: Store) -> list[Failure]:
    """With the coordinates that are wrong, and the masks that a listed row lacks."""
    size, fix = store.description.rows_per_shard, "Run `dsense extract` again."
    cause = f"{store.path}: this coordinate is damaged or half written. {fix}"
    failures = [Failure(name, cause) for name in store.damaged_coordinates()]
    shards = [list(x) for _, x in itertools.groupby(store.stored_rows(), lambda x: x.index // size)]
    for name in store.description.pipeline.get("enhancers", ()):
        listed = (each for shard in shards for each in shard if each.row.listed)
        lacking = (each for each in listed if Layer("mask", name) not in each.checksums)
        failures += [
            Failure(x.row.label, f"{store.path}: has no mask of {name}. {fix}") for x in lacking
        ]
    for _, result in succeeded(cluster.map_tasks("Checking cells", _check, shards, store.cells())):
        failures += result
    return sorted(failures)


def _check(rows: list[StoredRow], cells: Cells) -> list[Failure]:
    failures = []
    for each in rows:
        for layer in each.checksums:
            try:
                cells.read(each, layer)
            except StoreError as error:
                failures.append(Failure.of(each.row.label, error))
    return failures


def _update(
    task: _Task, setup: Setup, layers: Sequence[Layer], recipes: Recipes, claim: str
) -> tuple[dict[tuple[int, Layer], Record], dict[str, str], ShardWork]:
    assert setup.cells
    shard, work = Shard(setup.cells, task.rows, recipes, claim), ShardWork()
    for stored, source in zip(shard.rows, task.sources, strict=True):
        if source is None:
            continue
        signals = Signals(setup, source, stored)
        for layer in (layer for layer in layers if layer not in stored.checksums):
            work.worked_on.add(source.id)
            try:
                cell = signals[layer]
            except Exception as error:
                work.failures.append(Failure.of(source.id, error))
            else:
                # A stacker's mask from only some of its members must not pass as finished.
                if layer.variable != "stacker_mask" or signals.present.all():
                    shard.put(stored, layer, cell)
        work.undone |= {(stored.index, name): each for name, each in signals.undone.items()}
        work.timings += signals.timings.items()
    shard.flush()
    return shard.records, shard.stamps(), work
