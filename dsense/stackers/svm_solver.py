"""Many linear SVMs with the same input, solved together from sums over partitions.

Each output minimises LIBLINEAR's primal objective, with the intercept as the last weight:

    |w|^2 / 2 + C * sum(cost * max(0, 1 - label * (w . [x, 1]))^2)

Every output runs its own L-BFGS. All outputs share each pass over the data, which is two matrix
products. They also share one Gram matrix, which gives a first estimate of their Hessians. A pass
keeps no state, so a partition can be spilled to disk, or lost and read again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads linalg only at first use
from numpy.typing import NDArray

from dsense.dsp.compiling import compiled
from dsense.dsp.masks import unpack
from dsense.stackers.base import SumOver

_FRAMES_AT_ONCE = 2_048
_GRAM_STRIDE = 3  # neighbouring frames are similar, and the Hessians are only an estimate
_HISTORY = 12
# An output's last step needs no pass to check it, and divides its gap by about this factor.
_LAST_STEP_GAIN = 4
_SUFFICIENT_DECREASE = 1e-4


class Examples(NamedTuple):
    """Training frames. Arrays of floats are packed with `masks.pack`."""

    features: NDArray
    """(frame, feature), the last feature being 1."""
    targets: NDArray
    """(frame, output). For `hinge`, the sign is the label, and the size is the cost of an error."""


Loss = Callable[[Examples, NDArray, NDArray], tuple[NDArray, ...]]


def chunks(examples: Examples, outputs: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield float32 features and targets, some frames at a time. The features share one buffer."""
    # With few outputs, memory limits the speed of a pass, so a chunk should fit in the cache.
    size = min(max(8 * len(outputs), 64), _FRAMES_AT_ONCE)
    buffer = np.empty((size, examples.features.shape[1]), np.float32)
    for start in range(0, len(examples.features), size):
        features, targets = (array[start : start + size] for array in examples)
        yield unpack(features, buffer[: len(features)]), unpack(targets.take(outputs, axis=1))


def moments(examples: Examples) -> tuple[NDArray, NDArray]:
    """The sums for `Curvature.of`: a (feature, feature) Gram matrix, and the (output, feature)
    sum of the frames. Both are weighted by the costs."""
    n_outputs, n_features = examples.targets.shape[1], examples.features.shape[1]
    gram, sums = np.zeros((n_features, n_features)), np.zeros((n_outputs, n_features))
    for features, targets in chunks(examples, np.arange(n_outputs)):
        costs = np.abs(targets)
        sums += costs.T @ features
        sample = features[::_GRAM_STRIDE] * np.sqrt(costs[::_GRAM_STRIDE].mean(axis=1))[:, None]
        gram += sample.T @ sample
    return gram, sums


def hinge(examples: Examples, outputs: NDArray, weights: NDArray) -> tuple[NDArray, ...]:
    """The squared hinge loss of float32 (output, feature) `weights`, for some of the outputs.

    Returns
    -------
    loss : (output,)
    gradient : (output, feature)
    active : (output,)
        Total cost of the frames inside the margin.
    """
    loss, active = np.zeros(len(weights)), np.zeros(len(weights))
    gradient, is_nonzero = np.zeros(weights.shape, np.float32), weights.any()
    for features, targets in chunks(examples, outputs):
        residuals = features @ weights.T if is_nonzero else np.zeros(targets.shape, np.float32)
        _margins_to_residuals(residuals, targets, loss, active)
        gradient += residuals.T @ features
    return loss, -2 * gradient, active


@compiled(nogil=True, fastmath=True)
def _margins_to_residuals(
    values: NDArray, targets: NDArray, loss: NDArray, active: NDArray
) -> None:
    """Replace (frame, output) margins by target * slack, and add to the two (output,) sums."""
    zero, one = np.float32(0), np.float32(1)
    for frame in range(len(values)):
        for output in range(values.shape[1]):
            target, margin = targets[frame, output], values[frame, output]
            slack = max(one - (margin if target > 0 else -margin), zero)
            values[frame, output] = target * slack
            loss[output] += abs(target) * slack * slack
            active[output] += abs(target) if slack > 0 else zero


@dataclass(frozen=True)
class Curvature:
    """An estimate of each output's Hessian, per unit of cost.

    It is a covariance that all outputs share, plus the outer product of the output's mean frame.
    `variances` (feature,) and the columns of `basis` are the eigenvalues and eigenvectors of that
    covariance. `means` (output, feature) are in that basis.
    """

    variances: NDArray
    basis: NDArray
    means: NDArray

    @classmethod
    def of(cls, gram: NDArray, sums: NDArray) -> "Curvature":
        second = gram / max(gram[-1, -1], 1e-30)
        covariance = (second - np.outer(second[-1], second[-1])).astype(np.float32)
        variances, basis = scipy.linalg.eigh(covariance, driver="evd")
        means = (sums / np.maximum(sums[:, -1:], 1e-30)).astype(np.float32)
        return cls(np.maximum(variances, 0), basis, means @ basis)

    def inverse(self, outputs: NDArray, scales: NDArray) -> Callable[[NDArray], NDArray]:
        """Solve (1 + scale * Hessian) x = b for (output, feature) b (Sherman-Morrison)."""
        diagonal = 1 + scales[:, None] * self.variances
        means = np.sqrt(scales[:, None]) * self.means[outputs]
        solved = means / diagonal
        norms = 1 + _dot(means, solved)
        return lambda rows: rows / diagonal - (_dot(solved, rows) / norms)[:, None] * solved


