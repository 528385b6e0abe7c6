"""Kernels, and a bank of trained kernel classifiers with one for each frequency."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat
from scipy.special import expit

from dsense.dsp.features import Features, Group, count_values, with_context
from dsense.dsp.stft import Stft
from dsense.settings import Settings

Kernel = Literal["linear", "quadratic", "cubic", "gaussian", "laplace", "cauchy"]
KERNELS: tuple[Kernel, ...] = get_args(Kernel)

_OF_PRODUCTS: dict[str, Callable[[NDArray], NDArray]] = {
    "linear": lambda products: products,
    "quadratic": lambda products: np.square(1 + products),
    "cubic": lambda products: np.square(1 + products) * (1 + products),
}
_OF_SQUARED_DISTANCES: dict[str, Callable[[NDArray], NDArray]] = {
    "gaussian": lambda squares: np.exp(-np.minimum(squares, 30)),  # subnormal numbers are slow
    "laplace": lambda squares: np.exp(-np.sqrt(np.minimum(squares, 900))),
    "cauchy": lambda squares: 1 / (1 + squares),
}

_POINTS_AT_ONCE, _FRAMES_AT_ONCE, _MEDIAN_POINTS = 512, 1_024, 500


def kernel_matrix(name: str, length: float, points: NDArray, vectors: NDArray) -> NDArray:
    """Map (point, feature) and (vector, feature) to a float32 (point, vector) kernel matrix.

    As in Tipping's work, the features are divided by `length` first.

    >>> kernel_matrix("cauchy", 2.0, np.zeros((1, 1)), np.array([[0.0], [2.0]]))
    array([[1. , 0.5]], dtype=float32)
    """
    matrix = np.empty((len(points), len(vectors)), np.float32)
    for start in range(0, len(points), _POINTS_AT_ONCE):
        chunk = points[start : start + _POINTS_AT_ONCE]
        if name in _OF_PRODUCTS:
            values = _OF_PRODUCTS[name](chunk @ vectors.T / length**2)
        else:
            values = _OF_SQUARED_DISTANCES[name](_squared_distances(chunk, vectors) / length**2)
        matrix[start : start + len(chunk)] = values
    return matrix


def median_distance(points: NDArray) -> float:
    """The median distance between shuffled (point, feature) points, or 1 if all are equal."""
    some = points[:_MEDIAN_POINTS]
    squares = _squared_distances(some, some)[np.triu_indices(len(some), 1)]
    return float(np.sqrt(np.median(squares))) or 1.0


def _squared_distances(points: NDArray, vectors: NDArray) -> NDArray:
    own, other = (np.einsum("pf,pf->p", each, each) for each in (points, vectors))
    return np.maximum(own[:, None] + other - 2 * (points @ vectors.T), 0)


class Design(Settings):
    """A bank's settings. With `is_soft`, it outputs probabilities and not decisions."""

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
    """A kernel classifier for each frequency. Its arrays include its settings, so it runs alone.

    Features are standardised by (feature,) `centres` and `scales`, then compared with the (vector,
    feature) `vectors`. `weights` is (frequency, vector + 1), with the intercept last.
    """

    design: Design
    centres: NDArray
    scales: NDArray
    vectors: NDArray
    weights: NDArray

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray]) -> Self:
        """Rebuild a bank from its `arrays()`. Other arrays raise `KeyError` or `ValueError`."""
        design = Design.model_validate_json(str(arrays["design"]))
        bank = cls(design, *(arrays[name] for name in ("centres", "scales", "vectors", "weights")))
        shapes = {bank.centres.shape, bank.scales.shape, bank.vectors.shape[1:]}
        expected = (len(design.stft.frequencies_hz), len(bank.vectors) + 1)
        if shapes != {(design.count_features(),)} or bank.weights.shape != expected:
            raise ValueError("its arrays do not fit its settings")
        return bank

    def arrays(self) -> dict[str, NDArray]:
        """The arrays to save."""
        return vars(self) | {"design": np.array(self.design.model_dump_json())}

    def gain(self, samples: NDArray, masks: NDArray | None = None) -> NDArray:
        """Map (sample,) to the (frame, frequency) probability of speech, or to 0 or 1."""
        design = self.design
        groups = Features(samples, design.stft, masks).gather(design.features)
        sums = np.empty((len(groups[0]), len(self.weights)), np.float32)
        for frames in np.array_split(np.arange(len(sums)), len(sums) // _FRAMES_AT_ONCE + 1):
            points = with_context(groups, frames, design.context_frames) - self.centres
            near = kernel_matrix(design.kernel, design.length, points * self.scales, self.vectors)
            sums[frames] = near @ self.weights[:, :-1].T + self.weights[:, -1]
        return expit(sums) if design.is_soft else (sums >= 0).astype(np.float32)
