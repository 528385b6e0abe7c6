"""A random sample of the training frames, drawn on the workers."""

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
    """The `most` frames with the lowest random `priorities`. Samples of parts can be added.

    `points` is (frame, feature) and `labels` is (frame, frequency). `origins` is (frame, 3). It
    numbers each frame's speaker, its clean recording, and the third of the block that it lies in.
    """

    most: int
    priorities: NDArray
    points: NDArray
    labels: NDArray
    origins: NDArray

    def __add__(self, other: "FrameSample") -> "FrameSample":
        kept = np.argsort(np.r_[self.priorities, other.priorities], kind="stable")[: self.most]
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return FrameSample(self.most, *(np.concatenate(pair)[kept] for pair in pairs))

    def folds(self, count: int) -> NDArray:
        """Assign each frame to one of `count` folds for cross-validation, as (frame,) numbers.

        Whole speakers stay together if possible, or else recordings, or else stretches of time.
        Near copies of a frame in two folds would favour narrow kernels.
        """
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
        return self.priorities, self.points, self.labels, self.origins


def draw_frames(
    blocks: Iterable[Spectra], groups: Sequence[str], context_frames: int, most: int, seed: int
) -> tuple[FrameSample]:
    """Draw up to `most` frames with the feature `groups`. Digital silence is left out."""
    sample = None
    for block in blocks:
        label, speaker, recording = (int(digest(name), 16) >> 1 for name in block.origin)
        priorities = np.random.default_rng([seed, label]).random(len(block.noisy))
        highest = sample.priorities[-1] if sample and len(sample.priorities) == most else 1
        frames = np.argsort(priorities)
        frames = frames[(priorities[frames] < highest) & block.noisy[frames].any(axis=1)][:most]
        if sample and not len(frames):
            continue
        masks = filled_masks(block) if "masks" in groups else None
        values = Features(block.noisy_waveform, block.stft, masks).gather(groups)
        labels = speech_exceeds_noise(block.stft.analyse(block.clean_waveform), block.noisy)
        origins = np.broadcast_arrays(speaker, recording, frames * _THIRDS // len(priorities))
        drawn = FrameSample(
            most,
            priorities[frames],
            with_context(values, frames, context_frames),
            labels[frames],
            np.stack(origins, axis=1),
        )
        sample = sample + drawn if sample else drawn
    assert sample
    return (sample,)
