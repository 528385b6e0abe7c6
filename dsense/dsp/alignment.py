"""Measuring the delay, polarity and gain between two signals, and correcting them.

All signals are (sample,) at `rate_hz`.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads fft only at first use
from numpy.typing import NDArray

from dsense.dsp.invention import invented_seconds
from dsense.dsp.levels import rms
from dsense.dsp.resampling import fix_length
from dsense.dsp.stft import Stft, power
from dsense.errors import AudioError, MemberError

MAX_DELAY_SECONDS = 0.5
SLACK_SECONDS = 0.1  # framing loses or adds about this much at an end
_GAIN_TOLERANCE = 2.0  # a gain within this factor of 1 is no fault
_CLEAR_PEAK = 8.0  # standard deviations; chance alone reaches about 5
_CLEAR_GAIN = 4.0  # the same, for one comparison that a true pair loses on average
_SHORTEST_PAIR_SECONDS = 0.25
_MOST_PAIR_DELAY_SECONDS = 0.005  # a shift leaves this much of a block with no clean speech
_LEAST_CORRELATION = 0.3  # a true pair has this at an SNR of -10 dB
_AUDIBLE = 10 ** (-15 / 10)  # speech with this share of the noisy power cannot be missed


@dataclass(frozen=True)
class Correction:
    """An output was `delay_seconds` late and multiplied by `gain`, negative if inverted."""

    delay_seconds: float = 0.0
    gain: float = 1.0


def calibrate(speech: NDArray, output: NDArray, rate_hz: int) -> Correction:
    """Measure a member's usual delay and gain on `speech`, which it should not suppress."""
    if (found := _measured_offset(speech, output, rate_hz, (0, 1.0))) is None:
        return Correction()
    delay, polarity = found
    gain = _passband_gain(speech, _shifted(output, delay, len(speech)))
    is_wrong = not 1 / _GAIN_TOLERANCE <= gain <= _GAIN_TOLERANCE
    return Correction(delay / rate_hz, polarity * gain if is_wrong else polarity)


def align(
    noisy: NDArray, output: NDArray, rate_hz: int, calibration: Correction, start_seconds: int = 0
) -> tuple[NDArray, Correction]:
    """Return `output` with the timing, level and length of `noisy`, and the correction applied.

    Delay and polarity are measured again if the two signals show them clearly. A quiet output is
    raised only by the gain of `calibration`, because this input may be all noise. Errors count
    the time from `start_seconds`.
    """
    usual = round(calibration.delay_seconds * rate_hz), float(np.sign(calibration.gain))
    found = _measured_offset(noisy, output, rate_hz, usual)
    delay, polarity = found or usual
    lost_seconds = max(len(noisy) + delay - len(output), -delay) / rate_hz
    if lost_seconds > SLACK_SECONDS:
        raise MemberError(f"it dropped {lost_seconds:.2f} s from an end")
    shifted = _shifted(output, delay, len(noisy))
    gain, measured = abs(calibration.gain), _passband_gain(noisy, shifted)
    if measured > _GAIN_TOLERANCE * gain:
        gain = measured
    aligned = (shifted / (polarity * gain)).astype(np.float32)
    if _is_cut_off(noisy, aligned, rate_hz):
        raise MemberError("it dropped the ending, and left silence in its place")
    # A steady noise that ignores the input passes for no speech, and a stacker learns to drop it.
    could_mislead = found or has_bursts(aligned, rate_hz)
    if could_mislead and (at := invented_seconds(noisy, aligned, rate_hz)) is not None:
        raise MemberError(
            f"near {start_seconds + at:.1f} s its output has sound that the input cannot explain"
        )
    return aligned, Correction(delay / rate_hz, polarity * gain)


