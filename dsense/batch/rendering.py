"""A worker's part of `enhance`: a recording, block by block, into a draft file."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import scipy  # which loads ndimage only at first use
from numpy.typing import NDArray

from dsense.audio.blocks import join
from dsense.audio.files import AudioFile
from dsense.audio.linking import groups_of, linked
from dsense.audio.top_band import restore_rate
from dsense.audio.writing import write
from dsense.batch.signals import Setup, Signals
from dsense.enhancers.alignment import Misalignment
from dsense.enhancers.runner import Source
from dsense.errors import Failure
from dsense.outputs import Draft, draft_path, drafted
from dsense.storage import read_arrays, written_whole
from dsense.store.cells import StoredRow

Rows = Sequence[tuple[Source, StoredRow | None]]

_SILENCE_SECONDS = 0.01


@dataclass
class Remarks:
    """The `failures` of members that were left out, and what was `undone` in the others."""

    failures: set[Failure] = field(default_factory=set)
    undone: list[tuple[str, Misalignment]] = field(default_factory=list)


@dataclass(frozen=True)
class Part:
    """A block that was rendered by a task of its own, and waits in a file."""

    path: Path
    remarks: Remarks


@dataclass(frozen=True)
class Order:
    """A file to make, with `floor` of its input mixed back in. `key` and `owner` are for its
    `Receipt`."""

    id: str
    audio: AudioFile
    blocks: Sequence[Rows | Part]
    name: str
    floor: float
    key: str
    owner: Sequence[str] = ()


@dataclass(frozen=True)
class Rendered:
    draft: Draft
    clipped_samples: int
    remarks: Remarks


def by_block(rows: Rows) -> list[Rows]:
    return [list(block) for _, block in itertools.groupby(rows, lambda row: row[0].noisy.index)]


def render(order: Order, setup: Setup, root: Path) -> Rendered:
    remarks = Remarks()

    def blocks() -> Iterator[NDArray]:
        for block in order.blocks:
            if isinstance(block, Part):
                remarks.failures |= block.remarks.failures
                remarks.undone += block.remarks.undone
                yield read_arrays(block.path)["samples"]
            else:
                yield _block(block, setup, order.floor, remarks)

    encoding, _ = order.audio.encoding.of_copy(order.audio.n_samples)
    draft, clipped = drafted(
        root, lambda path: write(path, encoding, join(blocks(), encoding.rate_hz))
    )
    # With no key, the next run tries the missing members again.
    key = "" if remarks.failures else order.key
    return Rendered(draft.under(key, order.owner), clipped, remarks)


def render_part(task: tuple[Rows, float], setup: Setup, root: Path) -> Part:
    (rows, floor), part = task, Part(draft_path(root), Remarks())
    with written_whole(part.path) as partial, partial.open("wb") as file:
        np.savez(file, samples=_block(rows, setup, floor, part.remarks))
    return part


def _block(rows: Rows, setup: Setup, floor: float, remarks: Remarks) -> NDArray:
    """(sample, channel) at the file's own rate."""
    stft, enhanced, noisy = setup.pipeline.stft, [], []
    for source, stored in rows:
        signals = Signals(setup, source, stored)
        enhanced.append(signals.output())
        noisy.append(signals.noisy_waveform)
        remarks.failures |= {Failure.of(source.id, error) for error in signals.member_failures}
        remarks.undone += signals.undone.items()
    own_hz, originals = source.noisy.audio.encoding.rate_hz, source.noisy.samples().T
    block = np.empty(originals.shape[::-1], np.float32)
    for group in groups_of(enhanced, noisy, stft):
        made, heard, given = ([each[x] for x in group] for each in (enhanced, noisy, originals))
        outputs = restore_rate(linked(made, heard, stft), heard, stft, given, own_hz)
        for channel, output, original in zip(group, outputs, given, strict=True):
            mixed = (1 - floor) * output + floor * original if floor else output
            block[:, channel] = _kept_silent(mixed, original, own_hz)
    return block


def _kept_silent(output: NDArray, original: NDArray, rate_hz: int) -> NDArray:
    """Frames and filters smear sound into the digital silence beside it."""
    is_zero, size = original == 0, 2 * round(_SILENCE_SECONDS * rate_hz / 2) + 1
    if np.count_nonzero(is_zero) < min(size, len(original)):
        return output
    return np.where(scipy.ndimage.grey_opening(is_zero, size=size), 0, output)
