"""A correlogram pitch tracker, and the agreement of each time-frequency bin with the pitch.

It follows the outline that Weiss & Ellis (2006) give of Wu, Wang & Brown's tracker, with the
front end of Hu & Wang (2004). It works at 8 kHz.
"""

import numpy as np
import scipy  # which loads fft only at first use
from numpy.typing import ArrayLike, NDArray

from dsense.dsp.compiling import inline, kernel
from dsense.dsp.resampling import resample
from dsense.dsp.stft import Stft

RATE_HZ = 8_000
LAGS = np.arange(16, 101)
"""Periods in samples: 500 down to 80 Hz."""
ENVELOPES_FROM_HZ = 800  # above this, several harmonics beat within one filter

_WINDOW = 160
_FIRST_LAG, _N_LAGS = int(LAGS[0]), len(LAGS)
_PADDED_LAGS = 96  # the number of lags, rounded up to fill whole SIMD vectors
_SPAN = _WINDOW + _FIRST_LAG + _PADDED_LAGS
_QUIET = np.float32(1e-9)  # less energy than this is only the FFT's rounding error
_OCTAVE_TILT, _VOICING_COST = 0.15, 0.2
_ERB_PER_HZ = 0.00437
_CHANNELS = 64  # twice as many gave the same masks


class Correlogram:
    """The correlogram of (sample,) audio at the rate of `stft`, at the centre of each frame.

    `summary` is (frame, lag): the channels' normalised autocorrelations, weighted by their energy.
    """

    def __init__(self, samples: NDArray, stft: Stft) -> None:
        times = stft.times_seconds(stft.count_frames(len(samples)))
        starts = np.rint(times * RATE_HZ - (_WINDOW + LAGS.mean()) / 2).astype(np.int64)
        normalised = (samples / (np.abs(samples).max(initial=0) or 1)).astype(np.float32)
        narrow = resample(normalised, stft.sample_rate_hz, RATE_HZ)
        self._starts = starts - starts[0]
        padded = np.pad(narrow, (-starts[0], max(starts[-1] + _SPAN - len(narrow), 0)))
        steps = np.linspace(_erb_number(80), _erb_number(3_800), _CHANNELS)
        self._channel_of_bin = np.abs(_erb_number(stft.frequencies_hz)[:, None] - steps).argmin(1)
        self._channels = _auditory_channels(padded, (10 ** (steps / 21.4) - 1) / _ERB_PER_HZ)
        self.summary = _summary(self._channels, self._starts)

    def track(self, unvoiced_score: float) -> NDArray:
        """Return the (frame,) pitch period in samples at `RATE_HZ`, or 0 where unvoiced."""
        octaves = np.log2(LAGS / LAGS[0])
        # Without the tilt, every multiple of the period would score the same.
        scores = self.summary * (1 - _OCTAVE_TILT * octaves)
        costs = np.pad(np.abs(octaves[:, None] - octaves), (1, 0), constant_values=_VOICING_COST)
        costs[0, 0] = 0
        path = _viterbi(np.pad(scores, ((0, 0), (1, 0)), constant_values=unvoiced_score), costs)
        return np.r_[0, LAGS][path]

    def agreement(self, periods: NDArray) -> NDArray:
        """Return the (frame, frequency) autocorrelation at the (frame,) pitch `periods`.

        Each bin takes its nearest channel's value, from -1 to 1. Unvoiced frames are -1.
        """
        return _at_periods(self._channels, self._starts, periods)[:, self._channel_of_bin]


def gammatone(spectrum: NDArray, n_samples: int, centre_hz: float) -> NDArray:
    """Apply a fourth-order gammatone filter with unit gain to the real FFT of a signal.

    Returns the analytic (n_samples,) output, with the delay of the filter removed.
    """
    bandwidth_hz = 1.019 * 24.7 * (1 + _ERB_PER_HZ * centre_hz)
    detuning = (scipy.fft.rfftfreq(n_samples, 1 / RATE_HZ) - centre_hz) / bandwidth_hz
    pole = 1 / (1 + 1j * detuning.astype(np.float32))
    output = scipy.fft.ifft(2 * spectrum * np.square(np.square(pole)), n_samples)
    return np.roll(output, -round(RATE_HZ * 3 / (2 * np.pi * bandwidth_hz)))


