"""A worker's part of `enhance` into shards: one batch, record by record, into one draft shard."""

import functools
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from dsense.audio.files import AudioFile, probe
from dsense.audio.locations import Location, durations_differ
from dsense.audio.writing import write
from dsense.corpus import parts
from dsense.corpus.base import Recording
from dsense.corpus.cells import relabelled
from dsense.corpus.conditions import Condition
from dsense.corpus.selection import meets
from dsense.corpus.sharded import recording_of
from dsense.corpus.shards.base import Record
from dsense.corpus.shards.finding import named_records
from dsense.corpus.shards.writing import MAIN_SOUND, NewAudio, ShardWriter, portable
from dsense.enhancers.folder import MemberFile
from dsense.errors import AudioError, Failure, attempt, is_system_error
from dsense.fs.content import write_text
from dsense.fs.drafts import Draft, Plan, drafted_together
from dsense.fs.packed import PackedFile
from dsense.fs.paths import remove
from dsense.inference.add_back import AddBack
from dsense.inference.batches import batching_members, run_ahead
from dsense.inference.members import channel_blocks
from dsense.inference.runner import Warnings
from dsense.jobs.export import Export, Output, source_times
from dsense.jobs.pack_groups import Batch
from dsense.jobs.rendering import enhanced_blocks, joined
from dsense.jobs.tally import Tally
from dsense.model import Model

_FIELDS_KEPT = 8


@dataclass(frozen=True)
class Settings:
    """What all of a job's shards share. `condition` selects in the batches that have no rows.

    `numeric` has the manifest's columns that hold only numbers, each with a zero of its type.
    """

    model: Model
    add_back: AddBack
    export: Export
    condition: Condition | None
    numeric: Mapping[str, float]
    scratch: Path


@dataclass(frozen=True)
class ShardTask:
    """`audio` has the rows' audio that is not in the batch's shard, and `labels` has theirs.

    With a `trail`, the worker writes each id into that file as it starts on it, so that a record
    which kills workers can be found. Those that were found are the `killers`, by id.
    """

    batch: Batch
    writer: ShardWriter
    plan: Plan
    audio: Mapping[Location, AudioFile]
    member_files: Mapping[str, Mapping[str, MemberFile]]
    labels: Mapping[str, Mapping[str, Any]]
    trail: Path | None = None
    killers: Mapping[str, Exception] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return self.writer.names(self.batch.stem)


class Packed(NamedTuple):
    """There are no `drafts` if no record came out. It `is_final` unless a retry could add one."""

    drafts: list[Draft]
    tally: Tally
    failures: list[Failure]
    is_final: bool


class _Item(NamedTuple):
    """A recording to enhance, and its record with that audio first. A file's record has none."""

    recording: Recording
    record: Record


def pack(task: ShardTask, settings: Settings) -> Packed:
    tally, failures, may_pass = Tally(), list[Failure](), list[str]()

    def fill(paths: list[Path]) -> None:
        with (
            tempfile.TemporaryDirectory(prefix="dsense-") as folder,
            task.writer.opened(paths) as add,
        ):
            packer = _Packer(task, settings, Path(folder), add, tally)
            for item in packer.prepared(_items(task, settings.condition)):
                if isinstance(item, Failure):
                    failures.append(item)
                    continue
                if task.trail:
                    write_text(task.trail, item.recording.id)
                if error := task.killers.get(id := item.recording.id) or attempt(packer.add, item):
                    failures.append(Failure.of(id, error))
                    # Bad audio would fail in the same way again, but a member or a disk may not.
                    if is_system_error(error) or not isinstance(error, AudioError):
                        may_pass.append(id)

    drafts, _ = drafted_together(settings.scratch, task.plan, len(task.names), fill)
    while drafts and not tally.n_outputs:
        remove(drafts.pop().path)
    is_final = not (may_pass or tally.member_failures)
    return Packed([x if is_final else x.unkeyed() for x in drafts], tally, failures, is_final)


def _items(task: ShardTask, condition: Condition | None) -> Iterator[_Item | Failure]:
    """In the shard's own order, so that it is read once from start to end."""
    if not (batch := task.batch).shard:
        for row in batch.rows or ():
            yield _Item(row, Record(row.id, {}, task.labels.get(row.id, {})))
    elif batch.rows is None:
        for record in batch.shard.records():
            if isinstance(record, Failure):
                yield record
            elif not condition or meets(recording_of(batch.shard, record), condition):
                yield _Item(Recording(record.id, batch.shard.location(record.noisy)), record)
    else:
        rows = defaultdict[str, list[Recording]](list)
        for row in batch.rows:
            rows[row.noisy.inside].append(row)
        for name, found in named_records(batch.shard, rows):
            if isinstance(found, Exception):
                yield from (Failure.of(row.id, found) for row in rows[name])
                continue
            record, own = found
            record = replace(record, sounds={own: record.sounds[own], **record.sounds})
            yield from (_Item(row, record) for row in rows[name])


