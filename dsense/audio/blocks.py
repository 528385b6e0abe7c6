"""Cutting long recordings into overlapping blocks, and joining what was made of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.resampling import resample, resampled_length

# Whole seconds, so that a block starts on a sample at every rate. Stores depend on both.
BLOCK_SECONDS = 60
OVERLAP_SECONDS = 1

RATES_HZ = (1_000, 384_000)
MOST_VALUES_A_MINUTE = 1 << 28
USUAL_LEAD_SECONDS = 3
"""The warm-up that most enhancers need. It is decoded with each block, and shared by all."""


class Audio(Protocol):
    """The samples of one recording, in a file or in memory."""

    @property
    def rate_hz(self) -> int: ...

    @property
    def n_samples(self) -> int: ...

    @property
    def n_channels(self) -> int: ...

    def shared_read(self, start: int, stop: int) -> NDArray:
        """Float32 (sample, channel), with a full scale of 1. Callers share it: do not change it."""


@dataclass(frozen=True, slots=True)
class Block:
    """Up to 61 s of a recording, starting at a whole minute."""

    audio: Audio
    index: int

    @property
    def start_seconds(self) -> int:
        return self.index * BLOCK_SECONDS

    def count_samples(self, rate_hz: int) -> int:
        """The length of the block at `rate_hz`."""
        start, stop = self._span()
        return resampled_length(stop - start, self.audio.rate_hz, rate_hz)

    def read(self, channel: int, rate_hz: int, lead_seconds: int = 0) -> NDArray:
        """One channel as float32 (sample,) at `rate_hz`. It starts `lead_within` seconds early."""
        samples = self.samples(lead_seconds)[:, channel].copy()
        return resample(samples, self.audio.rate_hz, rate_hz)

    def samples(self, lead_seconds: int = 0) -> NDArray:
        """Like `read`, but read-only (sample, channel) at the recording's own rate."""
        own_hz, (start, stop) = self.audio.rate_hz, self._span()
        wanted = self.lead_within(lead_seconds) * own_hz
        read = self.lead_within(max(lead_seconds, USUAL_LEAD_SECONDS)) * own_hz
        return self.audio.shared_read(start - read, stop)[read - wanted :]

    def lead_within(self, lead_seconds: int) -> int:
        """How many of `lead_seconds` the recording has before this block."""
        return min(lead_seconds, self.start_seconds)

    def _span(self) -> tuple[int, int]:
        own_hz = self.audio.rate_hz
        stop = (self.start_seconds + BLOCK_SECONDS + OVERLAP_SECONDS) * own_hz
        return self.start_seconds * own_hz, min(stop, self.audio.n_samples)


def blocks_of(audio: Audio) -> list[Block]:
    """The blocks that cover a recording. Each overlaps the next by 1 s."""
    rate_hz = audio.rate_hz
    count = -(-(audio.n_samples - OVERLAP_SECONDS * rate_hz) // (BLOCK_SECONDS * rate_hz))
    return [Block(audio, index) for index in range(max(count, 1) if audio.n_samples else 0)]


def join(blocks: Iterable[NDArray], rate_hz: int) -> Iterator[NDArray]:
    """Cross-fade consecutive (sample, ...) blocks into pieces that follow on without overlap."""
    overlap, stride = OVERLAP_SECONDS * rate_hz, BLOCK_SECONDS * rate_hz
    tail = None
    for block in blocks:
        if tail is not None:
            # The fade uses the middle half of the overlap, to avoid the blocks' edge effects.
            position = np.clip(2 * np.arange(overlap, dtype=np.float32) / overlap - 0.5, 0, 1)
            fade = np.sin(np.pi / 2 * position) ** 2
            yield tail + (fade * (block[:overlap] - tail).T).T
        yield block[0 if tail is None else overlap : stride]
        tail = block[stride:].copy()
        del block  # free its memory before the next one is made
    if tail is not None and len(tail):
        yield tail