def _erb_number(hz: ArrayLike) -> NDArray:
    return 21.4 * np.log10(1 + _ERB_PER_HZ * np.asarray(hz))


def _auditory_channels(samples: NDArray, centres_hz: NDArray) -> NDArray:
    """float32 (channel, sample): the low filters' outputs, and the high ones' envelopes."""
    size = scipy.fft.next_fast_len(
        len(samples) + RATE_HZ // 8, real=True
    )  # the filters need time to decay
    spectrum, hz = scipy.fft.rfft(samples, size), scipy.fft.rfftfreq(size, 1 / RATE_HZ)
    beats = (hz**4 / (hz**4 + 50**4) / (1 + (hz / 550) ** 4)).astype(np.float32)
    channels = np.empty((len(centres_hz), len(samples)), np.float32)
    for channel, centre_hz in zip(channels, centres_hz, strict=True):
        output = gammatone(spectrum, size, centre_hz)
        if centre_hz >= ENVELOPES_FROM_HZ:
            output = scipy.fft.irfft(scipy.fft.rfft(np.abs(output)) * beats, size)
        channel[:] = output.real[: len(samples)]
    return channels


@kernel
def _summary(channels: NDArray, starts: NDArray) -> NDArray:
    summary, total = np.zeros((len(starts), _N_LAGS), np.float32), np.zeros(len(starts), np.float32)
    products, energies = np.empty(_PADDED_LAGS, np.float32), np.empty(_N_LAGS, np.float32)
    for channel in channels:
        squares = np.cumsum(channel.astype(np.float64) ** 2)
        for frame, start in enumerate(starts):
            own = channel[start : start + _WINDOW]
            _correlate(own, channel[start + _FIRST_LAG :], products)
            energy, earlier = _dot(own, own), squares[start + _FIRST_LAG - 1 :]
            for lag in range(_N_LAGS):
                energies[lag] = earlier[lag + _WINDOW] - earlier[lag] + _QUIET
            for lag in range(_N_LAGS):
                summary[frame, lag] += products[lag] * np.sqrt(energy / energies[lag])
            total[frame] += energy
    return np.clip(summary / (total[:, None] + np.float32(len(channels)) * _QUIET), -1, 1)


@kernel
def _at_periods(channels: NDArray, starts: NDArray, periods: NDArray) -> NDArray:
    agreement = np.full((len(starts), len(channels)), -1, np.float32)
    for number, channel in enumerate(channels):
        for frame in np.flatnonzero(periods):
            own = channel[starts[frame] :][:_WINDOW]
            later = channel[starts[frame] + periods[frame] :][:_WINDOW]
            scale = np.sqrt((_dot(own, own) + _QUIET) * (_dot(later, later) + _QUIET))
            agreement[frame, number] = _dot(own, later) / scale
    return agreement


@kernel
def _correlate(window: NDArray, later: NDArray, products: NDArray) -> None:
    """Four samples at a time, which keeps the sums in registers for longer."""
    products[:] = 0
    for n in range(0, len(window), 4):
        a, b, c, d, run = window[n], window[n + 1], window[n + 2], window[n + 3], later[n:]
        for lag in range(len(products)):
            products[lag] += a * run[lag] + b * run[lag + 1] + c * run[lag + 2] + d * run[lag + 3]


@inline
def _dot(window: NDArray, other: NDArray) -> np.float32:
    total = np.float32(0)
    for n in range(_WINDOW):
        total += window[n] * other[n]
    return total


@kernel
def _viterbi(scores: NDArray, costs: NDArray) -> NDArray:
    """The (frame,) path that maximises (frame, state) `scores` minus (to, from) `costs`."""
    came_from = np.zeros(scores.shape, np.int64)
    best = scores[0].astype(np.float64)
    for frame in range(1, len(scores)):
        before = best.copy()
        for state in range(len(best)):
            origin, most = 0, before[0] - costs[state, 0]
            for other in range(1, len(best)):
                if before[other] - costs[state, other] > most:
                    origin, most = other, before[other] - costs[state, other]
            came_from[frame, state], best[state] = origin, most + scores[frame, state]
    path = np.empty(len(scores), np.int64)
    path[-1] = best.argmax()
    for frame in range(len(scores) - 1, 0, -1):
        path[frame - 1] = came_from[frame, path[frame]]
    return path
