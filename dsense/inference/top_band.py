"""Bringing enhanced speech back to its file's rate, with the band that enhancement never saw."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy  # which loads fft and ndimage only at first use
from numpy.typing import NDArray

from dsense.dsp.resampling import resample
from dsense.dsp.stft import Stft, power
from dsense.stackers.base import Arrays
from dsense.stackers.fusion.applying import compiled

_HOP_SECONDS, _BINS_PER_BAND = 0.01, 20  # bands of 1 kHz
_SMOOTHING_FRAMES, _SEARCH_FRAMES = 5, 151
_MARGIN = 2.5  # from a band's least power to above most of its noise's peaks
_LEAST_GAIN = 0.1
_NEARBY_FRAMES = 301
_UNTOUCHED_EXPONENT = 100
_HIGHEST_HZ = 24_000  # that the network has heard
_EDGES_HZ = 1000 * np.array([0, 8, 8.5, 9, 10, 11, 12, 13, 14, 16, 18, 20])
_LOW_EDGES_HZ = 1000 * np.array([0.1, 0.5, 1, 2, 3, 4, 5, 6, 6.5, 7])
N_BANDS, N_FEATURES = len(_EDGES_HZ), 2 * (len(_EDGES_HZ) + 2 * len(_LOW_EDGES_HZ))


def restore_rate(
    enhanced: Sequence[NDArray],
    noisy: Sequence[NDArray],
    stft: Stft,
    originals: Sequence[NDArray],
    original_hz: int,
    arrays: Arrays | None = None,
) -> Iterator[NDArray]:
    """Yield each channel's (original sample,). They share their gains, to keep the image in place.

    The top band gets the lower of two gains. One subtracts its own noise floor, for hiss that is
    only up there. The other follows noise that comes and goes: a network sets it if the model's
    `arrays` have one, and otherwise it is the gain of the octave below.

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
    top = TopBand(noisy, rate_hz, originals, original_hz)
    edges, hz = np.arange(0, top.stft.hop_samples, _BINS_PER_BAND), top.frequencies_hz
    steady = _above_floor(np.add.reduceat(top.powers, edges, axis=1)).astype(np.float32)
    seconds = np.arange(len(steady)) * top.hop_seconds
    passing = _top_octave(enhanced, noisy, stft, seconds)[:, None].astype(np.float32)
    if arrays and "top.output.bias" in arrays:
        from dsense.stackers.fusion.onnx_layers import compile_top_network  # slow to import

        learned = compiled(compile_top_network, arrays)(top.features(enhanced))
        # Where the model found no noise below, an unfamiliar sound up here may be the voice's.
        learned = np.maximum(learned, passing**_UNTOUCHED_EXPONENT)
        passing = learned.take(np.searchsorted(_EDGES_HZ, hz, "right") - 1, axis=1)
    gains = np.minimum(np.repeat(steady, np.diff(edges, append=len(hz)), axis=1), passing)
    for channel, low in enumerate(enhanced):
        high = top.stft.synthesise(top.spectrum(channel) * gains, n_samples)
        yield resample(low, rate_hz, original_hz, n_samples) + high


class TopBand:
    """What the (channel, original sample) `originals` have beyond the (channel, sample) `noisy`.

    `spectrum(channel)` is complex (frame, frequency), with frames about 10 ms apart.
    """

    def __init__(
        self, noisy: Sequence[NDArray], rate_hz: int, originals: Sequence[NDArray], original_hz: int
    ) -> None:
        self.stft = stft = _short_frames(original_hz)
        self.hop_seconds = stft.hop_samples / original_hz
        self.frequencies_hz = scipy.fft.rfftfreq(stft.frame_samples, 1 / original_hz)
        self._noisy, self._rate_hz = noisy, rate_hz

        @functools.lru_cache(2)
        def spectrum(channel: int) -> NDArray:
            low = resample(noisy[channel], rate_hz, original_hz, len(originals[channel]))
            return stft.analyse(originals[channel] - low)

        self.spectrum = spectrum

    @functools.cached_property
    def powers(self) -> NDArray:
        """(frame, frequency), summed over the channels."""
        return functools.reduce(np.add, (power(self.spectrum(x)) for x in range(len(self._noisy))))

    def bands(self, powers: NDArray) -> NDArray:
        """Map (frame, frequency) to the network's (frame, band)."""
        return _in_bands(powers, self.frequencies_hz, _EDGES_HZ)

    def features(self, enhanced: Sequence[NDArray]) -> NDArray:
        """The network's float32 (frame, feature), which are the same at any level and rate.

        They are the log powers of the top bands, and of the low bands before and after enhancement.
        Each comes twice: relative to the level nearby, and to its own mean nearby.
        """
        bands, stft = [self.bands(self.powers)], _short_frames(self._rate_hz)
        hz = scipy.fft.rfftfreq(stft.frame_samples, 1 / self._rate_hz)
        frames = np.arange(len(bands[0])) * self.hop_seconds * self._rate_hz / stft.hop_samples
        for side in (self._noisy, enhanced):
            low = sum(_in_bands(power(stft.analyse(x)), hz, _LOW_EDGES_HZ) for x in side)
            bands.append(np.take(low, np.rint(frames).astype(int), axis=0, mode="clip"))
        is_sound = bands[1].sum(axis=1) > 0
        logs = np.log(np.hstack(bands) + (1e-10 * bands[1].mean() + 1e-100))
        counted = np.c_[is_sound, logs * is_sound[:, None]]
        sums = scipy.ndimage.uniform_filter1d(counted, _NEARBY_FRAMES, axis=0, mode="constant")
        means = sums[:, 1:] / np.maximum(sums[:, :1], 1e-6)
        level = means[:, N_BANDS : N_BANDS + len(_LOW_EDGES_HZ)].mean(axis=1, keepdims=True)
        features = np.hstack([logs - level, logs - means]).clip(-16, 16) / 4
        return (features * is_sound[:, None]).astype(np.float32)


def _short_frames(rate_hz: int) -> Stft:
    hop = scipy.fft.next_fast_len(round(_HOP_SECONDS * rate_hz), real=True)
    return Stft(frame_samples=2 * hop, hop_samples=hop)


def _in_bands(powers: NDArray, hz: NDArray, edges_hz: NDArray) -> NDArray:
    """Map (frame, frequency) power to each band's float64 share of the mean square sample."""
    is_in = np.searchsorted(edges_hz, hz, "right")[:, None] - 1 == np.arange(len(edges_hz))
    is_in[hz > _HIGHEST_HZ] = False
    return (powers @ is_in.astype(np.float32)).astype(np.float64) / (len(hz) - 1) ** 2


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
    ndimage = scipy.ndimage
    smooth = ndimage.convolve1d(bands, np.full(_SMOOTHING_FRAMES, 1 / _SMOOTHING_FRAMES), axis=0)
    # Digital silence, and the half-empty frames at either end, would hide the floor.
    is_empty = bands.sum(axis=1) <= 1e-9 * bands.sum(axis=1).mean()
    smooth[ndimage.binary_dilation(is_empty, iterations=_SMOOTHING_FRAMES, border_value=1)] = np.inf
    floors = ndimage.grey_opening(smooth, size=(_SEARCH_FRAMES, 1))
    noise = np.where(np.isfinite(floors), _MARGIN * floors, 0)
    kept = np.maximum(bands - noise, 0) / np.maximum(bands, np.finfo(np.float32).tiny)
    return np.maximum(np.sqrt(kept), _LEAST_GAIN)
