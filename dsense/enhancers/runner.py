"""Feeding one channel of a block to enhancers, each at its own rate and with its warm-up."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import Block
from dsense.audio.resampling import resample
from dsense.audio.top_band import restore_rate
from dsense.enhancers.alignment import Misalignment
from dsense.enhancers.base import Enhancer, Segment, SpectralEnhancer
from dsense.enhancers.folder import Premade
from dsense.enhancers.outside import BlackBox
from dsense.errors import AudioError, Failure, MemberError


@dataclass(frozen=True, slots=True)
class Source:
    """Where a row's audio is. `premade` has the files of the members that are folders."""

    id: str
    channel: int
    noisy: Block
    clean: Block | None = None
    premade: Mapping[str, Premade] = field(default_factory=dict)


class Runner:
    def __init__(self, source: Source, rate_hz: int) -> None:
        self._source, self._rate_hz = source, rate_hz
        self._segments: dict[tuple[int, int], Segment] = {}
        self.undone: dict[str, Misalignment] = {}
        """For each outside member that has run."""
        self.failures: dict[str, MemberError] = {}
        self.timings: dict[str, float] = {}
        """Seconds for an hour of audio, of each member that was not made elsewhere."""

    def noisy(self) -> NDArray:
        """(sample,) at the runner's rate."""
        return self._segment(self._rate_hz, 0).samples

    def enhanced(self, name: str, enhancer: Enhancer) -> NDArray:
        """float32 (sample,), aligned with `noisy`. A member that fails is not tried twice."""
        if name not in self.failures:
            try:
                return self._run(name, enhancer)
            except AudioError:  # the input's fault, not the member's
                raise
            except Exception as error:
                cause = Failure.of(name, error).cause.rstrip(".")
                audio = self._source.noisy.audio
                self.failures[name] = MemberError(f"{audio}: {name} failed: {cause}.")
        raise self.failures[name]

    def _run(self, name: str, enhancer: Enhancer) -> NDArray:
        block, channel, rate_hz = self._source.noisy, self._source.channel, self._rate_hz
        if premade := self._source.premade.get(name):
            output, self.undone[name] = premade.aligned(self.noisy(), block, channel, rate_hz)
            return output
        own_hz, lead_seconds = enhancer.rate_hz, block.lead_within(enhancer.warm_up_seconds)
        segment = self._segment(own_hz, lead_seconds)
        started = time.perf_counter()
        if isinstance(enhancer, BlackBox):
            output, self.undone[name] = enhancer.enhance_and_measure(segment.samples)
        else:
            [output] = enhancer.enhance([segment])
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
            source = self._source
            samples = source.noisy.read(source.channel, rate_hz, lead_seconds)
            samples.flags.writeable = False  # every member gets the same array
            offset = source.noisy.start_seconds - lead_seconds
            self._segments[rate_hz, lead_seconds] = Segment(
                source.id, source.channel, offset, samples
            )
        return self._segments[rate_hz, lead_seconds]
