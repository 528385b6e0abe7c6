"""The base of the stackers whose input is one feature vector of masks for each frame."""

from collections.abc import Iterable
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsense.dsp.masks import pack, speech_dominates
from dsense.dsp.stft import Stft
from dsense.settings import ANY_CASE
from dsense.stackers.base import Spectra, Stacker, filled_masks
from dsense.stackers.svm_solver import Examples


class FrameStacker(Stacker):
    """Sees the masks of one frame, and of `context_frames` frames on either side of it."""

    features: Annotated[Literal["continuous", "binary"], ANY_CASE] = "continuous"
    context_frames: int = Field(default=0, ge=0, le=4)

    def targets(self, block: Spectra) -> NDArray:
        """The (frame, frequency) values to learn. By default, whether speech dominates."""
        return speech_dominates(block.oracle)

    def partition(self, blocks: Iterable[Spectra], /) -> Examples:
        pairs = [(pack(self.frame_features(block)), self.targets(block)) for block in blocks]
        return Examples(*map(np.concatenate, zip(*pairs, strict=True)))

    def frame_features(self, spectra: Spectra) -> NDArray:
        """Float32 (frame, feature): the masks by context frame, member and frequency, then a 1.

        The block's first and last frames are repeated where the context reaches beyond them.
        """
        masks = filled_masks(spectra)
        values = speech_dominates(masks) if self.features == "binary" else masks
        reach, n_frames = self.context_frames, masks.shape[1]
        padded = np.pad(values, ((0, 0), (reach, reach), (0, 0)), "edge") if reach else values
        layers = [each[shift:][:n_frames] for shift in range(2 * reach + 1) for each in padded]
        return np.hstack([*layers, np.ones((n_frames, 1), np.float32)])

    def count_features(self, stft: Stft, n_members: int) -> int:
        """The length of one frame's feature vector."""
        return (2 * self.context_frames + 1) * n_members * len(stft.frequencies_hz) + 1
