"""Fitting a Gaussian mixture to clean speech by map-reduce EM, from files or from a store."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dsense.batch.cluster import Cluster
from dsense.batch.partitions import Partitions, frames_per_partition
from dsense.batch.probing import Probed
from dsense.batch.sources import sources_of
from dsense.batch.tasks import batched
from dsense.batch.waiting import result_of
from dsense.enhancers.runner import Source
from dsense.errors import DsenseError, Failure
from dsense.manifests.corpus import Corpus
from dsense.outcome import counted
from dsense.speech_prior import Mixture, expectation, log_spectra, refine
from dsense.stft import Stft
from dsense.storage import digest
from dsense.store.cells import Cells, StoredRow
from dsense.store.layout import CLEAN_WAVEFORM

_FEWEST_FRAMES = 10  # for each component
_MOST_STORED_SECONDS = 3_600


@dataclass(frozen=True)
class _Piece:
    """`read` gives its (sample,) on a worker, and `key` names its content."""

    id: str
    likeness: str
    key: str
    n_samples: int
    read: Callable[[], NDArray]


@dataclass(frozen=True)
class FittedMixture:
    """With each pass's mean log-likelihood per frame, in nats."""

    mixture: Mixture
    n_frames: int
    likelihoods: list[float]


class CleanSpeech:
    """A recording counts once, however many noises it was mixed with.

    `place` is where it is from, `advice` what to do if there is too little, and `failures` what
    could not be used."""

    def __init__(
        self,
        place: Path,
        advice: str,
        stft: Stft,
        pieces: Sequence[_Piece],
        failures: Sequence[Failure] = (),
    ) -> None:
        self._place, self._stft, self._pieces, self.failures = place, stft, pieces, failures
        self._advice, self.likenesses = advice, {each.likeness for each in pieces}
        self.key = digest([each.key for each in pieces])
        self.n_recordings = len({each.id for each in pieces})
        self.n_frames = sum(map(self._count_frames, pieces))
        self._fitted: dict[tuple[int, int, int], FittedMixture] = {}

    @classmethod
    def of_files(cls, cluster: Cluster, corpus: Corpus, stft: Stft, advice: str) -> Self:
        files = {each.id: each.clean for each in corpus.recordings if each.clean}
        names = {each.id: each.columns.get("speech") for each in corpus.recordings}
        probed, rate_hz = Probed(cluster, files.values()), stft.sample_rate_hz
        sources, failures = dict[str, list[Source]](), list(corpus.rejected)
        for id, file in files.items():
            try:
                probed[file].require_samples()
                audio = probed[file]
                sources.setdefault(names[id] or audio.likeness, sources_of(id, audio, None, {}))
            except Exception as error:
                failures.append(Failure.of(id, error))
        pieces = [
            _Piece(
                each.id,
                each.noisy.audio.likeness,
                digest(each.noisy.audio.digest, each.channel, each.noisy.index),
                each.noisy.count_samples(rate_hz),
                partial(each.noisy.read, each.channel, rate_hz),
            )
            for each in itertools.chain(*sources.values())
        ]
        return cls(corpus.source, advice, stft, pieces, sorted(failures))

    @classmethod
    def of_rows(cls, cells: Cells, rows: Sequence[StoredRow], advice: str) -> Self:
        """Up to an hour of them."""
        distinct = {(x.row.clean_recording, x.row.channel, x.row.start_sample): x for x in rows}
        pieces = [
            _Piece(
                each.row.recording,
                each.row.speech,
                digest(each.checksums[CLEAN_WAVEFORM]),
                each.row.n_samples,
                partial(cells.read, each, CLEAN_WAVEFORM),
            )
            for each in distinct.values()
        ]
        most = _MOST_STORED_SECONDS * cells.stft.sample_rate_hz
        pieces = batched(sorted(pieces, key=lambda x: x.key), lambda x: x.n_samples, most)[0]
        return cls(cells.path, advice, cells.stft, pieces)

    def fit(self, cluster: Cluster, components: int, passes: int, seed: int) -> FittedMixture:
        if (components, passes, seed) not in self._fitted:
            self._fitted[components, passes, seed] = self._fit(cluster, components, passes, seed)
        return self._fitted[components, passes, seed]

    def require_enough(self, n_frames: int, components: int) -> None:
        if n_frames < (fewest := _FEWEST_FRAMES * components):
            raise DsenseError(
                f"{self._place}: {counted(n_frames, 'frame')} of clean speech are too few for "
                f"{components} components, which need {fewest:,}, or "
                f"{fewest * self._stft.hop_seconds:.0f} s. {self._advice}"
            )

    def _count_frames(self, piece: _Piece) -> int:
        return self._stft.count_frames(piece.n_samples)

    def _fit(self, cluster: Cluster, components: int, passes: int, seed: int) -> FittedMixture:
        size = frames_per_partition(self.n_frames)
        parts = [(batch, self._stft) for batch in batched(self._pieces, self._count_frames, size)]
        frames = Partitions.load(cluster, "Loading speech", _load, parts)
        [sizes] = frames.sum(_size) if parts else [[]]
        self.require_enough(sum(sizes), components)  # digital silence is left out by now
        seeds = _seeds(frames, sizes, components, seed)
        cluster.progress.start("Fitting the mixture")
        likelihoods, steps = [], refine(seeds, lambda mixture: frames.sum(expectation, mixture))
        for _ in range(passes):
            mixture, likelihood = next(steps)
            likelihoods.append(round(likelihood, 3))
            cluster.progress.update(len(likelihoods) / passes)
        return FittedMixture(mixture, sum(sizes), likelihoods)


def _load(pieces: list[_Piece], stft: Stft) -> NDArray:
    return np.concatenate([log_spectra(each.read(), stft) for each in pieces])


def _size(frames: NDArray) -> tuple[list[int]]:
    return ([len(frames)],)


def _seeds(frames: Partitions, sizes: list[int], count: int, seed: int) -> NDArray:
    """(count, frequency) frames, drawn evenly from all the partitions."""
    chosen = np.random.default_rng(seed).choice(sum(sizes), count, replace=False)
    starts = itertools.accumulate(sizes, initial=0)
    picks = [
        frames.cluster.submit(_pick, chosen - start, given=(future,))
        for future, start in zip(frames.futures, starts, strict=False)
    ]
    return np.concatenate([result_of(frames.cluster.client, pick) for pick in picks])


def _pick(positions: NDArray, frames: NDArray) -> NDArray:
    return frames[positions[(positions >= 0) & (positions < len(frames))]]
