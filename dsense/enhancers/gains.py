"""Ephraim & Malah's gain rules (1984, 1985), in a form that compiled loops can vectorise.

Both are `wiener * sqrt((v + excess(v)) / v)` with `v = wiener * posterior_snr`. The excess is
smooth and bounded, so a polynomial in `2v / (v + 3) - 1` stands in for the special functions,
to within 1e-5 of the gain.
"""

import functools
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

from dsense.dsp.compiling import inline
from dsense.dsp.fast_math import ONE

Curve = tuple[np.float32, ...]
Real = Any  # a compiled scalar, in the caller's precision

_KNEE = np.float32(3)


@functools.cache
def curve_of(is_logarithmic: bool) -> Curve:
    """Return the polynomial of the log-amplitude estimator, or else of the amplitude estimator."""
    from scipy.special import exp1, i0e, i1e  # slow to import

    def excess(u: NDArray) -> NDArray:
        v = _KNEE * (1 + u) / (1 - u)
        if is_logarithmic:
            return v * np.expm1(exp1(v))
        return np.pi / 4 * ((1 + v) * i0e(v / 2) + v * i1e(v / 2)) ** 2 - v

    series = Chebyshev.interpolate(excess, deg=11)
    return tuple(series.convert(kind=Polynomial).coef[::-1].astype(np.float32))


@inline
def estimator_gain(curve: Curve, prior_snr: Real, posterior_snr: Real) -> Real:
    """Return the amplitude gain, which may exceed 1. Both SNRs are power ratios, not dB."""
    wiener = prior_snr / (ONE + prior_snr)
    v = wiener * posterior_snr
    u = (v - _KNEE) / (v + _KNEE)
    square, odd, even = u * u, curve[0], curve[1]
    for at in range(2, len(curve), 2):  # a processor runs these two sums in parallel
        odd, even = odd * square + curve[at], even * square + curve[at + 1]
    return wiener * np.sqrt(ONE + (odd * u + even) / v)


@inline
def decision_directed(previous: Real, posterior_snr: Real, smoothing: Real, floor: Real) -> Real:
    """Return the prior SNR, from the SNR estimated in the `previous` frame. None is in dB."""
    observed = np.maximum(posterior_snr, ONE) - ONE
    return np.maximum(smoothing * previous + (ONE - smoothing) * observed, floor)
