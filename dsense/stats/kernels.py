"""Kernels, in Tipping's conventions: each is a function of features divided by a length."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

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

_ROWS_AT_ONCE, _MEDIAN_POINTS = 512, 500


def kernel_matrix(name: str, length: float, points: NDArray, vectors: NDArray) -> NDArray:
    """Map (point, feature) and (vector, feature) to float32 (point, vector)."""
    matrix = np.empty((len(points), len(vectors)), np.float32)
    for start in range(0, len(points), _ROWS_AT_ONCE):
        block = points[start : start + _ROWS_AT_ONCE]
        if name in _OF_PRODUCTS:
            values = _OF_PRODUCTS[name](block @ vectors.T / length**2)
        else:
            values = _OF_SQUARED_DISTANCES[name](_squared_distances(block, vectors) / length**2)
        matrix[start : start + len(block)] = values
    return matrix


def median_distance(points: NDArray) -> float:
    """Among the first of (point, feature), which are in random order; 1 if they are all alike."""
    some = points[:_MEDIAN_POINTS]
    squares = _squared_distances(some, some)[np.triu_indices(len(some), 1)]
    return float(np.sqrt(np.median(squares))) or 1.0


def _squared_distances(points: NDArray, vectors: NDArray) -> NDArray:
    own, other = (np.einsum("pf,pf->p", each, each) for each in (points, vectors))
    return np.maximum(own[:, None] + other - 2 * (points @ vectors.T), 0)
