"""OM-LSA (Cohen & Berdugo 2001) with IMCRA noise estimation (Cohen 2003).

`p_speech` is the prior probability of speech in a bin: 1 - q in the papers. Arrays are float32.
"""

from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsense.dsp.compiling import inline, kernel
from dsense.dsp.fast_math import ONE, decay, log
from dsense.dsp.stft import Stft
from dsense.enhancers.base import GainEnhancer, Segment
from dsense.enhancers.gains import Curve, curve_of, decision_directed, estimator_gain
from dsense.enhancers.noise import starting_noise

# The biases and time constants below are right only for this STFT.
_STFT = Stft(frame_samples=512, hop_samples=128, window="hamming")
_MINIMUM_BIAS, _NOISE_BIAS = np.float32(1.66), np.float32(1.47)
_SUB_WINDOWS, _SUB_WINDOW_FRAMES = 8, 15
# How far a frame moves each running average.
_POWER_STEP, _NOISE_STEP, _SNR_STEP = np.float32(0.1), np.float32(0.15), np.float32(0.3)
# Above these multiples of the floor, a bin's power and its smoothed power count as speech.
_LOUD_BIN, _LOUD_AVERAGE = np.float32(4.6), np.float32(1.67)
_LOWEST_SPEECH_SNR, _HIGHEST_PEAK_SNR = np.float32(0.1), np.float32(10)
_MIN_PRESENCE = np.float32(0.05)
_CERTAIN_NATS = np.float32(50)  # where `decay` stops falling
_ZERO, _HALF, _TINY = np.float32(0), np.float32(0.5), np.float32(1e-30)


def _hann_taps(half_width: int) -> NDArray:
    taps = np.hanning(2 * half_width + 3)[1:-1]
    return (taps / taps.sum()).astype(np.float32)


_LOCAL_TAPS, _BROAD_TAPS = _hann_taps(1), _hann_taps(15)


class Tracks(NamedTuple):
    """IMCRA's estimates, each (frame, frequency).

    `first_prior_snr` is the prior SNR before the frame updates the noise. `noise_odds` is the
    likelihood of noise alone divided by the likelihood of speech.
    """

    noise_power: NDArray
    first_prior_snr: NDArray
    noise_odds: NDArray
    lsa_gain: NDArray


class OmLsa(GainEnhancer):
    """The log-amplitude gain where speech is present, and `min_gain_db` where it is absent.

    `smoothing` is 0.92 in the papers, and 0.95 in Cohen's program.
    """

    version: ClassVar[int] = 1

    smoothing: float = Field(default=0.95, ge=0, lt=1)
    min_prior_snr_db: float = Field(default=-18.0, ge=-100, le=0)
    min_gain_db: float = Field(default=-18.0, ge=-100, le=0)

    @property
    def stft(self) -> Stft:
        return _STFT

    def gain(self, noisy_power: NDArray, segment: Segment) -> NDArray:
        tracks, min_gain = self.track(noisy_power), np.float32(10 ** (self.min_gain_db / 20))
        p_speech = _presence_from_snr(tracks.first_prior_snr)
        return _modified_gain(tracks.lsa_gain, p_speech, tracks.noise_odds, min_gain)

    def track(self, noisy_power: NDArray) -> Tracks:
        """Run IMCRA and the log-amplitude estimator over (frame, frequency) power."""
        noisy_power = np.ascontiguousarray(noisy_power, np.float32)
        start = starting_noise(noisy_power, self.stft.hop_seconds)
        p_speech = _presence_from_minima(noisy_power, start)
        smoothing, floor = (
            np.float32(self.smoothing),
            np.float32(10 ** (self.min_prior_snr_db / 10)),
        )
        return Tracks(
            *_recurse(noisy_power, p_speech, start, curve_of(is_logarithmic=True), smoothing, floor)
        )


@kernel
def _presence_from_minima(noisy_power: NDArray, start: NDArray) -> NDArray:
    """IMCRA's two rounds of smoothing and minimum search; the second leaves out strong speech."""
    p_speech, n_bins = np.empty_like(noisy_power), len(start)
    rough, fine = start.copy(), start.copy()
    # The minima of each past sub-window, of the current one, and of them all.
    rough_search = np.zeros((_SUB_WINDOWS + 2, n_bins), np.float32) + start
    fine_search = rough_search.copy()
    is_quiet, quiet_power = np.empty_like(start), np.empty_like(start)
    for frame in range(len(noisy_power)):
        observed = noisy_power[frame]
        nearby = _smooth_in_frequency(observed, _LOCAL_TAPS)
        for k in range(n_bins):
            rough[k] += _POWER_STEP * (nearby[k] - rough[k])
        floor = _noise_floor(rough_search, rough, frame)
        for k in range(n_bins):
            quiet = (observed[k] < _LOUD_BIN * floor[k]) & (rough[k] < _LOUD_AVERAGE * floor[k])
            is_quiet[k] = ONE if quiet else _ZERO
            quiet_power[k] = is_quiet[k] * observed[k]

        nearby = _smooth_in_frequency(quiet_power, _LOCAL_TAPS)
        share = _smooth_in_frequency(is_quiet, _LOCAL_TAPS)
        for k in range(n_bins):
            step = _POWER_STEP if share[k] > 0 else _ZERO
            fine[k] += step * (nearby[k] / max(share[k], _TINY) - fine[k])
        floor = _noise_floor(fine_search, fine, frame)
        for k in range(n_bins):
            ramp = _clipped(_HALF * (observed[k] / floor[k] - ONE))
            p_speech[frame, k] = ramp if rough[k] < _LOUD_AVERAGE * floor[k] else ONE
    return p_speech


