"""Finding the frequency at which a recording's content ends, whatever its sample rate."""

import numpy as np
import scipy  # which loads fft only at first use
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.dsp.stft import power

BIN_HZ = 25

_SMOOTHING_BINS = 9  # a median over these drops a lone whistle
_VOICE_HZ = (150, 4_000)  # levels are relative to the peak in this band
_FAINTEST_DB, _LOUDEST_FLOOR_DB, _OVER_FLOOR_DB = -80, -60, 5

# The bands around a possible cliff, as multiples of its frequency.
_BELOW, _JUST_BELOW, _JUST_ABOVE, _ABOVE = (0.8, 0.95), (0.9, 1), (1, 1.1), (1.08, 1.4)
_OCTAVES_APART = np.log2(sum(_JUST_ABOVE) / sum(_JUST_BELOW))
_LOWEST_CLIFF_HZ, _CLIFF_DB = 1_000, 22
_BEYOND_SLOPE_DB, _BEYOND_WALL_DB = -55, -40  # a rumbling noise can slope too, but has no wall
_KNEE_SHARE = 0.3


def frame_powers(samples: NDArray, rate_hz: int) -> NDArray:
    """Map (sample,) to (frame, frequency) in whole frames of 40 ms, with no overlap.

    A frame's bins add up to its mean square. There is no padding, whose edges would fill the band.
    """
    size = round(rate_hz / BIN_HZ)
    taper = np.sin(np.pi * np.arange(size, dtype=np.float32) / size) ** 2
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    return power(scipy.fft.rfft(frames * (taper * (2 / size / float(taper @ taper)) ** 0.5)))


def bandwidth_hz(spectrum: NDArray, rate_hz: int) -> float:
    """Where the (frequency,) sum of a recording's `frame_powers` ends. It is 0 for silence.

    A filter or a codec leaves a cliff. Beyond that there may be dither, or a resampler's images,
    which do not count. A spectrum with no cliff ends where it meets its floor.
    """
    if not spectrum.any():
        return 0.0
    padded = np.pad(spectrum / spectrum.max(), _SMOOTHING_BINS // 2, "reflect")
    smooth = np.sort(sliding_window_view(padded, _SMOOTHING_BINS))[:, _SMOOTHING_BINS // 2]
    levels = 10 * np.log10(smooth + 1e-20)
    levels -= levels[_VOICE_HZ[0] // BIN_HZ : _VOICE_HZ[1] // BIN_HZ].max()
    floor_db = min(levels[len(levels) // 2 :].min(), _LOUDEST_FLOOR_DB)
    end = np.flatnonzero(levels > max(floor_db + _OVER_FLOOR_DB, _FAINTEST_DB))[-1]
    return float(min(end, _first_cliff(levels)) / (len(levels) - 1) * rate_hz / 2)


def _first_cliff(levels: NDArray) -> int:
    """The bin at the top of the lowest cliff in the (frequency,) `levels`, or else the last bin."""
    last, totals = len(levels) - 1, np.cumsum(levels)
    bins = np.arange(_LOWEST_CLIFF_HZ // BIN_HZ, int(last / _ABOVE[0]) - 1)

    def mean_within(band: tuple[float, float]) -> NDArray:
        low, high = (np.minimum((bins * each).astype(int), last) for each in band)
        return (totals[high] - totals[low]) / (high - low)

    above, falls = mean_within(_ABOVE), mean_within(_JUST_BELOW) - mean_within(_JUST_ABOVE)
    is_slope = (mean_within(_BELOW) - above > _CLIFF_DB) & (above < _BEYOND_SLOPE_DB)
    is_cliff = is_slope | ((falls > _CLIFF_DB) & (above < _BEYOND_WALL_DB))
    if not is_cliff.any():
        return last
    start = is_cliff.argmax()
    steepest = start + falls[start : start + bins[start] // 2].argmax()
    # The top is the knee, where the slope reaches a share of the steepest one.
    near = np.arange(int(bins[steepest] * _BELOW[0]), bins[steepest] + 1)
    knee_slope = _KNEE_SHARE * falls[steepest] / _OCTAVES_APART
    return int(near[np.argmax(levels[near] + knee_slope * np.log2(near))])