class Solution(NamedTuple):
    """Float32 (output, feature) `weights`. `unconverged` counts outputs that ran out of passes."""

    weights: NDArray
    passes: int
    unconverged: int


def solve(
    sum_over: SumOver,
    curvature: Curvature,
    c: float,
    loss: Loss = hinge,
    start: NDArray | None = None,
    tolerance: float = 1e-4,
    on_pass: Callable[[float], None] = lambda done: None,
    max_passes: int = 200,
) -> Solution:
    """Minimise each output's objective, to within a relative error of about `tolerance`.

    `start` is a first (output, feature) guess. `on_pass` is called with the fraction that is done.
    """
    basis, n_outputs = curvature.basis, len(curvature.means)

    def evaluate(outputs: NDArray, points: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        total, gradient, active = sum_over(loss, outputs, points @ basis.T)
        scales = (2 * c * active).astype(np.float32)
        return _dot(points, points) / 2 + c * total, points + c * (gradient @ basis), scales

    # The search runs in the covariance's eigenbasis, where the guessed Hessians are cheap.
    points = np.zeros((n_outputs, len(basis)), np.float32) if start is None else start @ basis
    running = np.arange(n_outputs)
    objectives, gradients, scales = evaluate(running, points)
    history: list[tuple[NDArray, NDArray]] = []  # only for the running outputs
    steps, gains = np.ones(n_outputs, np.float32), np.full(n_outputs, np.inf)
    passes, spent, threshold = 1, 0, _LAST_STEP_GAIN * tolerance
    while True:
        directions = _descent(
            gradients[running], curvature.inverse(running, scales[running]), history
        )
        slopes = _dot(gradients[running], directions)
        # The predicted gain can be small by chance, so the last real one must be small too.
        gaps = np.maximum(-slopes / 2, gains[running] / 4) / np.maximum(objectives[running], 1e-30)
        going = (gaps > threshold) & (slopes < 0) & (steps[running] > 1e-6)
        # A pass divides a gap by about e. Its cost is proportional to the outputs still running.
        spent += len(running)
        on_pass(spent / (spent + np.sum(1 + np.log(np.minimum(gaps[going], 1) / threshold))))
        if not going.all():
            points[running[~going]] += steps[running[~going], None] * directions[~going]
            running, directions, slopes = running[going], directions[going], slopes[going]
            history = [(move[going], change[going]) for move, change in history]
        if not len(running) or passes == max_passes:
            return Solution(points @ basis.T, passes, len(running))

        moves = steps[running, None] * directions
        trials = points[running] + moves
        new_objectives, new_gradients, new_scales = evaluate(running, trials)
        passes += 1
        # A rejected trial still measures the curvature along its direction.
        history = [*history[1 - _HISTORY :], (moves, new_gradients - gradients[running])]
        decrease = objectives[running] - new_objectives
        better = decrease >= -_SUFFICIENT_DECREASE * steps[running] * slopes
        steps[running] = np.where(better, 1, steps[running] / 2)
        moved = running[better]
        points[moved], gradients[moved] = trials[better], new_gradients[better]
        objectives[moved], scales[moved] = new_objectives[better], new_scales[better]
        gains[running] = np.abs(decrease)


def _dot(left: NDArray, right: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", left, right)


def _descent(
    gradients: NDArray, guess: Callable[[NDArray], NDArray], pairs: list[tuple[NDArray, NDArray]]
) -> NDArray:
    """The L-BFGS two-loop recursion, row by row; every array is (output, feature)."""
    directions = -gradients
    shares = []
    for move, change in reversed(pairs):
        product = _dot(move, change)
        inverse = np.divide(1, product, out=np.zeros_like(product), where=product > 0)
        share = inverse * _dot(move, directions)
        directions -= share[:, None] * change
        shares.append((inverse, share))
    directions = guess(directions)
    if pairs:
        move, change = pairs[-1]
        product, guessed = _dot(move, change), _dot(change, guess(change))
        directions *= np.divide(product, guessed, out=np.ones_like(product), where=product > 0)[
            :, None
        ]
    for (move, change), (inverse, share) in zip(pairs, reversed(shares), strict=True):
        directions += (share - inverse * _dot(change, directions))[:, None] * move
    return directions
