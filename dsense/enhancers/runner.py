"""Feeding one channel of a block to enhancers, each at its own rate and with its warm-up."""

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import Block
from dsense.audio.resampling import resample
from dsense.enhancers.base import Enhancer, Segment
from dsense.errors import AudioError


class Runner:
    def __init__(self, recording_id: str, block: Block, channel: int, rate_hz: int) -> None:
        self._id, self._block, self._channel, self._rate_hz = recording_id, block, channel, rate_hz
        self._segments: dict[tuple[int, int], Segment] = {}

    def noisy(self) -> NDArray:
        """(sample,) at the runner's rate."""
        return self._segment(self._rate_hz, 0).samples

    def enhanced(self, name: str, enhancer: Enhancer) -> NDArray:
        """float32 (sample,), aligned with `noisy`."""
        own_hz = enhancer.sample_rate_hz
        lead_seconds = self._block.lead_within(enhancer.warm_up_seconds)
        segment = self._segment(own_hz, lead_seconds)
        [output] = enhancer.enhance([segment])
        if output.shape != segment.samples.shape or not np.isfinite(output).all():
            raise AudioError(
                f"{self._block.audio.path}: {name} returned NaN or another length. "
                f"Check its settings, or leave it out of the pipeline."
            )
        block_only = output[lead_seconds * own_hz :].astype(np.float32)
        return resample(block_only, own_hz, self._rate_hz, self._block.count_samples(self._rate_hz))

    def _segment(self, rate_hz: int, lead_seconds: int) -> Segment:
        if (rate_hz, lead_seconds) not in self._segments:
            samples = self._block.read(self._channel, rate_hz, lead_seconds)
            samples.flags.writeable = False  # every member gets the same array
            offset = self._block.start_seconds - lead_seconds
            self._segments[rate_hz, lead_seconds] = Segment(
                self._id, self._channel, offset, samples
            )
        return self._segments[rate_hz, lead_seconds]
