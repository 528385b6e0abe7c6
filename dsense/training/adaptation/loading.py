"""Running the members on excerpts and mixtures, on the workers, for as long as time allows."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsense.audio.files import AudioFile
from dsense.dsp.resampling import resample
from dsense.errors import DsenseError, Failure
from dsense.fs.spill import chunks
from dsense.inference.batches import batching_members, run_ahead
from dsense.inference.cache import StoredBlock
from dsense.inference.signals import Signals
from dsense.model import Model
from dsense.simulate.mixing import loudest_channel
from dsense.stackers.fusion.clips import Clips
from dsense.tasks.progress import Progress
from dsense.tasks.workers import Partitions
from dsense.training.adaptation.remixing import Remixer
from dsense.training.adaptation.teaching import as_block, listen

T = TypeVar("T")

_FEWEST_ITEMS = 4


class Excerpt(NamedTuple):
    """Samples `start` to `stop` of a `channel` of the recording `id`.

    The excerpts of one `group` are held out together.
    """

    id: str
    group: str
    audio: AudioFile
    channel: int
    start: int
    stop: int

    @property
    def seconds(self) -> float:
        return (self.stop - self.start) / self.audio.rate_hz

    def read(self, rate_hz: int) -> NDArray:
        """Float32 (sample,). If its channel is silent there, the loudest one stands in."""
        channels = self.audio.read(self.start, self.stop)
        own = channels[:, self.channel].copy()
        samples = own if own.any() else loudest_channel(channels)
        return resample(samples, self.audio.rate_hz, rate_hz)


class Sound(NamedTuple):
    """(sample,) `noisy` audio, with its `clean` speech if it is a new mixture."""

    id: str
    group: str
    noisy: NDArray
    clean: NDArray | None = None

    @classmethod
    def mixed(cls, group: str, pair: tuple[NDArray, NDArray]) -> "Sound":
        return cls("a new mixture", group, *pair)


@dataclass
class Heard:
    """A partition: the `blocks` that the members have run on, and what could not be used."""

    blocks: list[StoredBlock] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def __iter__(self) -> Iterator[StoredBlock]:
        return iter(self.blocks)

    def __sizeof__(self) -> int:  # so that workers know when to spill
        return sum(4 * each.info.n_samples * len(each.checksums) for each in self.blocks)

    def add(self, sounds: Sequence[Sound], model: Model, guides: Mapping[str, Model]) -> None:
        rate_hz = model.pipeline.stft.sample_rate_hz
        run_ahead(model.pipeline, ((as_block(each.noisy, rate_hz), None) for each in sounds))
        for id, group, noisy, clean in sounds:
            try:
                self.blocks.append(listen(group, model, guides, noisy, clean))
            except DsenseError as error:
                self.failures.append(Failure.of(id, error))

    def tally(self) -> tuple[int, list[Failure]]:
        """The number of samples, and the failures."""
        return sum(each.info.n_samples for each in self.blocks), self.failures


def load_until(
    deadline: float,
    source: Partitions,
    function: Callable[..., object],
    parts: Sequence[tuple],
    n_at_once: int,
    progress: Progress,
) -> Partitions:
    """Make partitions by `function(seconds_left, *part, *source)`, `n_at_once` at a time.

    After the first few, it stops at the `deadline`, which is on `time.monotonic`.
    """
    loaded = source[:0]
    for first in range(0, len(parts), n_at_once):
        if (seconds_left := deadline - time.monotonic()) <= 0 and first:
            break
        wave = [(seconds_left, *part) for part in parts[first : first + n_at_once]]
        loaded += source.loaded("", function, wave)
        progress.update(len(loaded) / len(parts))
    return loaded


def hear_excerpts(
    seconds: float, excerpts: Sequence[Excerpt], model: Model, guides: Mapping[str, Model]
) -> Heard:
    heard, rate_hz = Heard(), model.pipeline.stft.sample_rate_hz
    for batch in _batches_for(seconds, excerpts, model):
        sounds = []
        for each in batch:
            try:
                sounds.append(Sound(each.id, each.group, each.read(rate_hz)))
            except DsenseError as error:
                heard.failures.append(Failure.of(each.id, error))
        heard.add([each for each in sounds if np.ptp(each.noisy)], model, guides)
    return heard


def hear_mixtures(
    seconds: float, mixtures: Iterable[Sound], model: Model, guides: Mapping[str, Model]
) -> Heard:
    heard = Heard()
    for batch in _batches_for(seconds, mixtures, model):
        heard.add(batch, model, guides)
    return heard


def training_clips(
    seconds: float, count: int, seed: Sequence[int], model: Model, remixer: Remixer
) -> Clips:
    """Up to `count` new mixtures. One on which a member fails is left out."""
    rng = np.random.default_rng(seed)
    mixtures = (Sound.mixed("", remixer.for_training(rng)) for _ in range(count))
    heard = hear_mixtures(seconds, mixtures, model, {})
    require_any(len(heard.blocks), heard.failures)
    return Clips.of(Signals(model, stored=each) for each in heard)


def require_any(amount: int, failures: Sequence[Failure]) -> None:
    if failures and not amount:
        raise DsenseError(f"No audio could be used. For {failures[0].id}: {failures[0].cause}")


def _batches_for(seconds: float, items: Iterable[T], model: Model) -> Iterator[list[T]]:
    """One batch of the items, and then more until the time is up."""
    deadline = time.monotonic() + seconds
    asked = (each.batch_size or 0 for each in batching_members(model.pipeline).values())
    for batch in chunks(items, max([_FEWEST_ITEMS, *asked])):
        yield batch
        if time.monotonic() > deadline:
            return
