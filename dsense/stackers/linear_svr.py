"""Linear support vector regression per frequency, from a whole frame of masks to the oracle's.

Each frequency minimises LIBLINEAR's primal:

    |w|^2 / 2 + C * sum(max(0, |target - w . [x, 1]| - epsilon)^2)
"""

from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsense.dsp.masks import PowerRatio, pack, rounded
from dsense.stackers.base import Arrays, Spectra
from dsense.stackers.svm_solver import Examples, Loss, blocks, moments
from dsense.stackers.whole_frame import WholeFrame


class LinearSvr(WholeFrame):
    version: ClassVar[int] = 1

    epsilon: float = Field(default=0.1, ge=0, lt=0.5)

    def partition(self, rows: Iterable[Spectra]) -> Examples:
        pairs = [(pack(self.frame_features(row)), pack(row.oracle)) for row in rows]
        return Examples(*map(np.concatenate, zip(*pairs, strict=True)))

    def objective(self) -> tuple[Loss, Callable[..., tuple]]:
        return self._outside_tube, _even_moments

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        return rounded(np.clip(self.frame_features(spectra) @ arrays["weights"].T, 0, 1))

    def _outside_tube(
        self, examples: Examples, outputs: NDArray, weights: NDArray
    ) -> tuple[NDArray, ...]:
        """What `hinge` gives, for this loss."""
        loss, active = np.zeros(len(weights)), np.zeros(len(weights))
        gradient = np.zeros(weights.shape, np.float32)
        for features, targets in blocks(examples, outputs):
            excess = features @ weights.T - targets
            excess -= np.clip(excess, -self.epsilon, self.epsilon)
            loss += np.square(excess).sum(axis=0, dtype=np.float64)
            active += np.count_nonzero(excess, axis=0)
            gradient += excess.T @ features
        return loss, 2 * gradient, active


def _even_moments(examples: Examples) -> tuple[NDArray, NDArray]:
    return moments(examples._replace(targets=np.full_like(examples.targets, pack(np.ones(1))[0])))
