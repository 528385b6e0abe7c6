"""A worker's part of `enhance`: one recording, block by block, into a draft file."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsense.audio import files
from dsense.audio.blocks import join
from dsense.audio.files import AudioFile, Encoding
from dsense.audio.resampling import restore_rate
from dsense.batch.signals import Setup, Signals
from dsense.enhancers.alignment import Misalignment
from dsense.enhancers.runner import Source
from dsense.errors import Failure
from dsense.outputs import Draft, draft_path
from dsense.store.cells import StoredRow

Rows = Sequence[tuple[Source, StoredRow | None]]


@dataclass(frozen=True)
class Order:
    """A file to make, with `floor` of its input mixed back in. `key` names all that it needs."""

    id: str
    audio: AudioFile
    rows: Rows
    name: str
    floor: float
    key: str


@dataclass(frozen=True)
class Rendered:
    """`failures` are those of the members that it was made without."""

    draft: Draft
    clipped_samples: int
    failures: set[Failure]
    undone: list[tuple[str, Misalignment]]


def render(order: Order, setup: Setup, root: Path) -> Rendered:
    own, failures = order.audio.encoding, set[Failure]()
    undone: list[tuple[str, Misalignment]] = []

    def blocks() -> Iterator[NDArray]:
        """(sample, channel) at the file's own rate."""
        for _, rows in itertools.groupby(order.rows, lambda row: row[0].noisy.index):
            channels = []
            for source, stored in rows:
                signals = Signals(setup, source, stored)
                channels.append(_at_own_rate(signals, source, order.floor))
                failures.update(Failure.of(order.id, error) for error in signals.member_failures)
                undone.extend(signals.undone.items())
            yield np.stack(channels, axis=1)

    encoding = own.lossless()
    if order.name.lower().endswith(".flac") and encoding.format != "FLAC":
        encoding = Encoding(own.rate_hz, own.channels, "FLAC", "PCM_24")
    clipped = files.write(path := draft_path(root), encoding, join(blocks(), own.rate_hz))
    # With no key, the next run tries the missing members again.
    return Rendered(Draft.of(path, "" if failures else order.key), clipped, failures, undone)


def _at_own_rate(signals: Signals, source: Source, floor: float) -> NDArray:
    own_hz, stft = source.noisy.audio.encoding.rate_hz, signals.stft
    output, original = signals.output(), signals.noisy_waveform
    if own_hz != stft.sample_rate_hz:
        original = source.noisy.read(source.channel, own_hz)
        output = restore_rate(output, signals.noisy_waveform, stft, original, own_hz)
    return (1 - floor) * output + floor * original if floor else output