def _measured_offset(
    noisy: NDArray, output: NDArray, rate_hz: int, usual: tuple[int, float]
) -> tuple[int, float] | None:
    """Delay in samples and polarity; None if the output does not clearly follow the input."""
    noisy, output = noisy.astype(float), output.astype(float)
    max_lag = min(round(MAX_DELAY_SECONDS * rate_hz), len(noisy) // 2)
    size = scipy.fft.next_fast_len(len(noisy) + len(output) + abs(usual[0]), real=True)
    everywhere = np.roll(_whitened_correlation(output, noisy, size), max_lag - usual[0])
    near = everywhere[: 2 * max_lag + 1]
    best, spread = int(np.abs(near).argmax()), np.sqrt(np.mean(near**2))
    is_long_enough = len(noisy) > 2 * MAX_DELAY_SECONDS * rate_hz
    if is_long_enough and np.abs(everywhere).max() > 2 * max(abs(near[best]), _CLEAR_PEAK * spread):
        raise MemberError(f"its output is more than {MAX_DELAY_SECONDS} s out of step")
    if abs(near[best]) <= _CLEAR_PEAK * spread:
        return None
    found = usual[0] + best - max_lag, float(np.sign(near[best]))
    # On a steady tone the whitened peak comes from the signal's edges, and can be anywhere.
    new, old = (sign * noisy @ _shifted(output, lag, len(noisy)) for lag, sign in (found, usual))
    return found if new > old + 1e-4 * abs(old) else usual


def _shifted(output: NDArray, delay: int, length: int) -> NDArray:
    return fix_length(output[delay:] if delay >= 0 else np.pad(output, (-delay, 0)), length)


def _passband_gain(noisy: NDArray, output: NDArray) -> float:
    """The amplitude gain of the time-frequency bins that the member lets through."""
    given, kept = (power(Stft().analyse(each.astype(float))).ravel() for each in (noisy, output))
    # The geometric mean gives little weight to bins that the member suppressed or invented.
    weights = np.sqrt(given * kept)
    used = weights > 1e-3 * weights.mean()
    if not used.any():
        return 0.0
    ratio = np.quantile(kept[used] / given[used], 0.6, weights=weights[used], method="inverted_cdf")
    return float(np.sqrt(ratio))


def has_bursts(samples: NDArray, rate_hz: int) -> bool:
    """Whether some frames are 5 dB above the background, as speech is down to 0 dB SNR."""
    levels = _frame_powers(samples, rate_hz // 50)
    return len(levels) > 0 and np.quantile(levels, 0.95) > 3 * np.quantile(levels, 0.2)


def _frame_powers(samples: NDArray, frame: int) -> NDArray:
    return np.mean(np.reshape(samples[: len(samples) // frame * frame] ** 2, (-1, frame)), axis=1)


def _is_cut_off(noisy: NDArray, output: NDArray, rate_hz: int) -> bool:
    """Whether the output stops in the middle of a sound. A noise gate closes only in a pause."""
    frame = rate_hz // 50
    end = len(np.trim_zeros(output, "b"))
    if end < frame or len(output) - end < 2 * SLACK_SECONDS * rate_hz:
        return False
    levels = _frame_powers(noisy, frame)
    last = slice(end - frame, end)
    was_passing = np.sum(output[last] ** 2) > np.sum(noisy[last] ** 2) / 4
    following = np.mean(noisy[end : end + 10 * frame] ** 2)
    return bool(was_passing and following > max(10 * np.quantile(levels, 0.2), levels.mean() / 4))


def _whitened_correlation(later: NDArray, earlier: NDArray, size: int) -> NDArray:
    """The circular (size,) cross-correlation, indexed by the delay of `later`.

    Partial whitening leaves one sharp peak. Without it, a voice gives a peak for each pitch period.
    """
    cross = scipy.fft.rfft(later, size) * scipy.fft.rfft(earlier, size).conj()
    cross /= np.maximum(np.abs(cross), np.finfo(cross.real.dtype).tiny) ** 0.6
    return scipy.fft.irfft(cross, size)


def matched_pair(noisy: NDArray, clean: NDArray, rate_hz: int) -> tuple[NDArray, Correction]:
    """Return `clean` with the timing and level that it has in `noisy`, and how they differed.

    The signals have one length. A true pair's `clean` comes back as it is. If they are no pair, or
    too far out of step, the `AudioError` says so.
    """
    given, speech = noisy.astype(float), clean.astype(float)
    energy, noisy_energy = float(speech @ speech), float(given @ given)
    if len(speech) < _SHORTEST_PAIR_SECONDS * rate_hz or not energy:
        return clean, Correction()
    size = scipy.fft.next_fast_len(2 * len(speech), real=True)
    peaks = np.abs(_whitened_correlation(given, speech, size))
    lag = (int(peaks.argmax()) + size // 2) % size - size // 2
    product, delayed = given @ speech, np.roll(given, -lag) @ speech
    is_found = abs(delayed) > _LEAST_CORRELATION * np.sqrt(energy * noisy_energy)
    is_near = abs(lag) <= _MOST_PAIR_DELAY_SECONDS * rate_hz
    # On a steady tone the whitened peak comes from the signal's edges, and can be anywhere.
    if is_found and not is_near and peaks[lag] > 2 * peaks[0] and abs(delayed) > abs(product):
        way = "late" if lag > 0 else "early"
        raise AudioError(f"the noisy side is {1_000 * abs(lag) / rate_hz:.2f} ms {way}")
    is_clear = is_near and peaks[lag] > _CLEAR_PEAK * rms(peaks)
    if delay := _small_delay(given, speech, rate_hz, delayed / energy) if is_clear else 0.0:
        speech = _delayed(speech, delay)
    gain, is_audible = float(given @ speech) / energy, energy > _AUDIBLE * noisy_energy
    if 1 / _GAIN_TOLERANCE <= gain <= _GAIN_TOLERANCE or not (is_found or is_audible):
        gain = 1.0
    elif not is_clear:
        raise AudioError("the clean speech is not in the noisy side")
    return (gain * speech).astype(clean.dtype), Correction(delay / rate_hz, gain)


def _small_delay(noisy: NDArray, clean: NDArray, rate_hz: int, gain: float) -> float:
    """By how many samples the speech in `noisy` is late, or 0 unless chance cannot explain it.

    It may be a fraction, because the files may have a higher rate. `gain` is the speech's, roughly.
    """
    stft, steps = Stft.speech_frames(rate_hz), 48  # in a sample
    given, speech = stft.analyse(noisy), stft.analyse(gain * clean)
    # Each bin has a vote, which is largest where the speech is all that the noisy side has.
    powers = power(given) + power(speech)
    votes = given * speech.conj() / (powers + 1e-4 * powers.mean())
    most = round(_MOST_PAIR_DELAY_SECONDS * rate_hz * steps)
    fits = np.roll(scipy.fft.irfft(votes.sum(axis=0), stft.frame_samples * steps), most)[
        : 2 * most + 1
    ]
    delay = (int(fits.argmax()) - most) / steps
    delay = round(delay) if abs(delay - round(delay)) < 0.1 else delay
    turns = np.exp(2j * np.pi * scipy.fft.rfftfreq(stft.frame_samples) * delay)
    gains = (votes * (turns - 1)).real
    return delay if gains.sum() > _CLEAR_GAIN * np.sqrt(np.sum(gains**2)) else 0.0


def _delayed(samples: NDArray, delay: float) -> NDArray:
    """Delay by a number of samples, which need not be whole."""
    if fraction := delay - round(delay):
        size = scipy.fft.next_fast_len(2 * len(samples), real=True)
        turns = np.exp(-2j * np.pi * scipy.fft.rfftfreq(size) * fraction)
        samples = scipy.fft.irfft(scipy.fft.rfft(samples, size) * turns, size)[: len(samples)]
    return _shifted(samples, -round(delay), len(samples))