@dataclass(frozen=True)
class _Packer:
    """Enhances items, and gives their new records to `write`. Audio waits in the local `folder`."""

    task: ShardTask
    settings: Settings
    folder: Path
    write: Callable[[Record], None]
    tally: Tally
    # Many rows in turn may name segments of one record, which is then decoded only once.
    _probe: Callable[[PackedFile], AudioFile] = field(
        default_factory=lambda: functools.lru_cache(_FIELDS_KEPT)(probe)
    )

    def prepared(self, items: Iterator[_Item | Failure]) -> Iterator[_Item | Failure]:
        """The same items. Members that ask for batches run on each group before it is given."""
        pipeline = self.settings.model.pipeline
        sizes = [each.batch_size or 1 for each in batching_members(pipeline).values()]
        while sizes and not self.task.trail and (group := [*itertools.islice(items, max(sizes))]):
            blocks = []
            for item in (each for each in group if isinstance(each, _Item)):
                with suppress(AudioError):  # `add` reports it
                    blocks += channel_blocks(self._audio(item)[1])
            run_ahead(pipeline, ((each, None) for channels in blocks for each in channels))
            yield from group
        yield from items

    def add(self, item: _Item) -> None:
        (recording, record), settings = item, self.settings
        whole, audio = self._audio(item)
        audio.require_samples()  # the loaders of shards would stop at it
        record = record if self.task.writer.source else portable(record)
        is_segment, is_cut = audio.n_samples < whole.n_samples, settings.export.cuts(audio)
        aligned = self._aligned(item, record, whole, audio) if is_cut or is_segment else {}
        if clean := self.task.audio.get(recording.clean) if recording.clean else None:
            aligned["clean"] = clean, 0.0
        record = parts.with_text_id(record) if settings.export.split or is_segment else record
        record = parts.part_of(record) if is_segment else record
        shard = self.task.batch.shard
        record = relabelled(record, recording, settings.numeric, shard.stem if shard else "")
        record = parts.part_of(record) if is_cut else record

        blocks = channel_blocks(audio, None, self.task.member_files.get(recording.id))
        enhanced = enhanced_blocks(blocks, settings.model, settings.add_back, {})
        pieces, written = joined(enhanced, audio.rate_hz, warnings := Warnings()), []
        for number, output in enumerate(settings.export.outputs(audio, pieces), 1):
            written.append(output.write(path := self._new_file("enhanced")))
            encoding = settings.export.encoding(audio)
            n_samples = settings.export.count_samples(audio, output.start, output.stop)
            made = NewAudio.at(path, encoding, n_samples)
            sounds = {**record.sounds, next(iter(record.sounds), MAIN_SOUND): made}
            sounds |= self._excerpts(aligned, output, audio.rate_hz)
            labels = self._labels(item, record.labels, audio, output, made, is_cut or is_segment)
            new = replace(record, sounds=sounds, labels=labels)
            self.write(parts.numbered(new, number) if is_cut else new)
        self.tally.add(recording.id, audio.seconds, written, warnings)
        self.tally.other_audio.update(list(item.record.sounds)[1:])

    def _audio(self, item: _Item) -> tuple[AudioFile, AudioFile]:
        """All of the record's, and what is to be enhanced. For a file, they are the same."""
        noisy = item.recording.noisy
        if not item.record.sounds:
            return self.task.audio[noisy], self.task.audio[noisy]
        whole = self._probe(item.record.noisy)
        return whole, whole.excerpt(noisy.span) if noisy.span else whole

    def _new_file(self, name: str) -> Path:
        """Writing over the last record's file would make the disk save that one first."""
        remove(path := self.folder / name)
        return path

    def _aligned(
        self, item: _Item, record: Record, whole: AudioFile, audio: AudioFile
    ) -> dict[str, tuple[AudioFile, float]]:
        """The other audio that is as long as the record's, and the second where `audio` starts."""
        others = {name: self._probe(file) for name, file in list(record.sounds.items())[1:]}
        start, _ = source_times(audio, 0, 0)
        same = (
            name for name, x in others.items() if not durations_differ(x.seconds, whole.seconds)
        )
        return {name: (others[name], start) for name in same}

    def _excerpts(
        self, aligned: Mapping[str, tuple[AudioFile, float]], output: Output, rate_hz: int
    ) -> dict[str, PackedFile]:
        """Cut as the output was, and otherwise unchanged."""
        excerpts = dict[str, PackedFile]()
        for number, (name, (other, offset)) in enumerate(aligned.items()):
            times = (offset + sample / rate_hz for sample in (output.start, output.stop))
            start, stop = (min(round(x * other.rate_hz), other.n_samples) for x in times)
            encoding, _ = other.encoding.for_copy(stop - start)
            write(path := self._new_file(str(number)), encoding, other.pieces(start, stop))
            excerpts[name] = NewAudio.at(path, encoding, stop - start)
        return excerpts

    def _labels(
        self,
        item: _Item,
        labels: Mapping[str, Any],
        audio: AudioFile,
        output: Output,
        made: NewAudio,
        is_part: bool,
    ) -> Mapping[str, Any]:
        noisy, is_split = item.recording.noisy, self.settings.export.split
        if is_part:
            labels = parts.with_length(labels, made.n_samples, made.rate_hz)
        elif made.rate_hz != audio.rate_hz:
            labels = parts.with_rate(labels, made.n_samples, made.rate_hz)
        if is_split or not self.task.writer.source:
            labels = {"duration": made.n_samples / made.rate_hz, **labels}
        if not is_split:
            return labels
        # Not the whole path, since a training set is often published.
        file = replace(noisy, path=Path(noisy.path.name)).name
        times = source_times(audio, output.start, output.stop)
        return parts.with_source(labels, item.recording.id, file, *times)
