"""Keeping a stereo image in place, by giving channels that hear the same speech the same gains.

Channels with their own talkers, as in a telephone call, stay apart: linked, each would let its
noise through whenever the other spoke. Signals are (channel, sample).
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.masks import amplitude_gain, power_ratio
from dsense.dsp.stft import Stft, power

_LEAST_SHARE = 0.1
_TINY = np.finfo(np.float32).tiny


def groups_of(enhanced: Sequence[NDArray], noisy: Sequence[NDArray], stft: Stft) -> list[list[int]]:
    """The channel with the most speech and all that hear it, and so on for the rest."""
    waiting = sorted(range(len(noisy)), key=lambda each: -float(enhanced[each] @ enhanced[each]))
    groups = []
    while waiting:
        first, *others = waiting
        groups.append([first])
        if others:
            own = stft.analyse(noisy[first])
            gain = amplitude_gain(power_ratio(stft.analyse(enhanced[first]), own))
            shares = (_explained(gain * own, gain * stft.analyse(noisy[each])) for each in others)
            groups[-1] += [
                x for x, share in zip(others, shares, strict=True) if share > _LEAST_SHARE
            ]
        waiting = [each for each in others if each not in groups[-1]]
    return groups


def linked(enhanced: Sequence[NDArray], noisy: Sequence[NDArray], stft: Stft) -> list[NDArray]:
    """`noisy` under the one complex gain, in each cell, that comes nearest to `enhanced`."""
    if len(noisy) == 1:
        return list(enhanced)
    products = powers = np.zeros(1, np.float32)
    for output, spectrum in zip(enhanced, map(stft.analyse, noisy), strict=True):
        products = products + stft.analyse(output) * spectrum.conj()
        powers = powers + power(spectrum)
    gain = products / np.maximum(powers, _TINY)
    return [stft.synthesise(gain * stft.analyse(each), len(each)) for each in noisy]


def _explained(speech: NDArray, other: NDArray) -> float:
    """The share of `other`'s power that a fixed filter makes of `speech`, beyond what chance would.
    Both are (frame, frequency) complex."""
    products = (other * speech.conj()).astype(np.complex128)
    beyond_chance = power(products.sum(axis=0)) - power(products).sum(axis=0)
    explained = np.sum(beyond_chance / np.maximum(power(speech).sum(axis=0), _TINY))
    return float(explained / max(power(other).sum(), _TINY))
