"""Bringing a store's shards up to date on the workers."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from dsense.dsp.alignment import Correction
from dsense.errors import DsenseError, Failure
from dsense.fs.journal import Journal
from dsense.fs.paths import files_below, remove
from dsense.inference.batches import run_ahead
from dsense.inference.cache import (
    Layer,
    StoredBlock,
)
from dsense.inference.members import ChannelBlock
from dsense.inference.runner import enhance_block
from dsense.inference.signals import Signals
from dsense.jobs.enhancing import Enhancement
from dsense.jobs.rendering import Rendered, Task, write_drafts
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.store.catalogue import Store
from dsense.store.costs import KEPT_TIMINGS, record_costs
from dsense.store.layout import LedgerEntry, Recipes
from dsense.store.shards import ArrayReader, Shard
from dsense.tasks.workers import WorkerDiedError


class _ShardTask(NamedTuple):
    """`audio` is that of the blocks to work on, by label. `outputs` are due too, by recording."""

    number: int
    blocks: list[StoredBlock]
    audio: Mapping[str, ChannelBlock]
    outputs: Mapping[str, Task]


@dataclass
class ShardWork:
    """What came of some shards: the recordings `worked_on`, and what was corrected in them."""

    worked_on: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    corrections: dict[tuple[int, str], Correction] = field(default_factory=dict)
    pair_corrections: list[tuple[str, Correction]] = field(default_factory=list)
    timings: list[tuple[str, float]] = field(default_factory=list)


def update_shards(
    session: Session,
    store: Store,
    model: Model,
    layers: Sequence[Layer],
    audio: Mapping[str, ChannelBlock],
    outputs: Enhancement | None,
    verify: bool,
) -> ShardWork:
    """Only the shards that lack an array, have a stale one or were touched; to `verify`, all."""
    size, total, checked = store.description.rows_per_shard, ShardWork(), list[list[str]]()
    journal, due_outputs = Journal(store.state / "shards.jsonl"), outputs.due if outputs else {}

    def task_for(shard: int, only: str | None) -> _ShardTask:
        blocks = store.stored_blocks(indices=range(shard * size, (shard + 1) * size))
        infos = [x.info for x in blocks if x.info.label in audio and only in (None, x.info.label)]
        due = {x.recording: due_outputs[x.recording] for x in infos if x.recording in due_outputs}
        return _ShardTask(shard, blocks, {x.label: audio[x.label] for x in infos}, due)

    def carry_out(title: str, shards: Mapping[int, str | None]) -> list[_ShardTask]:
        """Returns the tasks under which workers died."""
        fatal, shared = [], (model, store.reader, layers, store.description.recipes, claim)
        tasks = itertools.starmap(task_for, shards.items())
        for task, result in session.map_tasks(title, _extract, tasks, *shared, count=len(shards)):
            if isinstance(result, WorkerDiedError) and len(task.audio) > 1:
                fatal.append(task)
            elif isinstance(result, Exception):
                ids = (x.info.recording for x in task.blocks if x.info.label in task.audio)
                total.failures += [Failure.of(id, result) for id in ids]
            else:
                entries, stamps, work, rendered = result
                store.record(entries, work.corrections)
                checked.append([str(task.number), store.shard_key(task.number, stamps)])
                total.worked_on |= work.worked_on
                total.failures += work.failures
                total.corrections |= work.corrections
                total.pair_corrections += work.pair_corrections
                total.timings = [*total.timings, *work.timings][-KEPT_TIMINGS * len(layers) :]
                if outputs and rendered:
                    outputs.publish([(task.outputs[id], each) for id, each in rendered.items()])
        return fatal

    variables = store.description.variables
    stamps = {
        f"{x}/{name}": its for x in variables for name, its in files_below(store.path / x).items()
    }
    for name in (each for each in stamps if each.endswith(".partial")):  # from killed writers
        remove(store.path / name)
    unfinished = {index // size for index in store.unfinished(layers, audio)}
    due = [
        x
        for x in range(-(-len(store.blocks) // size))
        if verify or x in unfinished or journal.find(str(x), store.shard_key(x, stamps)) is None
    ]
    claim = store.reader.claim() if due else ""
    try:
        fatal = carry_out("Extracting masks", dict.fromkeys(due))
        # Block by block, so that the one to blame fails alone. A shard has one writer at a time.
        for place in range(size if fatal else 0):
            labels = {x.number: label for x in fatal for label in list(x.audio)[place:][:1]}
            carry_out("Extracting block by block", labels)
    finally:
        store.save_records()
        journal.compact()
        journal.add(checked)
    record_costs(store.path, total.timings)
    return total


def _extract(
    task: _ShardTask,
    model: Model,
    reader: ArrayReader,
    layers: Sequence[Layer],
    recipes: Recipes,
    claim: str,
) -> tuple[dict[tuple[int, Layer], LedgerEntry], dict[str, str], ShardWork, dict[str, Rendered]]:
    shard, work, rendered = Shard(reader, task.blocks, recipes, claim), ShardWork(), {}

    def fill(stored: StoredBlock) -> Signals:
        signals, id = Signals(model, task.audio[stored.info.label], stored), stored.info.recording
        for layer in (each for each in layers if each not in stored):
            work.worked_on.add(id)
            try:
                values = signals[layer]
            except Exception as error:
                work.failures.append(Failure.of(id, error))
            else:
                # A stacker's mask from only some of its members must not pass as finished.
                if layer.variable != "stacker_mask" or signals.present.all():
                    shard.put(stored, layer, values)
        members = signals.members
        work.corrections |= {(stored.index, name): x for name, x in members.corrections.items()}
        if signals.pair_correction != Correction():
            work.pair_corrections.append((id, signals.pair_correction))
        work.timings += members.timings.items()
        return signals

    wanted = [each for each in shard.blocks if each.info.label in task.audio]
    run_ahead(model.pipeline, ((task.audio[each.info.label], each) for each in wanted))
    for id, group in itertools.groupby(wanted, lambda each: each.info.recording):
        blocks, output = list(group), task.outputs.get(id)
        filled = map(fill, blocks)
        if output and len(blocks) == len(output.blocks) * output.audio.n_channels:
            # The whole recording is here, so the stacker's mask and its output take one pass.
            channels = (itertools.islice(filled, output.audio.n_channels) for _ in output.blocks)
            with suppress(DsenseError):  # it stays due, and then fails with its cause
                rendered[id] = write_drafts(
                    output, (enhance_block(x, output.add_back) for x in channels)
                )
        for _ in filled:
            pass
    shard.flush()
    return shard.entries, shard.stamps(), work, rendered
