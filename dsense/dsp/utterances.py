"""Cutting a long recording into utterances at its pauses.

The levels of the enhanced and the noisy audio are gathered block by block. Then the bounds are
chosen for the whole recording at once, as the cheapest way to cover all of its speech.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.weighted_power import WeightedPower

SHORTEST_SECONDS, LONGEST_SECONDS = 2, 30

_FRAMES_PER_SECOND = 100
_SILENCE = 1e-12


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
    from scipy.ndimage import maximum_filter1d  # slow to import

    if not enhanced.n_samples:
        return []
    kept = enhanced.powers()
    heard = np.resize(noisy.powers(), len(kept))
    level = _level_db(kept, 9)
    is_speech = (level - _level_db(heard, 9) > -15) & (level > max(level.max() - 60, -100))
    if not is_speech.any():
        return []
    if enhanced.n_samples <= (SHORTEST_SECONDS + 0.02) * enhanced.rate_hz:
        return [Utterance(0, enhanced.n_samples)]
    needed = maximum_filter1d(is_speech, 51)
    depth = maximum_filter1d(level, 301) - _level_db(kept, 21)
    costs = np.r_[0, 10 ** ((30 - depth[1:]) / 20) * needed[1:], 0]
    bounds = enhanced.first_sample(np.array(_cheapest_cover(needed, costs)))
    return [Utterance(*each) for each in np.minimum(bounds, enhanced.n_samples).tolist()]


def _speech_weighting(hz: NDArray) -> NDArray:
    s = 1j * hz / 150
    return s**2 / (s**2 + np.sqrt(2) * s + 1)


def _level_db(powers: NDArray, n_frames: int) -> NDArray:
    from scipy.ndimage import convolve1d

    return 10 * np.log10(convolve1d(powers, np.ones(n_frames) / n_frames) + _SILENCE)


def _cheapest_cover(needed: NDArray, costs: NDArray) -> list[tuple[int, int]]:
    shortest = SHORTEST_SECONDS * _FRAMES_PER_SECOND + 1
    longest = LONGEST_SECONDS * _FRAMES_PER_SECOND
    best, starts = np.zeros(len(costs)), np.full(len(costs), -1)
    open_: deque[tuple[float, int]] = deque()
    for stop in range(1, len(costs)):
        best[stop] = np.inf if needed[stop - 1] else best[stop - 1] - 0.1
        if (start := stop - shortest) >= 0:
            cost = best[start] + costs[start]
            while open_ and open_[-1][0] >= cost:
                open_.pop()
            open_.append((cost, start))
            if open_[0][1] < stop - longest:
                open_.popleft()
            if (cost := open_[0][0] + costs[stop] + 0.1) < best[stop]:
                best[stop], starts[stop] = cost, open_[0][1]
    spans, stop = [], len(needed)
    while stop:
        if starts[stop] >= 0:
            spans.append((starts[stop], stop))
        stop = starts[stop] if starts[stop] >= 0 else stop - 1
    return spans[::-1]
