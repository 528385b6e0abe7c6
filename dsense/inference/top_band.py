"""Bringing enhanced speech back to its file's rate, with the band that enhancement never saw."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from dsense.dsp.resampling import resample
from dsense.dsp.stft import Stft, power

_HOP_SECONDS, _BINS_PER_BAND = 0.01, 20  # bands of 1 kHz
_SMOOTHING_FRAMES, _SEARCH_FRAMES = 5, 151
_MARGIN = 2.5  # from a band's least power to above most of its noise's peaks
_LEAST_GAIN = 0.1


def restore_rate(
    enhanced: Sequence[NDArray],
    noisy: Sequence[NDArray],
    stft: Stft,
    originals: Sequence[NDArray],
    original_hz: int,
) -> Iterator[NDArray]:
    """Yield each channel's (original sample,). They share their gains, to keep the image in place.

    The top band gets the lower of two: that of the octave below it, frame by frame, which follows
    noise that comes and goes; and one from its own noise floor, for hiss that is only up there.

    Parameters
    ----------
    enhanced, noisy : (channel, sample)
        At the rate of `stft`.
    originals : (channel, original sample)
        What `noisy` was resampled from.
    """
    rate_hz, n_samples = stft.sample_rate_hz, len(originals[0])
    if original_hz <= rate_hz:
        yield from (resample(each, rate_hz, original_hz, n_samples) for each in enhanced)
        return
    hop = fft.next_fast_len(round(_HOP_SECONDS * original_hz), real=True)
    wide = Stft(frame_samples=2 * hop, hop_samples=hop)

    @functools.lru_cache(2)
    def unseen(channel: int) -> NDArray:
        return wide.analyse(
            originals[channel] - resample(noisy[channel], rate_hz, original_hz, n_samples)
        )

    edges, channels = np.arange(0, hop, _BINS_PER_BAND), range(len(originals))
    bands = np.sum([np.add.reduceat(power(unseen(each)), edges, axis=1) for each in channels], 0)
    seconds = np.arange(len(bands)) * (hop / original_hz)
    gains = np.minimum(_above_floor(bands), _top_octave(enhanced, noisy, stft, seconds)[:, None])
    widths = np.diff(edges, append=hop + 1)
    for each in channels:
        top = wide.synthesise(
            unseen(each) * np.repeat(gains.astype(np.float32), widths, 1), n_samples
        )
        yield resample(enhanced[each], rate_hz, original_hz, n_samples) + top


def _top_octave(
    enhanced: Sequence[NDArray], noisy: Sequence[NDArray], stft: Stft, seconds: NDArray
) -> NDArray:
    """The amplitude gain of the highest octave that was enhanced, at the (frame,) `seconds`."""
    octave = stft.frequencies_hz >= stft.sample_rate_hz / 4
    kept, given = (
        np.sum([power(stft.analyse(each)[:, octave]).sum(axis=1) for each in side], axis=0)
        for side in (enhanced, noisy)
    )
    gains = np.sqrt(np.minimum(kept, given) / np.maximum(given, np.finfo(np.float32).tiny))
    return np.interp(seconds, stft.times_seconds(len(gains)), gains)


def _above_floor(bands: NDArray) -> NDArray:
    """Map (frame, band) power to an amplitude gain that subtracts each band's running minimum."""
    from scipy import ndimage  # slow to import, and only high rates need it

    smooth = ndimage.convolve1d(bands, np.full(_SMOOTHING_FRAMES, 1 / _SMOOTHING_FRAMES), axis=0)
    # Digital silence, and the half-empty frames at either end, would hide the floor.
    is_empty = bands.sum(axis=1) <= 1e-9 * bands.sum(axis=1).mean()
    smooth[ndimage.binary_dilation(is_empty, iterations=_SMOOTHING_FRAMES, border_value=1)] = np.inf
    floors = ndimage.grey_opening(smooth, size=(_SEARCH_FRAMES, 1))
    noise = np.where(np.isfinite(floors), _MARGIN * floors, 0)
    kept = np.maximum(bands - noise, 0) / np.maximum(bands, np.finfo(np.float32).tiny)
    return np.maximum(np.sqrt(kept), _LEAST_GAIN)
