"""A worker's part of `enhance`: the runner's blocks of one recording, into draft files."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import join
from dsense.audio.files import AudioFile
from dsense.fs.content import read_arrays, written_whole
from dsense.fs.drafts import Draft, Plan, drafted
from dsense.inference.add_back import AddBack
from dsense.inference.batches import run_ahead
from dsense.inference.cache import StoredBlock
from dsense.inference.members import ChannelBlock
from dsense.inference.runner import Warnings, enhance_block
from dsense.inference.signals import Signals
from dsense.jobs.export import Export, Written
from dsense.jobs.naming import part_name
from dsense.model import Model

VERSION = 1
"""Raise it whenever the same model makes another output of the same audio."""


class Cut(NamedTuple):
    """The output file `name`, which holds the input's samples from `start` to `stop`."""

    name: str
    start: int
    stop: int


class Part(NamedTuple):
    """A block that a task of its own has enhanced, and that waits in a file."""

    number: int
    path: Path
    warnings: Warnings


@dataclass(frozen=True)
class Task:
    """The output `name` to make, or its parts, as drafts in `scratch`.

    `stored` has what a store holds, by block and channel. `parts` replace the `blocks` once other
    tasks have enhanced them.
    """

    id: str
    audio: AudioFile
    blocks: Sequence[Sequence[ChannelBlock]]
    name: str
    plan: Plan
    add_back: AddBack
    export: Export
    scratch: Path
    stored: Mapping[tuple[int, int], StoredBlock] = field(default_factory=dict)
    parts: Sequence[Part] = ()

    @property
    def seconds(self) -> float:
        """Of audio, counting each channel."""
        return self.audio.seconds * self.audio.n_channels

    def by_block(self) -> Iterator["Task"]:
        for channels in self.blocks:
            places = ((each.noisy.index, each.channel) for each in channels)
            stored = {place: self.stored[place] for place in places if place in self.stored}
            yield replace(self, blocks=[channels], stored=stored)


class Rendered(NamedTuple):
    drafts: dict[Cut, Draft]
    written: list[Written]
    warnings: Warnings


def prepare_batch(tasks: Sequence[Task], model: Model) -> None:
    blocks = ((task, x) for task in tasks for channels in task.blocks for x in channels)
    run_ahead(model.pipeline, ((x, y.stored.get((x.noisy.index, x.channel))) for y, x in blocks))


def render(task: Task, model: Model) -> Rendered:
    parts = ((read_arrays(each.path)["samples"], each.warnings) for each in task.parts)
    return write_drafts(task, parts if task.parts else _enhanced(task, model))


def write_drafts(task: Task, blocks: Iterable[tuple[NDArray, Warnings]]) -> Rendered:
    """Write the results of `enhance_block`."""
    drafts, written, warnings = {}, [], Warnings()
    outputs = task.export.outputs(task.audio, joined(blocks, task.audio.rate_hz, warnings))
    for number, (start, stop, write) in enumerate(outputs, 1):
        name = part_name(task.name, number) if task.export.cuts(task.audio) else task.name
        draft, how = drafted(task.scratch, task.plan, write)
        drafts[Cut(name, start, stop)] = draft.unkeyed() if warnings.failures else draft
        written.append(how)
    return Rendered(drafts, written, warnings)


def joined(
    blocks: Iterable[tuple[NDArray, Warnings]], rate_hz: int, warnings: Warnings
) -> Iterator[NDArray]:
    """The results of `enhance_block` as consecutive pieces. `warnings` gathers theirs."""

    def samples() -> Iterator[NDArray]:
        for block, own in blocks:
            warnings.add(own)
            yield block
            del block  # before the next is made

    return join(samples(), rate_hz)


def render_part(task: Task, model: Model) -> Part:
    """For a task of one block."""
    [(block, warnings)] = _enhanced(task, model)
    with (
        written_whole(path := task.scratch / uuid.uuid4().hex) as partial,
        partial.open("wb") as file,
    ):
        np.savez(file, samples=block)
    return Part(task.blocks[0][0].noisy.index, path, warnings)


def enhanced_blocks(
    blocks: Iterable[Sequence[ChannelBlock]],
    model: Model,
    add_back: AddBack,
    stored: Mapping[tuple[int, int], StoredBlock],
) -> Iterator[tuple[NDArray, Warnings]]:
    for channels in blocks:
        signals = (Signals(model, x, stored.get((x.noisy.index, x.channel))) for x in channels)
        yield enhance_block(signals, add_back)


def _enhanced(task: Task, model: Model) -> Iterator[tuple[NDArray, Warnings]]:
    return enhanced_blocks(task.blocks, model, task.add_back, task.stored)
