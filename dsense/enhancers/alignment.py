"""Measuring and undoing what a black box does to time, polarity and scale.

Signals are (sample,), all at `rate_hz`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from dsense.audio.mixing import rms
from dsense.audio.pairs import whitened_correlation
from dsense.audio.resampling import fitted
from dsense.errors import MemberError
from dsense.stft import Stft, power

MAX_DELAY_SECONDS = 0.5
SLACK_SECONDS = 0.1  # framing loses or adds about this much at an end
_GROSS_GAIN = 2.0
_CLEAR_PEAK = 8.0  # standard deviations; chance alone reaches about 5


@dataclass(frozen=True)
class Misalignment:
    """The output came `delay_seconds` late and multiplied by `gain`, negative if inverted."""

    delay_seconds: float = 0.0
    gain: float = 1.0


def calibrate(speech: NDArray, output: NDArray, rate_hz: int) -> Misalignment:
    """A member's habits, from input that holds speech, where a low gain cannot be suppression."""
    if (found := _measured_offset(speech, output, rate_hz, (0, 1.0))) is None:
        return Misalignment()
    delay, polarity = found
    gain = _passband_gain(speech, _shifted(output, delay, len(speech)))
    is_gross = not 1 / _GROSS_GAIN <= gain <= _GROSS_GAIN
    return Misalignment(delay / rate_hz, polarity * gain if is_gross else polarity)


def align(
    noisy: NDArray, output: NDArray, rate_hz: int, habit: Misalignment
) -> tuple[NDArray, Misalignment]:
    """The output in step with `noisy` and of its length, and what was undone.

    Delay and polarity are measured afresh where the two signals show them. Only `habit` can say
    that an output is too quiet: this input may be all noise.
    """
    usual = round(habit.delay_seconds * rate_hz), float(np.sign(habit.gain))
    delay, polarity = _measured_offset(noisy, output, rate_hz, usual) or usual
    lost_seconds = max(len(noisy) + delay - len(output), -delay) / rate_hz
    if lost_seconds > SLACK_SECONDS:
        raise MemberError(f"it dropped {lost_seconds:.2f} s from an end")
    shifted = _shifted(output, delay, len(noisy))
    gain, measured = abs(habit.gain), _passband_gain(noisy, shifted)
    if measured > _GROSS_GAIN * gain:
        gain = measured
    aligned = (shifted / (polarity * gain)).astype(np.float32)
    if _is_cut_off(noisy, aligned, rate_hz):
        raise MemberError("it dropped the ending, and left silence in its place")
    return aligned, Misalignment(delay / rate_hz, polarity * gain)


def gain_to_level(samples: NDArray, level_dbfs: float) -> float:
    """What brings the RMS to `level_dbfs`, or as near as it can come without clipping."""
    if not samples.any():
        return 1.0
    return float(min(10 ** (level_dbfs / 20) / rms(samples), 0.95 / np.abs(samples).max()))


def _measured_offset(
    noisy: NDArray, output: NDArray, rate_hz: int, usual: tuple[int, float]
) -> tuple[int, float] | None:
    """Delay in samples and polarity; None if the output does not clearly follow the input."""
    noisy, output = noisy.astype(float), output.astype(float)
    reach = min(round(MAX_DELAY_SECONDS * rate_hz), len(noisy) // 2)
    size = fft.next_fast_len(len(noisy) + len(output) + abs(usual[0]), real=True)
    everywhere = np.roll(whitened_correlation(output, noisy, size), reach - usual[0])
    near = everywhere[: 2 * reach + 1]
    best, spread = int(np.abs(near).argmax()), np.sqrt(np.mean(near**2))
    is_long_enough = len(noisy) > 2 * MAX_DELAY_SECONDS * rate_hz
    if is_long_enough and np.abs(everywhere).max() > 2 * max(abs(near[best]), _CLEAR_PEAK * spread):
        raise MemberError(f"its output is more than {MAX_DELAY_SECONDS} s out of step")
    if abs(near[best]) <= _CLEAR_PEAK * spread:
        return None
    found = usual[0] + best - reach, float(np.sign(near[best]))
    # On a steady tone the whitened peak comes from the signal's edges, and can be anywhere.
    new, old = (
        sign * noisy @ _shifted(output, delay, len(noisy)) for delay, sign in (found, usual)
    )
    return found if new > old + 1e-4 * abs(old) else usual


def _shifted(output: NDArray, delay: int, length: int) -> NDArray:
    return fitted(output[delay:] if delay >= 0 else np.pad(output, (-delay, 0)), length)


def _passband_gain(noisy: NDArray, output: NDArray) -> float:
    """The amplitude gain of the cells that the member lets through."""
    given, kept = (
        power(Stft().analyse(signal.astype(float))).ravel() for signal in (noisy, output)
    )
    # The geometric mean ignores cells that are suppressed, and those that are made up.
    weights = np.sqrt(given * kept)
    used = weights > 1e-3 * weights.mean()
    if not used.any():
        return 0.0
    ratio = np.quantile(kept[used] / given[used], 0.6, weights=weights[used], method="inverted_cdf")
    return float(np.sqrt(ratio))


def has_bursts(samples: NDArray, rate_hz: int) -> bool:
    """Whether something stands 5 dB clear of the background, as speech does down to 0 dB SNR."""
    levels = _frame_powers(samples, rate_hz // 50)
    return len(levels) > 0 and np.quantile(levels, 0.95) > 3 * np.quantile(levels, 0.2)


def _frame_powers(samples: NDArray, frame: int) -> NDArray:
    return np.mean(np.reshape(samples[: len(samples) // frame * frame] ** 2, (-1, frame)), axis=1)


def _is_cut_off(noisy: NDArray, output: NDArray, rate_hz: int) -> bool:
    """Whether the output stops dead in mid-sound, unlike a gate that closes on a pause."""
    frame = rate_hz // 50
    end = len(np.trim_zeros(output, "b"))
    if end < frame or len(output) - end < 2 * SLACK_SECONDS * rate_hz:
        return False
    levels = _frame_powers(noisy, frame)
    last = slice(end - frame, end)
    was_passing = np.sum(output[last] ** 2) > np.sum(noisy[last] ** 2) / 4
    following = np.mean(noisy[end : end + 10 * frame] ** 2)
    return bool(was_passing and following > max(10 * np.quantile(levels, 0.2), levels.mean() / 4))
