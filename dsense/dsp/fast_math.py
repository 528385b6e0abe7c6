"""Fast float32 logarithm and exponential, for compiled loops.

numba calls the C library for one value at a time. Plain arithmetic lets a loop be vectorised.
"""

import numpy as np

from dsense.dsp.compiling import inline

ONE = np.float32(1)
_LN_2, _LOG2_E = np.float32(np.log(2)), np.float32(np.log2(np.e))


@inline
def log(value: np.float32) -> np.float32:
    """Return ln(value) to within 1e-5. `value` must be positive and not subnormal."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)  # mantissa in [.71, 1.41)
    mantissa = np.int32(bits - np.int32(exponent << np.int32(23))).view(np.float32)
    z = (mantissa - ONE) / (mantissa + ONE)
    series = z * (np.float32(2) + z * z * (np.float32(2 / 3) + z * z * np.float32(2 / 5)))
    return np.float32(np.int32(exponent)) * _LN_2 + series


@inline
def decay(value: np.float32) -> np.float32:
    """Return exp(-value) for value >= 0, to a relative 1e-5. It stops falling at exp(-50)."""
    bounded = np.minimum(value, np.float32(50))
    halvings = np.int32(bounded * _LOG2_E + np.float32(0.5))
    z = (np.float32(halvings) * _LN_2 - bounded) * np.float32(0.5)
    even = ONE + z * z * np.float32(0.4)
    odd = z * (ONE + z * z * np.float32(1 / 15))
    scale = np.int32(np.int32(np.int32(127) - halvings) << np.int32(23)).view(np.float32)
    return scale * (even + odd) / (even - odd)  # the Pade approximant of exp(2z)
