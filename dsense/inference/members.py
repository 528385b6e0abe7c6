"""Running a pipeline's members on one channel of one block, each at its own rate."""

import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import Audio, Block, blocks_of
from dsense.dsp.alignment import Correction
from dsense.dsp.levels import without_large_offset
from dsense.dsp.resampling import resample
from dsense.dsp.stft import Stft
from dsense.enhancers.base import Enhancer, Segment, SpectralEnhancer
from dsense.enhancers.failures import log_failure
from dsense.enhancers.folder import MemberFile
from dsense.enhancers.outside import BlackBox
from dsense.errors import AudioError, DsenseError, Failure, MemberError
from dsense.inference.bands import WideOutputs
from dsense.inference.top_band import restore_rate

_LOUDEST = 1e12  # far above this, a power overflows float32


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


def crosses_bands(block: ChannelBlock, pipeline_hz: int, enhancers: Mapping[str, Enhancer]) -> bool:
    """Whether a member that is not spectral covers more or less of the block than the pipeline."""
    members, file_hz = Members(block, pipeline_hz), block.noisy.audio.rate_hz
    others = (each for each in enhancers.items() if not isinstance(each[1], SpectralEnhancer))
    return any(min(members.rate_of(*x), file_hz) != min(pipeline_hz, file_hz) for x in others)


class Members:
    """By member, it keeps what was corrected in its output, why it failed, and the seconds that it
    would take for an hour of audio."""

    def __init__(self, block: ChannelBlock, rate_hz: int) -> None:
        self._block, self._rate_hz = block, rate_hz
        self._segments: dict[tuple[int, int], Segment] = {}
        self._outputs: dict[str, tuple[NDArray, int]] = {}
        self.corrections: dict[str, Correction] = {}
        self.failures: dict[str, MemberError] = {}
        self.timings: dict[str, float] = {}

    def noisy(self) -> NDArray:
        """Float32 (sample,) at `rate_hz`."""
        return self._segment(self._rate_hz, 0).samples

    def enhanced(self, name: str, enhancer: Enhancer) -> NDArray:
        """Float32 (sample,), aligned with `noisy`. A member that fails is not tried twice.

        Above a member's own band, the result is the input under the filter of `restore_rate`.
        """
        (output, own_hz), rate_hz = self._output(name, enhancer), self._rate_hz
        if own_hz >= rate_hz:
            return resample(output, own_hz, rate_hz, self._block.noisy.count_samples(rate_hz))
        stft = Stft.speech_frames(own_hz)
        if isinstance(enhancer, SpectralEnhancer):
            stft = enhancer.stft
        lead_seconds = self._block.noisy.lead_within(enhancer.warm_up_seconds)
        heard = self._segment(own_hz, lead_seconds).samples[lead_seconds * own_hz :]
        return next(restore_rate([output], [heard], stft, [self.noisy()], rate_hz))

    def input_of(self, enhancer: Enhancer) -> Segment:
        """What a member is given: the block at its rate, after its warm-up, with no DC offset."""
        lead_seconds = self._block.noisy.lead_within(enhancer.warm_up_seconds)
        given = self._segment(enhancer.rate_hz, lead_seconds)
        return given.shared(_centred, lambda: _centred(given))

    def wide(self, enhancers: Mapping[str, Enhancer]) -> WideOutputs:
        """The working members that cover more of the recording's band than `rate_hz` holds."""
        block, found = self._block.noisy, {}
        file_hz = block.audio.rate_hz
        for name, enhancer in enhancers.items():
            if min(self.rate_of(name, enhancer), file_hz) > self._rate_hz:
                with suppress(MemberError):  # it is among the `failures`
                    output, own_hz = self._output(name, enhancer)
                    samples = resample(output, own_hz, file_hz, block.count_samples(file_hz))
                    found[name] = samples, own_hz
        return found

    def rate_of(self, name: str, enhancer: Enhancer) -> int:
        """The sample rate that a member works at. For a folder, that depends on its file."""
        if (file := self._block.member_files.get(name)) and file.audio:
            useful_hz = max(self._rate_hz, self._block.noisy.audio.rate_hz)
            return min(file.audio.rate_hz, useful_hz)
        return enhancer.rate_hz

    def _output(self, name: str, enhancer: Enhancer) -> tuple[NDArray, int]:
        """Float32 (sample,) at the member's own rate, and that rate."""
        if name not in self._outputs and name not in self.failures:
            try:
                self._outputs[name] = self._run(name, enhancer)
            except AudioError:  # the input's fault, not the member's
                raise
            except Exception as error:
                if not isinstance(error, DsenseError):
                    log_failure(name, traceback.format_exc())
                cause, audio = Failure.of(name, error).cause.rstrip("."), self._block.noisy.audio
                self.failures[name] = MemberError(f"{audio}: {name} failed: {cause}.")
        if name in self.failures:
            raise self.failures[name]
        return self._outputs[name]

    def _run(self, name: str, enhancer: Enhancer) -> tuple[NDArray, int]:
        block, channel, own_hz = (
            self._block.noisy,
            self._block.channel,
            self.rate_of(name, enhancer),
        )
        if file := self._block.member_files.get(name):
            noisy = self._segment(own_hz, 0).samples
            output, self.corrections[name] = file.aligned(noisy, block, channel, own_hz)
            return output, own_hz
        lead_seconds, written_hz = block.lead_within(enhancer.warm_up_seconds), own_hz
        segment, started = self.input_of(enhancer), time.perf_counter()
        if isinstance(enhancer, BlackBox):
            start = block.start_seconds - lead_seconds
            output, written_hz, self.corrections[name] = enhancer.measured(segment.samples, start)
        else:
            output = enhancer.enhance(segment)
        if output.shape != segment.samples.shape or not np.isfinite(output).all():
            raise MemberError("it returned NaN or another length")
        hours = max(len(output), 1) / own_hz / 3600
        self.timings[name] = (time.perf_counter() - started) / hours
        block_only = output[lead_seconds * own_hz :].astype(np.float32, copy=False)
        return resample(block_only, own_hz, written_hz, block.count_samples(written_hz)), written_hz

    def _segment(self, rate_hz: int, lead_seconds: int) -> Segment:
        if (rate_hz, lead_seconds) not in self._segments:
            samples = self._block.noisy.read(self._block.channel, rate_hz, lead_seconds)
            if max(samples.max(initial=0), -samples.min(initial=0)) > _LOUDEST:
                raise AudioError(
                    f"{self._block.noisy.audio}: has samples over {_LOUDEST:g}, but full scale "
                    f"is 1. Check that they are audio, and scale them down."
                )
            samples.flags.writeable = False  # every member gets the same array
            self._segments[rate_hz, lead_seconds] = Segment(samples)
        return self._segments[rate_hz, lead_seconds]


def _centred(segment: Segment) -> Segment:
    """Enhancers would take the leakage of a DC offset for noise under the voice."""
    samples = without_large_offset(segment.samples)
    samples.flags.writeable = False
    return Segment(samples)
