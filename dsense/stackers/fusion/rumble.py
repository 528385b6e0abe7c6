"""Removing a DC offset and strong rumble before the network sees a recording.

The network's bins are 25 Hz apart, which is too coarse to tell rumble from a bass voice.
"""

import numpy as np
import scipy  # which loads fft only at first use
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.dsp.levels import without_large_offset
from dsense.dsp.resampling import decimated, interpolated
from dsense.stackers.base import Arrays

RUMBLE_HZ = "rumble_hz"
"""The name of a model's array that holds the cut-off. A model without it filters nothing."""

_SLOPE_HZ = 10
_LEAST_OFFSET_SHARE = 1e-4
_LOW_RATE_HZ = 250
_LOW_SAMPLES_PER_HOP, _MIRRORED_HOPS = 25, 3  # a hop is 0.1 s
_NEARBY_HOPS, _LASTING_HOPS = 25, 45  # a talker pauses within the latter
_SHARES_DB = (-24, -18)  # of all the sound nearby; the filter fades in between these


def conditioned(noisy: NDArray, members: NDArray, rate_hz: int, arrays: Arrays) -> list[NDArray]:
    """Map the (sample,) mixture and the (algorithm, sample) members to what the network is given.

    That is the mixture without rumble, the mixture as the members heard it, and then each member.
    Members hear no large offset, but a folder of outputs that were made elsewhere may have one.
    """
    if (heard := without_large_offset(noisy)) is not noisy:
        members = members - members.mean(axis=1, keepdims=True)
    return [without_rumble(heard, rate_hz, arrays), heard, *members]


def without_rumble(samples: NDArray, rate_hz: int, arrays: Arrays) -> NDArray:
    """Map float32 (sample,) to the same, less any offset or lasting sound below the cut-off.

    Clean speech has a little power down there too. It is left alone, so that it can pass exactly.
    """
    if RUMBLE_HZ not in arrays or not samples.any():
        return samples
    factor = round(rate_hz / _LOW_RATE_HZ)
    centred, hop = samples - (offset := float(samples.mean())), factor * _LOW_SAMPLES_PER_HOP
    # Mirrored at both ends, because a sudden stop would turn rumble into a click.
    margin = _MIRRORED_HOPS * hop
    mirrored = np.pad(centred, (margin, margin + -len(samples) % hop), "symmetric")
    low = _low_passed(decimated(mirrored, factor), rate_hz / factor, float(arrays[RUMBLE_HZ]))

    # Rumble goes on in the pauses. Pops and breath do not, and they belong to the speech.
    n_hops = len(mirrored) // hop
    lasting = _lasting(_hop_powers(low, n_hops))
    powers = np.pad(_hop_powers(mirrored, n_hops), _NEARBY_HOPS // 2, "symmetric")
    total = sliding_window_view(powers, _NEARBY_HOPS).mean(axis=1)
    strength = np.interp(10 * np.log10(lasting / total), _SHARES_DB, (0, 1))
    if not strength.any():
        return centred if offset**2 > _LEAST_OFFSET_SHARE * total.mean() else samples
    low *= np.interp(np.linspace(-0.5, n_hops - 0.5, len(low)), range(n_hops), strength)
    return centred - interpolated(low, factor)[margin:][: len(samples)]


def _low_passed(samples: NDArray, rate_hz: float, cut_off_hz: float) -> NDArray:
    """Map (sample,) to the same, with zero phase."""
    hz = np.arange(len(samples), dtype=np.float32) * (rate_hz / 2 / len(samples))
    gains = np.cos(np.pi / 2 * np.clip((hz - cut_off_hz) / _SLOPE_HZ, 0, 1)) ** 2
    return scipy.fft.idct(scipy.fft.dct(samples) * gains)


def _hop_powers(samples: NDArray, n_hops: int) -> NDArray:
    """Map (sample,) to (hop,) positive powers."""
    hops = samples[: len(samples) // n_hops * n_hops].reshape(n_hops, -1).astype(np.float64)
    return np.einsum("ij,ij->i", hops, hops) / hops.shape[1] + 1e-100


def _lasting(powers: NDArray) -> NDArray:
    """Map (hop,) powers to the most that is kept up through a long stretch around each hop."""
    size = min(_LASTING_HOPS, len(powers))
    least = sliding_window_view(powers, size).min(axis=1)
    return sliding_window_view(np.pad(least, size - 1), size).max(axis=1)
