"""Integrated loudness and true peak (ITU-R BS.1770-4), and the gain that reaches a loudness."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.dsp.weighted_power import WeightedPower

SILENCE_LUFS = -70
"""The standard's absolute gate. Audio that never passes it has no loudness."""

CEILING_DBTP = -1
LOSSY_CEILING_DBTP = -2

# The standard's two filters, as (numerator, denominator) at 48 kHz: a shelf and a high-pass.
_K_WEIGHTING = (
    (
        (1.53512485958697, -2.69169618940638, 1.19839281085285),
        (1, -1.69065929318241, 0.73248077421585),
    ),
    ((1, -2, 1), (1, -1.99004745483398, 0.99007225036621)),
)
_OFFSET_DB = -0.691
_STEPS_PER_SECOND, _STEPS_PER_WINDOW = 10, 4
_RELATIVE_GATE = 0.1
# 5.0 and 5.1 audio, in the order of WAV and FLAC. In any other audio, each channel counts once.
_CHANNEL_WEIGHTS = {5: (1, 1, 1, 1.41, 1.41), 6: (1, 1, 1, 0, 1.41, 1.41)}
_OVERSAMPLING, _PEAK_TAPS = 4, 32
_SAMPLES_AT_ONCE = 1 << 14


class Gain(NamedTuple):
    """`factor` multiplies the samples, which then have the loudness `lufs`.

    If `is_limited`, the peaks allowed no more, and `lufs` is below the target.
    """

    factor: float
    lufs: float
    is_limited: bool


class LoudnessMeter:
    """Measures a recording that arrives in blocks. It keeps 80 bytes for each second.

    >>> tone = np.sin(2 * np.pi * 997 * np.arange(48_000) / 48_000)[:, None]
    >>> meter = LoudnessMeter.of([tone], 48_000)
    >>> round(meter.lufs(), 1), round(meter.gain_to(-23.01).factor, 3)
    (-3.0, 0.1)
    """

    def __init__(self, rate_hz: int) -> None:
        self._power = _KWeightedPower(rate_hz)
        self._peak = 0.0
        self._recent = np.zeros((1, _PEAK_TAPS - 1), np.float32)

    @classmethod
    def of(cls, blocks: Iterable[NDArray], rate_hz: int) -> "LoudnessMeter":
        meter = cls(rate_hz)
        for block in blocks:
            meter.add(block)
        return meter

    def add(self, block: NDArray) -> None:
        """Take the next float (sample, channel) block, with a full scale of 1 and no overlap."""
        self._power.add(block)
        for start in range(0, len(block), _SAMPLES_AT_ONCE):
            piece = block[start : start + _SAMPLES_AT_ONCE].T
            recent = np.broadcast_to(self._recent, (len(piece), _PEAK_TAPS - 1))
            samples = np.concatenate([recent, piece], axis=1, dtype=np.float32)
            self._peak = max(self._peak, _true_peak(samples))
            self._recent = samples[:, 1 - _PEAK_TAPS :]

    def lufs(self) -> float:
        """The integrated loudness, or -inf for silence. A clip under 400 ms is one short window."""
        return gated_lufs(self._power.windows())

    def true_peak_db(self) -> float:
        """The highest level of the waveform, between the samples too, in dBTP."""
        ending = np.pad(self._recent, ((0, 0), (0, _PEAK_TAPS)))
        peak = max(self._peak, _true_peak(ending))
        return 20 * math.log10(peak) if peak else -math.inf

    def gain_to(self, target_lufs: float, *, is_lossy: bool = False) -> Gain:
        """The gain that reaches `target_lufs`, or less if the true peak would pass the ceiling.

        A lossy codec raises peaks, so it gets a lower ceiling. Silence is never made louder.
        """
        windows, gain_db = self._power.windows(), 0.0
        if math.isfinite(gated_lufs(windows)):
            # A gain moves quiet windows across the absolute gate, which changes the loudness.
            for _ in range(4):
                reached = gated_lufs(windows * 10 ** (gain_db / 10))
                gain_db += target_lufs - reached if math.isfinite(reached) else 0
        room_db = (LOSSY_CEILING_DBTP if is_lossy else CEILING_DBTP) - self.true_peak_db()
        factor = 10 ** (min(gain_db, room_db) / 20)
        return Gain(factor, gated_lufs(windows * factor**2), gain_db > room_db)


def loudness_windows(samples: NDArray, rate_hz: int) -> NDArray:
    """Map (sample, channel) to (window,) for `gated_lufs`. Blocks' windows may be concatenated."""
    power = _KWeightedPower(rate_hz)
    power.add(samples)
    return power.windows()


def gated_lufs(windows: NDArray) -> float:
    """The integrated loudness of (window,) mean squares, or -inf for silence."""
    heard = windows[windows > 10 ** ((SILENCE_LUFS - _OFFSET_DB) / 10)]
    if not len(heard):
        return -math.inf
    return _OFFSET_DB + 10 * math.log10(heard[heard > _RELATIVE_GATE * heard.mean()].mean())


class _KWeightedPower(WeightedPower):
    def __init__(self, rate_hz: int) -> None:
        super().__init__(rate_hz, _STEPS_PER_SECOND, _k_weighting)

    def add(self, block: NDArray) -> None:
        weights = _CHANNEL_WEIGHTS.get(block.shape[1])
        super().add(block * np.sqrt(weights, dtype=np.float32) if weights else block)

    def windows(self) -> NDArray:
        """The (window,) mean squares over 400 ms, 100 ms apart. Only whole windows count."""
        n_whole = self.n_samples * _STEPS_PER_SECOND // self.rate_hz
        if n_whole >= _STEPS_PER_WINDOW:
            return sliding_window_view(self.powers()[:n_whole], _STEPS_PER_WINDOW).mean(axis=1)
        return np.array([self.powers() @ self.frame_lengths() / max(self.n_samples, 1)])


def _k_weighting(hz: NDArray) -> NDArray:
    """The standard gives filters for 48 kHz, and asks for the same response at other rates."""
    z = np.exp(2j * np.pi * np.minimum(hz, 24_000) / 48_000)
    return np.prod([np.polyval(b, z) / np.polyval(a, z) for b, a in _K_WEIGHTING], axis=0)


def _true_peak(samples: NDArray) -> float:
    """The peak of (channel, sample), and of a windowed sinc's values between the samples."""
    between = (np.convolve(x, taps, "valid") for x in samples for taps in _INTERPOLATORS)
    return float(max(np.abs(each).max() for each in (samples, *between)))


def _interpolators() -> NDArray:
    """A (phase, tap) filter for each point between two samples."""
    half = _OVERSAMPLING * _PEAK_TAPS // 2
    sinc = np.sinc(np.arange(-half, half + 1) / _OVERSAMPLING) * np.kaiser(2 * half + 1, 5)
    return sinc[:-1].reshape(_PEAK_TAPS, _OVERSAMPLING).T[1:].astype(np.float32)


_INTERPOLATORS = _interpolators()
