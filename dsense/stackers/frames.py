"""The members' masks as a classifier's input: one row of features for each frame."""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsense.dsp.masks import speech_dominates
from dsense.dsp.stft import Stft
from dsense.settings import ANY_CASE
from dsense.stackers.base import Spectra, Stacker, filled_masks


class FrameStacker(Stacker):
    """Sees each frame's masks, as they are or made binary, and `context_frames` on either side."""

    features: Annotated[Literal["continuous", "binary"], ANY_CASE] = "continuous"
    context_frames: int = Field(default=0, ge=0, le=4)

    def frame_features(self, spectra: Spectra) -> NDArray:
        """float32 (frame, layer * frequency + 1), ending in a 1.

        Layers run through the members, then through the frames of context. A row's first and last
        frames stand in for those beyond them.
        """
        masks = filled_masks(spectra)
        values = speech_dominates(masks) if self.features == "binary" else masks
        reach, n_frames = self.context_frames, masks.shape[1]
        padded = np.pad(values, ((0, 0), (reach, reach), (0, 0)), "edge") if reach else values
        layers = [each[shift:][:n_frames] for shift in range(2 * reach + 1) for each in padded]
        return np.hstack([*layers, np.ones((n_frames, 1), np.float32)])

    def count_features(self, stft: Stft, n_members: int) -> int:
        return (2 * self.context_frames + 1) * n_members * len(stft.frequencies_hz) + 1
