"""Fitting a GMM to clean speech by map-reduce EM, from files or from a store."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import blocks_of
from dsense.audio.files import AudioFile
from dsense.dsp.gmm import Gmm, expectation, log_spectra, refine
from dsense.dsp.stft import Stft
from dsense.errors import DsenseError, Failure
from dsense.fs.content import digest
from dsense.inference.cache import CLEAN_WAVEFORM
from dsense.outcome import counted
from dsense.tasks.workers import Workers, batched
from dsense.training.data import Examples, frames_per_partition

_FEWEST_FRAMES = 10  # for each component
_MOST_STORED_SECONDS = 3_600


class _SpeechBlock(NamedTuple):
    """One block of clean speech. `read` gives its (sample,), and `key` is its content's hash."""

    fingerprint: str
    key: str
    n_samples: int
    read: Callable[[], NDArray]


class FittedGmm(NamedTuple):
    """`likelihoods` has each pass's mean log-likelihood per frame, in nats."""

    gmm: Gmm
    n_frames: int
    likelihoods: list[float]


@dataclass
class CleanSpeech:
    """The clean speech in `path`. A recording counts once, even if it is in many mixtures."""

    path: Path
    stft: Stft
    pieces: Sequence[_SpeechBlock]
    failures: Sequence[Failure] = ()
    notes: Sequence[str] = ()
    _fitted: dict[tuple[int, int, int], FittedGmm] = field(default_factory=dict)

    @classmethod
    def of_files(
        cls, path: Path, files: Mapping[str, AudioFile], stft: Stft, failures: Sequence[Failure]
    ) -> Self:
        """All the blocks and channels of these files."""
        rate_hz = stft.sample_rate_hz
        pieces = [
            _SpeechBlock(
                audio.fingerprint,
                digest(audio.digest, channel, block.index),
                block.count_samples(rate_hz),
                partial(block.read, channel, rate_hz),
            )
            for audio in files.values()
            for block, channel in itertools.product(blocks_of(audio), range(audio.n_channels))
        ]
        return cls(path, stft, pieces, failures)

    @classmethod
    def of_examples(cls, examples: Examples, stft: Stft) -> Self:
        """Up to an hour of a store's clean speech that is not held out."""
        blocks = examples.split(held=False)
        distinct = {
            (x.info.clean_recording, x.info.channel, x.info.start_sample): x for x in blocks
        }
        pieces = [
            _SpeechBlock(
                each.info.fingerprint,
                digest(each.checksums[CLEAN_WAVEFORM]),
                each.info.n_samples,
                partial(each.__getitem__, CLEAN_WAVEFORM),
            )
            for each in distinct.values()
        ]
        pieces.sort(key=lambda each: each.key)
        most = _MOST_STORED_SECONDS * stft.sample_rate_hz
        return cls(examples.path, stft, batched(pieces, lambda each: each.n_samples, most)[0])

    @property
    def key(self) -> str:
        """A hash of the speech."""
        return digest([each.key for each in self.pieces])

    def require_enough(self, components: int, n_frames: int | None = None) -> None:
        """Raise `DsenseError` if there are too few frames for a GMM of this size."""
        n_frames = sum(map(self._count_frames, self.pieces)) if n_frames is None else n_frames
        if n_frames < (fewest := _FEWEST_FRAMES * components):
            raise DsenseError(
                f"{self.path}: {counted(n_frames, 'frame')} of clean speech are too few for "
                f"{components} components, which need {fewest:,}, or "
                f"{fewest * self.stft.hop_seconds:.0f} s. Give more speech, or set fewer "
                f"components. `train` and `run` take more with --speech."
            )

    def fit(self, workers: Workers, components: int, passes: int, seed: int) -> FittedGmm:
        """Fit a GMM on the workers. The result is cached for the variants of a pipeline."""
        if (settings := (components, passes, seed)) not in self._fitted:
            self._fitted[settings] = self._fit(workers, *settings)
        return self._fitted[settings]

    def _count_frames(self, piece: _SpeechBlock) -> int:
        return self.stft.count_frames(piece.n_samples)

    def _fit(self, workers: Workers, components: int, passes: int, seed: int) -> FittedGmm:
        size = frames_per_partition(sum(map(self._count_frames, self.pieces)))
        parts = [(batch, self.stft) for batch in batched(self.pieces, self._count_frames, size)]
        frames = workers.load("Loading speech", _load, parts)
        [sizes] = frames.sum(_size) if parts else [[]]
        self.require_enough(components, sum(sizes))  # again, now without digital silence
        chosen = np.random.default_rng(seed).choice(sum(sizes), components, replace=False)
        turns = [(at, chosen - sum(sizes[:at])) for at in range(len(sizes))]
        seeds = np.concatenate(frames.each(_pick, turns))
        workers.progress.start("Fitting the speech GMM")
        likelihoods, steps = [], refine(seeds, lambda gmm: frames.sum(expectation, gmm))
        for _ in range(passes):
            gmm, likelihood = next(steps)
            likelihoods.append(round(likelihood, 3))
            workers.progress.update(len(likelihoods) / passes)
        return FittedGmm(gmm, sum(sizes), likelihoods)


def _load(pieces: list[_SpeechBlock], stft: Stft) -> NDArray:
    return np.concatenate([log_spectra(each.read(), stft) for each in pieces])


def _size(frames: NDArray) -> tuple[list[int]]:
    return ([len(frames)],)


def _pick(frames: NDArray, positions: NDArray) -> NDArray:
    return frames[positions[(positions >= 0) & (positions < len(frames))]]
