"""The output of each system for one recording, read from files or from a store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import OVERLAP_SECONDS, Block, blocks_of, join
from dsense.audio.files import AudioFile
from dsense.dsp.masks import speech_dominates
from dsense.dsp.resampling import fix_length
from dsense.fs.content import digest
from dsense.inference.cache import CLEAN_WAVEFORM, NOISY_WAVEFORM, Layer, StoredBlock
from dsense.inference.signals import Signals
from dsense.metrics.silence import are_in_use
from dsense.model import Model
from dsense.outcome import CLEAN, NOISY, ORACLE, RATIO_ORACLE


@dataclass(frozen=True)
class SystemOutputs(ABC):
    """`CLEAN` counts as a system. Systems that are read together get the first one's rate."""

    id: str
    files: Mapping[str, AudioFile]

    @property
    def seconds(self) -> float:
        return next(iter(self.files.values())).seconds

    @property
    def has_channels_to_check(self) -> bool:
        """Whether there is an input, with several channels of which some may be unused."""
        return NOISY in self.files and self.files[NOISY].encoding.channels > 1

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The same for mixtures of one clean recording; empty if there is none."""

    @abstractmethod
    def key(self, system: str) -> str | None:
        """A digest of the system's audio. None if the system has no output for this recording."""

    @abstractmethod
    def rate_hz(self, system: str) -> int: ...

    @abstractmethod
    def block(self, systems: Sequence[str], index: int, model: Model | None) -> NDArray:
        """Read block `index` of the `systems`, as (sample, system, channel)."""

    def chunks(self, systems: Sequence[str], model: Model | None) -> Iterator[NDArray]:
        """Yield consecutive (channel, system, sample) chunks of about a minute."""
        blocks = (self.block(systems, x.index, model) for x in blocks_of(self._file(systems[0])))
        rate_hz, waiting = self.rate_hz(systems[0]), list[NDArray]()
        for chunk in join(blocks, rate_hz):
            if waiting and len(chunk) > OVERLAP_SECONDS * rate_hz:  # never a sliver alone
                yield np.concatenate([each.T for each in waiting], axis=2)
                waiting = []
            waiting.append(chunk)
        yield np.concatenate([each.T for each in waiting], axis=2)

    def recorded_hz(self, system: str) -> int:
        """The rate of the system's audio before it was resampled for a store."""
        return self._file(system).encoding.rate_hz

    def used_channels(self, model: Model | None) -> NDArray:
        """Mark each (channel,) that is not silent in the input, or all if every one is."""
        return are_in_use(sum(x[:, 0].var(axis=1) for x in self.chunks([NOISY], model)))

    def _file(self, system: str) -> AudioFile:
        """The file that gives the system's length and channels."""
        return self.files[system]


class FileOutputs(SystemOutputs):
    @property
    def fingerprint(self) -> str:
        return self.files[CLEAN].fingerprint if CLEAN in self.files else ""

    def key(self, system: str) -> str | None:
        return self.files[system].digest if system in self.files else None

    def rate_hz(self, system: str) -> int:
        return self.files[system].encoding.rate_hz

    def block(self, systems: Sequence[str], index: int, model: Model | None) -> NDArray:
        first, rate_hz = self.files[systems[0]], self.rate_hz(systems[0])
        length, channels = Block(first, index).count_samples(rate_hz), first.encoding.channels
        block = np.empty((channels, len(systems), length), np.float32)
        for at, system in enumerate(systems):
            for channel in range(channels):
                samples = Block(self.files[system], index).read(channel, rate_hz)
                block[channel, at] = fix_length(samples, length)
        return block.T


@dataclass(frozen=True)
class StoredOutputs(SystemOutputs):
    """At the store's rate. `files` has the input, and any output that was delivered as a file.

    Any system that is not a member or an oracle is the output of the model with that `recipe`.
    """

    blocks: Sequence[StoredBlock]
    store_rate_hz: int
    recipe: str = ""

    @property
    def fingerprint(self) -> str:
        return self.blocks[0].info.fingerprint

    def key(self, system: str) -> str | None:
        if system in self.files and system != NOISY:
            return digest(self.files[system].digest, self.store_rate_hz)
        layer = {CLEAN: CLEAN_WAVEFORM, NOISY: NOISY_WAVEFORM}.get(
            system, Layer("waveform", system)
        )
        if layer in self.blocks[0].checksums and not self._is_model(system):
            return digest([each.checksums[layer] for each in self.blocks], self.store_rate_hz)
        sums = [sorted(each.checksums.values()) for each in self.blocks]
        return digest(sums, self.recipe if self._is_model(system) else system)

    def rate_hz(self, system: str) -> int:
        return self.store_rate_hz

    def block(self, systems: Sequence[str], index: int, model: Model | None) -> NDArray:
        assert model
        count = self.files[NOISY].encoding.channels
        channels = (Signals(model, stored=each) for each in self.blocks[index * count :][:count])
        made = [
            [self._waveform(x, each, index, at) for x in systems]
            for at, each in enumerate(channels)
        ]
        return np.array(made).T

    def _file(self, system: str) -> AudioFile:
        return self.files[NOISY]

    def _is_model(self, system: str) -> bool:
        return bool(self.recipe) and system not in (CLEAN, NOISY)

    def _waveform(self, system: str, signals: Signals, index: int, channel: int) -> NDArray:
        if system in (CLEAN, NOISY):
            return signals.noisy_waveform if system == NOISY else signals.clean_waveform
        if system in self.files:
            return Block(self.files[system], index).read(channel, self.store_rate_hz)
        if system in (ORACLE, RATIO_ORACLE):
            ratio = signals.oracle
            return signals.masked(speech_dominates(ratio) if system == ORACLE else ratio)
        return signals.output() if self._is_model(system) else signals[Layer("waveform", system)]
