"""Bringing a store's shards up to date on the workers."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from dsense.dsp.alignment import Correction
from dsense.errors import DsenseError, Failure
from dsense.fs.journal import Journal
from dsense.fs.spill import DiskSet
from dsense.inference.batches import run_ahead
from dsense.inference.cache import Layer, StoredBlock
from dsense.inference.members import ChannelBlock
from dsense.inference.runner import enhance_block
from dsense.inference.signals import Signals
from dsense.jobs.enhancing import Enhancement
from dsense.jobs.inputs import correction_notes, rounded
from dsense.jobs.rendering import Rendered, Task, write_drafts
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.outcome import counted
from dsense.store.arrivals import Arrivals
from dsense.store.costs import KEPT_TIMINGS, record_costs
from dsense.store.layout import LedgerEntry, Recipes
from dsense.store.shards import ArrayReader, Shard, ShardStamps
from dsense.tasks.workers import WorkerDiedError

if TYPE_CHECKING:  # they import Zarr, which is slow, and which the workers seldom need
    from dsense.store.catalogue import Store
    from dsense.store.pages import Page


class _ShardTask(NamedTuple):
    """`audio` is that of the blocks to work on, by label. `outputs` are due too, by recording."""

    number: int
    blocks: list[StoredBlock]
    audio: Mapping[str, ChannelBlock]
    outputs: Mapping[str, Task]


@dataclass
class _ShardResult:
    """`worked_on`, `pair_corrections` and `rendered` go by recording, and `timings` by member."""

    entries: dict[tuple[int, Layer], LedgerEntry]
    stamps: ShardStamps = field(default_factory=list)
    worked_on: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    corrections: dict[tuple[int, str], Correction] = field(default_factory=dict)
    pair_corrections: list[tuple[str, Correction]] = field(default_factory=list)
    timings: list[tuple[str, float]] = field(default_factory=list)
    rendered: dict[str, Rendered] = field(default_factory=dict)


@dataclass
class ShardWork:
    """Computes `layers` for the `arrivals`, page by page. It notes the recordings `worked_on`."""

    session: Session
    store: "Store"
    model: Model
    layers: Sequence[Layer]
    arrivals: Arrivals
    outputs: Enhancement | None

    def __post_init__(self) -> None:
        self.worked_on, self._aligned, self._levelled = DiskSet(), DiskSet(), DiskSet()
        self.failures, self._timings = list[Failure](), list[tuple[str, float]]()
        self._corrections, self._n_emptied = Counter[tuple[str, Correction]](), 0
        self._checked = Journal(self.store.state / "shards.jsonl")

    def update_page(self, rows: range, *, verify: bool) -> str | None:
        """Work on the shards that lack an array, have a stale one or were touched; to `verify`, on
        all. Returns the page's key, unless a shard is left unchecked or has lost an array."""
        store, labels = self.store, self.arrivals.labels(rows)
        page, stamps, size = store.page(rows), store.shard_stamps(rows), store.reader.rows_per_shard
        unfinished = {row // size for row in page.unfinished(self.layers, labels)}
        due = [
            shard
            for shard, its in stamps.items()
            if verify
            or shard in unfinished
            or self._checked.find(str(shard), page.shard_key(shard, its)) is None
        ]
        checked, n_emptied = dict[int, ShardStamps](), self._n_emptied
        try:
            for task, result in self._results(page, due, labels) if due else ():
                page.record(result.entries, result.corrections)
                checked[task.number] = result.stamps
                self._take(task, result)
        finally:
            page.save()
            if lines := [[str(shard), page.shard_key(shard, x)] for shard, x in checked.items()]:
                self._checked.compact()
                self._checked.add(lines)
        record_costs(store.path, self._timings)
        self._timings = []
        is_sound = len(checked) == len(due) and n_emptied == self._n_emptied
        return store.page_key(rows, stamps | checked) if is_sound else None

    def notes(self) -> Iterator[str]:
        yield from correction_notes(self._corrections.elements())
        if ids := self._aligned:
            yield f"Aligned {counted(len(ids), 'pair')} with a small delay, such as {min(ids)}."
        if ids := self._levelled:
            pairs = counted(len(ids), "pair")
            yield f"Matched the level or polarity of {pairs}, such as {min(ids)}."
        if self._n_emptied:
            yield (
                f"Found damage in {counted(self._n_emptied, 'other block')} of the store. Run "
                f"`dsense extract` again to repair those that are in its INPUT."
            )

    @cached_property
    def _claim(self) -> str:
        return self.store.reader.claim()

    def _results(
        self, page: "Page", shards: Sequence[int], labels: Mapping[int, str]
    ) -> Iterator[tuple[_ShardTask, _ShardResult]]:
        """Of the tasks that end well. `labels` has the blocks to work on, by row."""
        pages, fatal = self.store.description.pages, dict[int, list[int]]()
        which = f" ({pages.index(page.rows) + 1} of {len(pages)})" if len(pages) > 1 else ""
        tasks = (self._task(page, shard, labels) for shard in shards)
        yield from self._run(f"Extracting masks{which}", tasks, len(shards), fatal)
        # Block by block, so that the one to blame fails alone. A shard has only one writer.
        for place in range(max(map(len, fatal.values()), default=0)):
            rows = {shard: its[place] for shard, its in fatal.items() if place < len(its)}
            alone = (self._task(page, shard, {row: labels[row]}) for shard, row in rows.items())
            yield from self._run("Extracting block by block", alone, len(rows), {})

    def _task(self, page: "Page", shard: int, labels: Mapping[int, str]) -> _ShardTask:
        blocks, due = (
            page.stored_blocks(rows=page.rows_of(shard)),
            self.outputs and self.outputs.due,
        )
        infos = [each.info for each in blocks if each.index in labels]
        audio = {each.label: self.arrivals.audio(each.label) for each in infos}
        outputs = {x.recording: due[x.recording] for x in infos if due and x.recording in due}
        return _ShardTask(shard, blocks, audio, outputs)

    def _run(
        self, title: str, tasks: Iterable[_ShardTask], count: int, fatal: dict[int, list[int]]
    ) -> Iterator[tuple[_ShardTask, _ShardResult]]:
        """Adds to `fatal`, by shard, the rows of each task of several under which workers died."""
        described = self.store.description

        def seconds(task: _ShardTask) -> float:
            return sum(each.info.n_samples for each in task.blocks) / described.stft.sample_rate_hz

        shared = self.model, self.store.reader, self.layers, described.recipes, self._claim
        run = self.session.map_batches(
            title, _extract, tasks, *shared, count=count, seconds=seconds
        )
        for task, result in itertools.chain.from_iterable(run):
            wanted = [each for each in task.blocks if each.info.label in task.audio]
            if isinstance(result, WorkerDiedError) and len(wanted) > 1:
                fatal[task.number] = [each.index for each in wanted]
            elif isinstance(result, Exception):
                self.failures += [Failure.of(each.info.recording, result) for each in wanted]
            else:
                yield task, result

    def _take(self, task: _ShardTask, result: _ShardResult) -> None:
        self._n_emptied += _count_emptied_others(task, result)
        self.worked_on.update(result.worked_on)
        self.failures += result.failures
        self._aligned.update(id for id, each in result.pair_corrections if each.delay_seconds)
        self._levelled.update(id for id, each in result.pair_corrections if each.gain != 1)
        self._corrections.update(rounded((name, x) for (_, name), x in result.corrections.items()))
        self._timings = [*self._timings, *result.timings][-KEPT_TIMINGS * len(self.layers) :]
        if self.outputs and result.rendered:
            self.outputs.publish([(task.outputs[id], x) for id, x in result.rendered.items()])


def _count_emptied_others(task: _ShardTask, result: _ShardResult) -> int:
    """The blocks in which damage came to light, and whose audio the task did not have."""
    others = (each for each in task.blocks if each.info.label not in task.audio)
    return sum(any((x.index, layer) in result.entries for layer in x.checksums) for x in others)


def _extract(
    task: _ShardTask,
    model: Model,
    reader: ArrayReader,
    layers: Sequence[Layer],
    recipes: Recipes,
    claim: str,
) -> _ShardResult:
    shard = Shard(reader, task.blocks, recipes, claim)
    result = _ShardResult(shard.entries)

    def fill(stored: StoredBlock) -> Signals:
        signals, id = Signals(model, task.audio[stored.info.label], stored), stored.info.recording
        for layer in (each for each in layers if each not in stored):
            result.worked_on.add(id)
            try:
                values = signals[layer]
            except Exception as error:
                result.failures.append(Failure.of(id, error))
            else:
                # A stacker's mask from only some of its members must not pass as finished.
                if layer.variable != "stacker_mask" or signals.present.all():
                    shard.put(stored, layer, values)
        members = signals.members
        result.corrections |= {(stored.index, name): x for name, x in members.corrections.items()}
        if signals.pair_correction != Correction():
            result.pair_corrections.append((id, signals.pair_correction))
        result.timings += members.timings.items()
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
                result.rendered[id] = write_drafts(
                    output, (enhance_block(x, output.add_back) for x in channels)
                )
        for _ in filled:
            pass
    shard.flush()
    result.stamps = shard.stamps()
    return result
