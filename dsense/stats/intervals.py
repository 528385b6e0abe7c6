"""Paired 95% intervals, from resampling whole speakers or recordings."""

import functools

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

_RESAMPLES = 2_000
_MOST_UNITS = 1_000  # more units are merged into this many random, independent pools


def half_widths(differences: NDArray, weights: NDArray, units: NDArray) -> NDArray | None:
    """The (system,) half-widths of the 95% intervals of weighted mean differences.

    `differences` is (system, recording). `weights` and `units` are (recording,). Recordings with
    the same label in `units` are resampled together. With only one label, the result is None.

    A half-width is Student's t times the bootstrap's standard error. The bootstrap's own
    percentiles are far too narrow when there are few speakers.
    """
    labels, unit_of = np.unique(units, return_inverse=True)
    if (count := min(len(labels), _MOST_UNITS)) < 2:
        return None
    pool_of = np.random.default_rng(0).permutation(len(labels))[unit_of] % count
    sums = np.array([np.bincount(pool_of, each) for each in (weights, *(weights * differences))])
    resampled = sums @ _draws(count)
    errors = np.std(resampled[1:] / resampled[0], axis=1) * np.sqrt(count / (count - 1))
    return stdtrit(count - 1, 0.975) * errors


@functools.lru_cache(maxsize=8)
def _draws(count: int) -> NDArray:
    """(unit, resample): how often each is drawn."""
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return drawn.T.astype(float)
