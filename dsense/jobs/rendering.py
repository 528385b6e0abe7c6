"""A worker's part of `enhance`: the runner's blocks of one recording, into a draft file."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import join
from dsense.audio.files import AudioFile
from dsense.audio.writing import write
from dsense.fs.content import read_arrays, written_whole
from dsense.fs.record import Draft, Plan, drafted
from dsense.inference.cache import StoredBlock
from dsense.inference.members import ChannelBlock
from dsense.inference.runner import Warnings, enhance_block
from dsense.inference.signals import Signals
from dsense.model import Model

Channels = Sequence[tuple[ChannelBlock, StoredBlock | None]]
"""Those of one block, each with what a store has of it."""


class Part(NamedTuple):
    """A block that a task of its own has enhanced, and that waits in a file."""

    path: Path
    warnings: Warnings


@dataclass(frozen=True)
class Task:
    """The output `name` to make, as a draft in `scratch`, with `floor` of its input mixed in."""

    id: str
    audio: AudioFile
    blocks: Sequence[Channels | Part]
    name: str
    plan: Plan
    floor: float
    scratch: Path

    @property
    def seconds(self) -> float:
        """Of audio, counting each channel."""
        return self.audio.seconds * self.audio.n_channels


class Rendered(NamedTuple):
    draft: Draft
    clipped_samples: int
    warnings: Warnings


def render(task: Task, model: Model) -> Rendered:
    return write_draft(task, (_samples(each, model, task.floor) for each in task.blocks))


def write_draft(task: Task, blocks: Iterable[tuple[NDArray, Warnings]]) -> Rendered:
    """Join the results of `enhance_block`, and write them in the input's format."""
    warnings = Warnings()

    def samples() -> Iterator[NDArray]:
        for block, own in blocks:
            warnings.add(own)
            yield block
            del block  # before the next is made

    encoding, _ = task.audio.encoding.of_copy(task.audio.n_samples)
    draft, clipped = drafted(
        task.scratch,
        task.plan,
        lambda path: write(path, encoding, join(samples(), encoding.rate_hz)),
    )
    if warnings.failures:  # with no key, the next run tries the missing members again
        draft = draft._replace(entry=draft.entry._replace(key=""))
    return Rendered(draft, clipped, warnings)


def render_part(numbered: tuple[int, Task], model: Model) -> Part:
    """The task has only the block of that number."""
    _, task = numbered
    path, (block, warnings) = (
        task.scratch / uuid.uuid4().hex,
        _samples(task.blocks[0], model, task.floor),
    )
    with written_whole(path) as partial, partial.open("wb") as file:
        np.savez(file, samples=block)
    return Part(path, warnings)


def _samples(block: Channels | Part, model: Model, floor: float) -> tuple[NDArray, Warnings]:
    if isinstance(block, Part):
        return read_arrays(block.path)["samples"], block.warnings
    return enhance_block((Signals(model, *each) for each in block), floor)
