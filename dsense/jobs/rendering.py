"""A worker's part of `enhance`: the runner's blocks of one recording, into a draft file."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import join
from dsense.audio.files import AudioFile
from dsense.audio.writing import write
from dsense.fs.content import read_arrays, written_whole
from dsense.fs.drafts import Draft, Plan, drafted
from dsense.inference.add_back import AddBack
from dsense.inference.cache import StoredBlock
from dsense.inference.members import ChannelBlock
from dsense.inference.runner import Warnings, enhance_block
from dsense.inference.signals import Signals
from dsense.model import Model


class Part(NamedTuple):
    """A block that a task of its own has enhanced, and that waits in a file."""

    number: int
    path: Path
    warnings: Warnings


@dataclass(frozen=True)
class Task:
    """The output `name` to make, as a draft in `scratch`.

    `stored` has what a store holds, by block and channel. `parts` replace the `blocks` once other
    tasks have enhanced them.
    """

    id: str
    audio: AudioFile
    blocks: Sequence[Sequence[ChannelBlock]]
    name: str
    plan: Plan
    add_back: AddBack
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
    draft: Draft
    clipped_samples: int
    warnings: Warnings


def render(task: Task, model: Model) -> Rendered:
    parts = ((read_arrays(each.path)["samples"], each.warnings) for each in task.parts)
    return write_draft(task, parts if task.parts else _enhanced(task, model))


def write_draft(task: Task, blocks: Iterable[tuple[NDArray, Warnings]]) -> Rendered:
    """Join the results of `enhance_block`, and write them in the input's format."""
    warnings = Warnings()

    def samples() -> Iterator[NDArray]:
        for block, own in blocks:
            warnings.add(own)
            yield block
            del block  # before the next is made

    encoding, _ = task.audio.encoding.for_copy(task.audio.n_samples)
    draft, clipped = drafted(
        task.scratch,
        task.plan,
        lambda path: write(path, encoding, join(samples(), encoding.rate_hz), task.audio.tags()),
    )
    if warnings.failures:  # with no key, the next run tries the missing members again
        draft = draft._replace(entry=draft.entry._replace(key=""))
    return Rendered(draft, clipped, warnings)


def render_part(task: Task, model: Model) -> Part:
    """For a task of one block."""
    [(block, warnings)] = _enhanced(task, model)
    with (
        written_whole(path := task.scratch / uuid.uuid4().hex) as partial,
        partial.open("wb") as file,
    ):
        np.savez(file, samples=block)
    return Part(task.blocks[0][0].noisy.index, path, warnings)


def _enhanced(task: Task, model: Model) -> Iterator[tuple[NDArray, Warnings]]:
    for channels in task.blocks:
        signals = (Signals(model, x, task.stored.get((x.noisy.index, x.channel))) for x in channels)
        yield enhance_block(signals, task.add_back)
