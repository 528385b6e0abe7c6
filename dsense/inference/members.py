"""Running a pipeline's members on one channel of one block, each at its own rate."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import Audio, Block, blocks_of
from dsense.dsp.alignment import Correction
from dsense.dsp.resampling import resample
from dsense.enhancers.base import Enhancer, Segment, SpectralEnhancer
from dsense.enhancers.folder import MemberFile
from dsense.enhancers.outside import BlackBox
from dsense.errors import AudioError, Failure, MemberError
from dsense.inference.top_band import restore_rate


@dataclass(frozen=True, slots=True)
class ChannelBlock:
    """The runner's unit of work. `member_files` are those of the members that are folders."""

    noisy: Block
    channel: int
    clean: Audio | None = None
    member_files: Mapping[str, MemberFile] = field(default_factory=dict)


def channel_blocks(
    noisy: Audio, clean: Audio | None = None, member_files: Mapping[str, MemberFile] | None = None
) -> list[list[ChannelBlock]]:
    """A recording's work, by block and then by channel."""
    channels, files = range(noisy.n_channels), member_files or {}
    return [[ChannelBlock(x, each, clean, files) for each in channels] for x in blocks_of(noisy)]


class Members:
    """By member, it keeps what was corrected in its output, why it failed, and the seconds that it
    would take for an hour of audio."""

    def __init__(self, block: ChannelBlock, rate_hz: int) -> None:
        self._block, self._rate_hz = block, rate_hz
        self._segments: dict[tuple[int, int], Segment] = {}
        self.corrections: dict[str, Correction] = {}
        self.failures: dict[str, MemberError] = {}
        self.timings: dict[str, float] = {}

    def noisy(self) -> NDArray:
        """Float32 (sample,) at `rate_hz`."""
        return self._segment(self._rate_hz, 0).samples

    def enhanced(self, name: str, enhancer: Enhancer) -> NDArray:
        """Float32 (sample,), aligned with `noisy`. A member that fails is not tried twice."""
        if name not in self.failures:
            try:
                return self._run(name, enhancer)
            except AudioError:  # the input's fault, not the member's
                raise
            except Exception as error:
                cause, audio = Failure.of(name, error).cause.rstrip("."), self._block.noisy.audio
                self.failures[name] = MemberError(f"{audio}: {name} failed: {cause}.")
        raise self.failures[name]

    def _run(self, name: str, enhancer: Enhancer) -> NDArray:
        block, channel, rate_hz = self._block.noisy, self._block.channel, self._rate_hz
        if file := self._block.member_files.get(name):
            output, self.corrections[name] = file.aligned(self.noisy(), block, channel, rate_hz)
            return output
        own_hz, lead_seconds = enhancer.rate_hz, block.lead_within(enhancer.warm_up_seconds)
        segment, started = self._segment(own_hz, lead_seconds), time.perf_counter()
        if isinstance(enhancer, BlackBox):
            output, self.corrections[name] = enhancer.enhance_and_measure(segment.samples)
        else:
            output = enhancer.enhance(segment)
        if output.shape != segment.samples.shape or not np.isfinite(output).all():
            raise MemberError("it returned NaN or another length")
        hours = max(len(output), 1) / own_hz / 3600
        self.timings[name] = (time.perf_counter() - started) / hours
        block_only = output[lead_seconds * own_hz :].astype(np.float32)
        if isinstance(enhancer, SpectralEnhancer) and own_hz < rate_hz:
            heard = segment.samples[lead_seconds * own_hz :]
            return next(restore_rate([block_only], [heard], enhancer.stft, [self.noisy()], rate_hz))
        return resample(block_only, own_hz, rate_hz, block.count_samples(rate_hz))

    def _segment(self, rate_hz: int, lead_seconds: int) -> Segment:
        if (rate_hz, lead_seconds) not in self._segments:
            samples = self._block.noisy.read(self._block.channel, rate_hz, lead_seconds)
            samples.flags.writeable = False  # every member gets the same array
            self._segments[rate_hz, lead_seconds] = Segment(samples)
        return self._segments[rate_hz, lead_seconds]