@kernel
def _noise_floor(search: NDArray, smoothed: NDArray, frame: int) -> NDArray:
    """Add a (frequency,) frame to the search, and return the recent minimum without its bias."""
    current, overall, floor = search[-2], search[-1], np.empty_like(smoothed)
    for k in range(len(floor)):
        current[k], overall[k] = min(current[k], smoothed[k]), min(overall[k], smoothed[k])
        floor[k] = _MINIMUM_BIAS * overall[k]
    if (frame + 1) % _SUB_WINDOW_FRAMES == 0:
        oldest = search[frame // _SUB_WINDOW_FRAMES % _SUB_WINDOWS]
        for k in range(len(floor)):
            oldest[k] = overall[k] = current[k]
            current[k] = smoothed[k]
        for window in range(_SUB_WINDOWS):
            for k in range(len(floor)):
                overall[k] = min(overall[k], search[window, k])
    return floor


@kernel
def _recurse(
    noisy_power: NDArray,
    p_speech: NDArray,
    start: NDArray,
    curve: Curve,
    smoothing: np.float32,
    floor: np.float32,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The fields of `Tracks`."""
    noises, first_priors = np.empty_like(noisy_power), np.empty_like(noisy_power)
    odds, gains = np.empty_like(noisy_power), np.empty_like(noisy_power)
    noise, speech_snr = start.copy(), np.ones_like(start)
    for frame in range(len(noisy_power)):
        observed = noisy_power[frame]
        for k in range(len(start)):
            posterior = observed[k] / noise[k]
            prior = decision_directed(speech_snr[k], posterior, smoothing, floor)
            absence = _absence(p_speech[frame, k], _noise_odds(prior, posterior))
            noise[k] += _NOISE_STEP * absence * (_NOISE_BIAS * observed[k] - noise[k])
            noises[frame, k], first_priors[frame, k] = noise[k], prior
        for k in range(len(start)):
            posterior = observed[k] / noise[k]
            prior = decision_directed(speech_snr[k], posterior, smoothing, floor)
            gain = estimator_gain(curve, prior, posterior)
            speech_snr[k] = gain * gain * posterior
            odds[frame, k], gains[frame, k] = _noise_odds(prior, posterior), gain
    return noises, first_priors, odds, gains


@kernel
def _presence_from_snr(prior_snr: NDArray) -> NDArray:
    """Speech is likely where the recent SNR is high nearby, in a broad band, and in the frame."""
    p_speech, n_bins = np.empty_like(prior_snr), prior_snr.shape[1]
    recent, level, peak = np.zeros(n_bins, np.float32), _ZERO, ONE
    for frame in range(len(prior_snr)):
        total = _ZERO
        for k in range(n_bins):
            recent[k] += _SNR_STEP * (prior_snr[frame, k] - recent[k])
            total += recent[k]
        earlier, level = level, total / np.float32(n_bins)
        if level <= _LOWEST_SPEECH_SNR:
            whole_frame = _ZERO
        elif level > earlier:
            whole_frame, peak = ONE, min(max(level, ONE), _HIGHEST_PEAK_SNR)
        else:
            whole_frame = _ramp(level / peak)
        local = _smooth_in_frequency(recent, _LOCAL_TAPS)
        broad = _smooth_in_frequency(recent, _BROAD_TAPS)
        for k in range(n_bins):
            p_speech[frame, k] = max(_ramp(local[k]) * _ramp(broad[k]) * whole_frame, _MIN_PRESENCE)
    return p_speech


@kernel
def _modified_gain(
    lsa_gain: NDArray, p_speech: NDArray, noise_odds: NDArray, min_gain: np.float32
) -> NDArray:
    """The geometric mean of the two gains, weighted by the probability of speech."""
    gain, lowest = np.empty_like(lsa_gain), log(min_gain)
    for frame in range(len(gain)):
        for k in range(gain.shape[1]):
            presence = ONE - _absence(p_speech[frame, k], noise_odds[frame, k])
            nats = lowest + presence * (log(lsa_gain[frame, k]) - lowest)
            attenuation = decay(abs(nats))
            gain[frame, k] = attenuation if nats < 0 else ONE / attenuation
    return gain


@kernel
def _smooth_in_frequency(values: NDArray, taps: NDArray) -> NDArray:
    """Map (frequency,) to (frequency,); the end bins stand in for those beyond them."""
    reach, n_bins = len(taps) // 2, len(values)
    padded, smoothed = np.empty(n_bins + 2 * reach, np.float32), np.zeros_like(values)
    for k in range(reach):
        padded[k], padded[-1 - k] = values[0], values[-1]
    middle = padded[reach:]
    for k in range(n_bins):
        middle[k] = values[k]
    for shift in range(len(taps)):
        tap, shifted = taps[shift], padded[shift:]
        for k in range(n_bins):
            smoothed[k] += tap * shifted[k]
    return smoothed


@inline
def _noise_odds(prior_snr: np.float32, posterior_snr: np.float32) -> np.float32:
    v = posterior_snr * (prior_snr / (ONE + prior_snr))
    return (ONE + prior_snr) * decay(v) if v < _CERTAIN_NATS else _ZERO


@inline
def _absence(p_speech: np.float32, noise_odds: np.float32) -> np.float32:
    """The posterior probability of no speech.

    It is computed directly, because 1 - presence could round to below 0 and give negative noise.
    """
    # The maximum keeps fastmath from regrouping the sum into terms that cancel.
    against = max((ONE - p_speech) * noise_odds, _TINY)
    return against / (against + p_speech)


@inline
def _ramp(snr: np.float32) -> np.float32:
    """0 up to -10 dB, 1 from -5 dB."""
    return _clipped(np.float32(2 / np.log(10)) * log(snr / _LOWEST_SPEECH_SNR))


@inline
def _clipped(value: np.float32) -> np.float32:
    return min(max(value, _ZERO), ONE)
