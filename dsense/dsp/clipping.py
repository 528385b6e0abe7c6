"""Counting clipped samples, at whatever level a later gain has left them.

Unclipped sound has ever fewer samples towards its peak. Clipping piles them up at one level.
"""

import math

import numpy as np
from numpy.typing import NDArray

# Levels are shares of the peak.
_LOWEST, _BAND, _STEP = 0.4, 0.1, 0.01
_DITHER = 2.5 / 2**15  # of full scale
_FLAT_WITHIN = (0.001, 0.01)  # between these, the dither decides
_LEAST_FLAT_TOPS, _LEAST_FLAT_PILE = 3, 0.5
_LEAST_RIPPLED_TOPS, _LEAST_RIPPLED_PILE = 20, 1.3
_CREST_OF_A_TONE = 1.8


def count_clipped(samples: NDArray) -> int:
    """The number of clipped samples in (sample,). Each polarity may clip at its own level."""
    centred = samples - samples.mean()
    count, spread = 0, math.sqrt(centred @ centred / len(centred))
    for signed in (centred, -centred):
        if (peak := float(signed.max(initial=0))) > 0:
            places = np.flatnonzero(signed > _LOWEST * peak)
            levels = signed[places] / peak
            # A steady tone lingers near its peak too, though not exactly at it.
            is_tone = peak < _CREST_OF_A_TONE * spread
            count += _flat(places, levels, peak) or (0 if is_tone else _rippled(places, levels))
    return count


def _flat(places: NDArray, levels: NDArray, peak: float) -> int:
    """Count a pile at the very peak. The samples at `places` have the `levels`."""
    top = places[levels >= 1 - min(max(_DITHER / peak, _FLAT_WITHIN[0]), _FLAT_WITHIN[1])]
    n_beneath = np.count_nonzero(levels >= 1 - _BAND) - len(top)
    is_pile = len(top) >= _LEAST_FLAT_PILE * n_beneath > 0
    return len(top) if is_pile and len(top) > _count_runs(top) >= _LEAST_FLAT_TOPS else 0


def _rippled(places: NDArray, levels: NDArray) -> int:
    """Count a wider pile below the peak. Resampling and codecs make a flat top ripple."""
    width, n_steps = round(_BAND / _STEP), round((1 - _LOWEST) / _STEP)
    counts = np.bincount(((levels - _LOWEST) / _STEP).astype(int), minlength=n_steps)
    sums, apart = np.convolve(counts, np.ones(width), "valid"), width * 3 // 2
    excess = sums[apart:] - _LEAST_RIPPLED_PILE * sums[:-apart]
    start = int(excess.argmax())
    top = places[levels >= _LOWEST + (start + apart) * _STEP]
    overshoots = counts[n_steps - 1 :].sum() < len(top) / width
    is_pile = excess[start] > 0 and sums[start] > 0 and overshoots
    return len(top) if is_pile and _count_runs(top) >= _LEAST_RIPPLED_TOPS else 0


def _count_runs(places: NDArray) -> int:
    return 1 + int(np.count_nonzero(np.diff(places) > 1))
