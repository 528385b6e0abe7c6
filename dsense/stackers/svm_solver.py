"""Many linear SVMs that share their input, solved together from sums over partitions.

Each output minimises LIBLINEAR's primal, with the intercept as the last weight:

    |w|^2 / 2 + C * sum(cost * max(0, 1 - label * (w . [x, 1]))^2)

Every output runs its own L-BFGS, but all share each pass over the data, which is two matrix
products, and one Gram matrix as the first guess at their Hessians. A pass keeps no state, so a
partition can be spilled to disk, or lost and read again.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.masks import unpack
from dsense.stackers.base import SumOver

_FRAMES_AT_ONCE = 2_048
_HISTORY = 12
_SUFFICIENT_DECREASE = 1e-4


class Examples(NamedTuple):
    """Both arrays are `masks.pack`ed."""

    features: NDArray
    """(frame, feature), the last feature being 1."""
    targets: NDArray
    """(frame, output): the sign is the label, and the size is the cost of getting it wrong."""


def _blocks(examples: Examples, outputs: NDArray | slice) -> Iterator[tuple[NDArray, NDArray]]:
    for start in range(0, len(examples.features), _FRAMES_AT_ONCE):
        frames = slice(start, start + _FRAMES_AT_ONCE)
        yield unpack(examples.features[frames]), unpack(examples.targets[frames][:, outputs])


def moments(examples: Examples) -> tuple[NDArray, NDArray]:
    """The (feature, feature) Gram matrix, frames weighted by their mean cost, and (output,)
    total costs."""
    gram = np.zeros((examples.features.shape[1],) * 2)
    totals = np.zeros(examples.targets.shape[1])
    for features, targets in _blocks(examples, slice(None)):
        costs = np.abs(targets)
        features *= np.sqrt(costs.mean(axis=1, keepdims=True))
        gram += features.T @ features
        totals += costs.sum(axis=0, dtype=np.float64)
    return gram, totals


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
    gradient = np.zeros(weights.shape, np.float32)
    for features, targets in _blocks(examples, outputs):
        slack = np.maximum(1 - np.sign(targets) * (features @ weights.T), 0)
        pull = targets * slack
        gradient += pull.T @ features
        loss += np.sum(np.abs(pull) * slack, axis=0, dtype=np.float64)
        active += np.einsum("ij,ij->j", targets, np.sign(pull))
    return loss, -2 * gradient, active


@dataclass(frozen=True)
class Curvature:
    """The Gram matrix per unit of cost, as (feature,) eigenvalues and their column vectors."""

    values: NDArray
    vectors: NDArray
    total_costs: NDArray

    @classmethod
    def of(cls, gram: NDArray, total_costs: NDArray) -> "Curvature":
        values, vectors = np.linalg.eigh(gram / max(total_costs.mean(), 1e-30))
        return cls(np.maximum(values, 0), vectors, total_costs)


@dataclass(frozen=True)
class Solution:
    """(output, feature) weights and (output,) objectives; `unsettled` outputs ran out of passes."""

    weights: NDArray
    objectives: NDArray
    passes: int
    unsettled: int


def solve(
    sum_over: SumOver,
    curvature: Curvature,
    c: float,
    *,
    start: NDArray | None = None,
    tolerance: float = 1e-4,
    max_passes: int = 200,
    on_pass: Callable[[float], None] = lambda done: None,
) -> Solution:
    """Minimise until each output's estimated relative distance from its optimum is `tolerance`.

    `on_pass` hears what fraction of the work seems to be done.
    """
    basis = curvature.vectors
    n_outputs = len(curvature.total_costs)

    def evaluate(outputs: NDArray, points: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        loss, gradient, active = sum_over(hinge, outputs, (points @ basis.T).astype(np.float32))
        hessians = 1 + 2 * c * active[:, None] * curvature.values
        return _dot(points, points) / 2 + c * loss, points + c * (gradient @ basis), hessians

    # The search runs in the Gram matrix's eigenbasis, where the guessed Hessians are diagonal.
    points = np.zeros((n_outputs, len(basis))) if start is None else start @ basis
    live = np.arange(n_outputs)
    objectives, gradients, hessians = evaluate(live, points)
    history: deque[tuple[NDArray, NDArray]] = deque(maxlen=_HISTORY)
    steps, gains = np.ones(n_outputs), np.full(n_outputs, np.inf)
    passes, first_distance = 1, 0.0
    while True:
        pairs = [(move[live], change[live]) for move, change in history]
        directions = _descent(gradients[live], hessians[live], pairs)
        slopes = _dot(gradients[live], directions)
        # Either estimate alone can be small by chance.
        gaps = np.maximum(-slopes / 2, gains[live]) / np.maximum(objectives[live], 1e-30)
        going = (gaps > tolerance) & (slopes < 0) & (steps[live] > 1e-6)
        distance = np.log(np.clip(gaps, tolerance, 1) / tolerance).sum()
        first_distance = first_distance or distance
        on_pass(1 - distance / first_distance if first_distance else 1.0)
        live, directions, slopes = live[going], directions[going], slopes[going]
        if not len(live) or passes == max_passes:
            return Solution(points @ basis.T, objectives, passes, len(live))

        trials = points[live] + steps[live, None] * directions
        new_objectives, new_gradients, new_hessians = evaluate(live, trials)
        passes += 1
        # A refused trial still tells the curvature along its direction.
        history.append((np.zeros_like(points), np.zeros_like(points)))
        history[-1][0][live] = trials - points[live]
        history[-1][1][live] = new_gradients - gradients[live]
        decrease = objectives[live] - new_objectives
        better = decrease >= -_SUFFICIENT_DECREASE * steps[live] * slopes
        steps[live] = np.where(better, 1, steps[live] / 2)
        moved = live[better]
        points[moved], gradients[moved] = trials[better], new_gradients[better]
        objectives[moved], hessians[moved] = new_objectives[better], new_hessians[better]
        gains[live] = np.abs(decrease)


def _dot(left: NDArray, right: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", left, right)


def _descent(
    gradients: NDArray, hessians: NDArray, pairs: list[tuple[NDArray, NDArray]]
) -> NDArray:
    """The L-BFGS two-loop recursion, row by row; every array is (output, feature)."""
    directions = -gradients
    shares = []
    for move, change in reversed(pairs):
        bend = _dot(move, change)
        inverse = np.divide(1, bend, out=np.zeros_like(bend), where=bend > 0)
        share = inverse * _dot(move, directions)
        directions -= share[:, None] * change
        shares.append((inverse, share))
    directions /= hessians
    if pairs:
        move, change = pairs[-1]
        bend, guessed = _dot(move, change), _dot(change, change / hessians)
        directions *= np.divide(bend, guessed, out=np.ones_like(bend), where=bend > 0)[:, None]
    for (move, change), (inverse, share) in zip(pairs, reversed(shares), strict=True):
        directions += (share - inverse * _dot(change, directions))[:, None] * move
    return directions
