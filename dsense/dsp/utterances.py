"""Cutting a long recording into utterances at its pauses.

The levels of the enhanced and the noisy audio are gathered block by block. Then the bounds are
chosen for the whole recording at once, as the cheapest way to cover all of its speech.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.resampling import fix_length
from dsense.dsp.weighted_power import WeightedPower

SHORTEST_SECONDS, LONGEST_SECONDS = 2, 30

_FRAMES_PER_SECOND = 100
_SILENCE_DB = -120

# Lengths are in frames. The values were chosen with benchmarks/cuts.py, on the training split.
_LEVEL_WINDOW = 9  # longer than the closure of a stop consonant
_FLOOR_WINDOW = 501
_OVER_FLOOR_DB = 4
_MOST_REMOVED_DB = 30
_UNTOUCHED_DB = 2
_UNTOUCHED_RANGE_DB = 35
_RANGE_DB = 70
_MARGIN = 25  # kept around speech, since noise can hide the start and the end of a word
_VOICE_WINDOW = 101

# A bound as loud as the voice around it costs 1.
_BOUND_COST = 0.001
_KEEPING_COST = 0.001  # for a frame, times its distance from the margin: this centres a lone word


class Utterance(NamedTuple):
    """The samples from `start` up to `stop`, at the rate of the enhanced audio."""

    start: int
    stop: int


class SpeechLevels(WeightedPower):
    """The power in the band of speech, every 10 ms. `add` takes each (sample, channel) block."""

    def __init__(self, rate_hz: int) -> None:
        super().__init__(rate_hz, _FRAMES_PER_SECOND, _speech_weighting)

    @classmethod
    def of(cls, blocks: Iterable[NDArray], rate_hz: int) -> "SpeechLevels":
        levels = cls(rate_hz)
        for block in blocks:
            levels.add(block)
        return levels


def find_utterances(enhanced: SpeechLevels, noisy: SpeechLevels) -> list[Utterance]:
    """Utterances of 2 to 30 s, in order and without overlap, that hold all the speech.

    A recording under 2 s is one short utterance. A recording without speech has none.
    """
    from scipy.ndimage import distance_transform_cdt  # slow to import

    if not enhanced.n_samples:
        return []
    level = _level_db(enhanced.powers())
    is_speech = _is_speech(level, _level_db(fix_length(noisy.powers(), len(level))))
    if not is_speech.any():
        return []
    # A frame more, because the last one may be short.
    shortest = SHORTEST_SECONDS * _FRAMES_PER_SECOND + 1
    if len(level) <= shortest:
        return [Utterance(0, enhanced.n_samples)]
    past_margin = np.maximum(distance_transform_cdt(~is_speech) - _MARGIN, 0)
    needed = past_margin == 0
    # A bound lies between two frames. It is safe at an end, or beside a frame that is not needed.
    risks = np.r_[0, _relative_amplitude(level)[1:] * (needed[1:] & needed[:-1]), 0]
    longest = LONGEST_SECONDS * _FRAMES_PER_SECOND
    spans = _cheapest_cover(
        needed, _KEEPING_COST * past_margin, _BOUND_COST + risks, shortest, longest
    )
    bounds = np.minimum(enhanced.first_sample(np.array(spans)), enhanced.n_samples)
    return [Utterance(*each) for each in bounds.tolist()]


def _speech_weighting(hz: NDArray) -> NDArray:
    """A Butterworth high-pass, against rumble and hum."""
    s = 1j * hz / 150
    return s**2 / (s**2 + np.sqrt(2) * s + 1)


def _level_db(powers: NDArray) -> NDArray:
    """The (frame,) level over the 90 ms around each frame."""
    from scipy.ndimage import convolve1d

    mean = convolve1d(powers, np.full(_LEVEL_WINDOW, 1 / _LEVEL_WINDOW))
    return 10 * np.log10(mean + 10 ** (_SILENCE_DB / 10))


def _is_speech(level: NDArray, noisy_level: NDArray) -> NDArray:
    """Which frames may be speech, from their (frame,) levels in dB after and before enhancement.

    A quiet talker can be as faint as leftover noise. But the enhancer took far more from the noise.
    """
    from scipy.ndimage import minimum_filter1d

    removed = noisy_level - level
    stands_out = level > minimum_filter1d(level, _FLOOR_WINDOW) + _OVER_FLOOR_DB
    # A long held note is its own floor.
    is_held = (removed < _UNTOUCHED_DB) & (level > level.max() - _UNTOUCHED_RANGE_DB)
    is_audible = level > max(level.max() - _RANGE_DB, _SILENCE_DB + _OVER_FLOOR_DB)
    return is_audible & (is_held | (stands_out & (removed < _MOST_REMOVED_DB)))


def _relative_amplitude(level: NDArray) -> NDArray:
    """Each frame's amplitude, as a share of the highest in the second around it."""
    from scipy.ndimage import maximum_filter1d

    return 10 ** ((level - maximum_filter1d(level, _VOICE_WINDOW)) / 20)


def _cheapest_cover(
    needed: NDArray, keeping: NDArray, cutting: NDArray, shortest: int, longest: int
) -> list[tuple[int, int]]:
    """The (start, stop) spans of `shortest` to `longest` frames that cover the `needed` frames.

    A span costs the sum of `keeping` (frame,) inside it, and `cutting` (frame + 1,) at both ends.
    This is dynamic programming, in a time that is proportional to the number of frames.
    """
    kept = np.r_[0, np.cumsum(keeping)]
    opening, closing = cutting - kept, cutting + kept
    best = np.zeros(len(cutting))  # the least cost of all before each bound
    starts = np.full(len(cutting), -1)  # of the span that then ends there, if there is one
    options: deque[tuple[float, int]] = deque()  # starts within reach, the cheapest first
    for stop in range(1, len(cutting)):
        best[stop] = np.inf if needed[stop - 1] else best[stop - 1]
        if (start := stop - shortest) < 0:
            continue
        cost = best[start] + opening[start]
        while options and options[-1][0] >= cost:
            options.pop()
        options.append((cost, start))
        if options[0][1] < stop - longest:
            options.popleft()
        cost, start = options[0]
        if cost + closing[stop] < best[stop]:
            best[stop], starts[stop] = cost + closing[stop], start
    spans, stop = [], len(needed)
    while stop:
        if (start := int(starts[stop])) >= 0:
            spans.append((start, stop))
        stop = start if start >= 0 else stop - 1
    return spans[::-1]
