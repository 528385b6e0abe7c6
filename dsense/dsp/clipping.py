"""Counting clipped samples, at whatever level a later gain has left them.

Unclipped sound has ever fewer samples towards its peak. Clipping piles them up at one level.
"""

import numpy as np
from numpy.typing import NDArray

_DITHER = 2.5 / 2**15
_FLAT_WITHIN = (0.001, 0.01)  # of the peak; between these, the dither decides
_BENEATH = 0.1  # of the peak
_LEAST_PEAKS, _LEAST_PILE = 3, 0.5


def count_clipped(samples: NDArray) -> int:
    """The number of clipped samples in (sample,). Each polarity may clip at its own level."""
    return _flat_tops(samples) + _flat_tops(-samples)


def _flat_tops(samples: NDArray) -> int:
    if (peak := float(samples.max(initial=0))) <= 0:
        return 0
    tolerance = min(max(_DITHER / peak, _FLAT_WITHIN[0]), _FLAT_WITHIN[1])
    high = np.flatnonzero(samples >= peak * (1 - _BENEATH))
    flat = high[samples[high] >= peak * (1 - tolerance)]
    n_peaks, n_beneath = 1 + np.count_nonzero(np.diff(flat) > 1), len(high) - len(flat)
    is_pile = len(flat) > n_peaks >= _LEAST_PEAKS and len(flat) >= _LEAST_PILE * n_beneath > 0
    return len(flat) if is_pile else 0
