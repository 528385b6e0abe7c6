"""Trained classifiers for all the frequencies, as arrays that describe themselves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat
from scipy.special import expit

from dsense.dsp.features import Features, Group, count_values, with_context
from dsense.dsp.stft import Stft
from dsense.settings import Settings
from dsense.stats.kernels import Kernel, kernel_matrix

_FRAMES_AT_ONCE = 1_024


class Design(Settings):
    """`is_soft` says that the classifiers' sums are log-odds, and are to be used as such."""

    stft: Stft
    features: tuple[Group, ...] = Field(min_length=1)
    context_frames: NonNegativeInt
    n_members: NonNegativeInt
    kernel: Kernel
    length: PositiveFloat
    is_soft: bool

    def count_features(self) -> int:
        values = sum(count_values(name, self.stft, self.n_members) for name in self.features)
        return values * (self.context_frames + 1)


@dataclass(frozen=True)
class Bank:
    """Features less their (feature,) `centres`, times their `scales`, are compared with the
    (vector, feature) `vectors`. `weights` is (frequency, vector + 1), ending in the intercept."""

    design: Design
    centres: NDArray
    scales: NDArray
    vectors: NDArray
    weights: NDArray

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray]) -> Self:
        """Raises `KeyError` or `ValueError` unless these are some bank's `arrays`."""
        design = Design.model_validate_json(str(arrays["design"]))
        bank = cls(design, *(arrays[name] for name in ("centres", "scales", "vectors", "weights")))
        shapes = {bank.centres.shape, bank.scales.shape, bank.vectors.shape[1:]}
        expected = (len(design.stft.frequencies_hz), len(bank.vectors) + 1)
        if shapes != {(design.count_features(),)} or bank.weights.shape != expected:
            raise ValueError("its arrays do not fit its settings")
        return bank

    def arrays(self) -> dict[str, NDArray]:
        return vars(self) | {"design": np.array(self.design.model_dump_json())}

    def gain(self, samples: NDArray, masks: NDArray | None = None) -> NDArray:
        """Map (sample,) to (frame, frequency): the probability of speech, or else 0 or 1."""
        design = self.design
        groups = Features(samples, design.stft, masks).gather(design.features)
        sums = np.empty((len(groups[0]), len(self.weights)), np.float32)
        for frames in np.array_split(np.arange(len(sums)), len(sums) // _FRAMES_AT_ONCE + 1):
            points = with_context(groups, frames, design.context_frames) - self.centres
            near = kernel_matrix(design.kernel, design.length, points * self.scales, self.vectors)
            sums[frames] = near @ self.weights[:, :-1].T + self.weights[:, -1]
        return expit(sums) if design.is_soft else (sums >= 0).astype(np.float32)
