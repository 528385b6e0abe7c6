"""What the model keeps and removes in a few seconds of audio, as inputs to the survey's estimates.

No cue depends on the level of the recording, and every cue is bounded.
"""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dsense.audio.arrays import AudioArray
from dsense.dsp.resampling import fix_length
from dsense.dsp.stft import power
from dsense.inference.members import channel_blocks
from dsense.inference.signals import Signals
from dsense.model import Model

LOWEST_HZ, HIGHEST_HZ = 37.5, 8_000

# The first bin of each band. The bins are 25 Hz apart, and the band below these is rumble.
_BANDS = [2, 5, 10, 16, 24, 36, 52, 76, 108, 150, 208]
_RANGES = [0, 1, 4, 8]  # the first band of each
_FLOOR = 1e-7  # of the input's mean power
_LAGS = (-6, -3, -1, 1, 2, 4, 8, 16)  # in frames
_STRETCHES = (3, 6, 12, 24)


def spectra(model: Model, samples: NDArray, rate_hz: int) -> tuple[NDArray, NDArray]:
    """Map a window's (sample,) to the (frame, frequency) spectra of `model`'s input and output."""
    [[block]] = channel_blocks(AudioArray(samples, rate_hz))
    signals = Signals(model, block)
    return signals.noisy, signals.prediction.spectrum


class Cues:
    """From the complex (frame, frequency) spectra of the model's input and output.

    `power` is the input's mean square, without rumble. `heard`, `kept` and `removed` are
    (frame, band) powers, as shares of that.
    """

    def __init__(self, noisy: NDArray, enhanced: NDArray) -> None:
        heard, kept, removed = (power(x) for x in (noisy, enhanced, noisy - enhanced))
        # If the gain were a Wiener filter's, this would be the power of its error.
        doubt = kept * removed / (kept + removed + 1e-30)
        bands = np.stack(
            [np.add.reduceat(x, _BANDS, axis=1) for x in (heard, kept, removed, doubt)]
        )
        mean = float(bands[0].sum()) / len(noisy) + 1e-30
        self.heard, self.kept, self.removed, self._doubt = bands / mean
        self._rumble = heard[:, : _BANDS[0]].sum(axis=1) / mean
        self.power = mean / (noisy.shape[1] - 1) ** 2

    @cached_property
    def of_window(self) -> NDArray:
        """(cue,) for the whole window. Digital silence is left out."""
        is_heard = self.heard.sum(axis=1) >= min(_FLOOR, self.heard.sum(axis=1).max())
        heard, kept, removed, doubt = (
            x[is_heard] for x in (self.heard, self.kept, self.removed, self._doubt)
        )
        frames = np.stack([x.sum(axis=1) for x in (heard, kept, removed)], axis=1)
        ranges = np.add.reduceat([x.mean(axis=0) for x in (kept, removed, doubt)], _RANGES, axis=1)
        gains = frames[:, 1] / (frames[:, 1] + frames[:, 2] + _FLOOR)
        pauses = (1 - gains) ** 2 + 1e-6
        powers = [
            ranges.ravel(),
            ranges.sum(axis=1),
            [pauses @ frames[:, 2] / pauses.sum(), self._rumble.mean(), 1 / len(frames)],
            _quantiles(frames, (0.05, 0.25, 0.5, 0.9)).ravel(),
            _quantiles(heard, (0.05, 0.2)).sum(axis=1),
        ]
        shares = [np.mean(gains > 0.9), np.mean(gains > 0.5), np.mean(gains > 0.05)]
        return np.concatenate([_bels(np.concatenate(powers)), shares, _falls(kept[:, 1:])])

    def removed_above(self, powers: NDArray) -> float:
        """The mean power of the noise above the model's band, if it is like that just below.

        `powers` is the input's power up there, in every second frame from the second.
        """
        kept, removed = (fix_length(x[1::2, -1], len(powers)) for x in (self.kept, self.removed))
        return float(powers @ (removed / (kept + removed + _FLOOR**2))) / max(len(powers), 1)

    def of_frames(self) -> NDArray:
        """(frame, cue) for whether each frame is speech."""
        kept, removed = (x[:, 1:].sum(axis=1) for x in (self.kept, self.removed))
        loud = _quantiles(kept, (0.95,))[0] + _FLOOR
        levels = np.stack([_bels(kept / loud), _bels(kept / (kept + removed + _FLOOR))])
        before, after = [], []
        for size in _STRETCHES:  # the highest levels in the stretch on each side
            padded = np.pad(levels, ((0, 0), (size - 1,) * 2), constant_values=np.log10(_FLOOR))
            highest = sliding_window_view(padded, len(kept) + size - 1, axis=1).max(axis=1)
            before.append(highest[:, : len(kept)])
            after.append(highest[:, size - 1 :])
        whole = [*_bels(np.array([kept.mean(), removed.mean()])), *self.of_window[-len(_LAGS) :]]
        return np.vstack([levels, *before, *after, np.outer(whole, np.ones(len(kept)))]).T


def _falls(powers: NDArray) -> NDArray:
    """Map (frame, band) to (cue,): how far the level falls from loud frames, at each of the lags.

    A room slows every fall, and fills every dip.
    """
    levels = np.log10(powers + 1e-5 * powers.mean(axis=0) + _FLOOR**2)
    others = np.clip(np.add.outer(_LAGS, np.arange(len(levels))), 0, len(levels) - 1)
    falls = np.clip(levels - levels[others], 0, 4)
    weights = np.sqrt(powers)
    weighted = falls * (weights / (weights.sum(axis=0) + _FLOOR))
    means, spreads = weighted.sum(axis=1), np.sqrt((weighted * falls).sum(axis=1))
    by_lag = [each.mean(axis=1) for each in (means[:, :4], means[:, 4:], spreads)]
    return np.log10(np.concatenate(by_lag) + 0.03)


def _quantiles(values: NDArray, shares: tuple[float, ...]) -> NDArray:
    """Along the first axis. For short arrays this is ten times as fast as `np.quantile`."""
    return np.sort(values, axis=0)[[round(each * (len(values) - 1)) for each in shares]]


def _bels(powers: NDArray) -> NDArray:
    return np.log10(np.minimum(powers, 1e3) + _FLOOR)
