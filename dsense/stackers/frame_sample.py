"""A random sample of the training frames, drawn on the workers, and its folds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.features import Features, with_context
from dsense.dsp.masks import speech_exceeds_noise
from dsense.fs.content import digest
from dsense.stackers.base import Spectra, filled_masks

_THIRDS = 3


@dataclass(frozen=True)
class FrameSample:
    """The frames that drew the lowest `lots`, in their order; so samples of parts add up to a
    sample of the whole.

    `points` is (frame, feature) and `labels` (frame, frequency). `origins` is (frame, 3): numbers
    for the speaker, for the clean recording, and for which third of its row a frame is in.
    """

    most: int
    lots: NDArray
    points: NDArray
    labels: NDArray
    origins: NDArray

    def __add__(self, other: "FrameSample") -> "FrameSample":
        kept = np.argsort(np.r_[self.lots, other.lots], kind="stable")[: self.most]
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return FrameSample(self.most, *(np.concatenate(pair)[kept] for pair in pairs))

    def folds(self, count: int) -> NDArray:
        """(frame,) numbers. A fold is whole speakers, else whole recordings, else stretches of
        time: neighbouring frames, or one sentence in two noises, would flatter narrow kernels."""
        for origins in self.origins.T:
            _, group, sizes = np.unique(origins, return_inverse=True, return_counts=True)
            if len(sizes) >= count and sizes.max() <= len(origins) / 2:
                break
        fold_of, filled = np.zeros(len(sizes), int), np.zeros(count)
        for largest in np.argsort(-sizes, kind="stable"):
            fold_of[largest] = filled.argmin()
            filled[fold_of[largest]] += sizes[largest]
        return fold_of[group]

    def _arrays(self) -> tuple[NDArray, ...]:
        return self.lots, self.points, self.labels, self.origins


def draw_frames(
    rows: Iterable[Spectra], groups: Sequence[str], reach: int, most: int, seed: int
) -> tuple[FrameSample]:
    """Frames of digital silence have nothing to teach, and are left out."""
    sample = None
    for row in rows:
        label, speaker, recording = (int(digest(name), 16) >> 1 for name in row.origin)
        lots = np.random.default_rng([seed, label]).random(len(row.noisy))
        highest = sample.lots[-1] if sample and len(sample.lots) == most else 1
        frames = np.argsort(lots)
        frames = frames[(lots[frames] < highest) & row.noisy[frames].any(axis=1)][:most]
        if sample and not len(frames):
            continue
        masks = filled_masks(row) if "masks" in groups else None
        values = Features(row.noisy_waveform, row.stft, masks).gather(groups)
        labels = speech_exceeds_noise(row.stft.analyse(row.clean_waveform), row.noisy)
        origins = np.broadcast_arrays(speaker, recording, frames * _THIRDS // len(lots))
        drawn = FrameSample(
            most,
            lots[frames],
            with_context(values, frames, reach),
            labels[frames],
            np.stack(origins, axis=1),
        )
        sample = sample + drawn if sample else drawn
    assert sample
    return (sample,)
