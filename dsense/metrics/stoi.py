"""STOI (Taal et al. 2011) and ESTOI (Jensen & Taal 2016), from one set of band envelopes.

pystoi has the same values, but adds random numbers to ESTOI's input, answers 1e-5 for a short
signal, and repeats all its work for each system and measure.
"""

import math
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from dsense.dsp.stft import power
from dsense.metrics.base import Column, StretchMetric, UndefinedError

_RATE_HZ, _FRAME, _HOP, _FFT = 10_000, 256, 128, 512
_TAPER = np.hanning(_FRAME + 2)[1:-1]
_RANGE_DB = 40  # of the frames that count, below the loudest
_SEGMENT_FRAMES = 30
_LARGEST_ERROR = 10 ** (15 / 20)
_BAND_EDGES = np.rint(150 * 2 ** ((np.arange(16) - 0.5) / 3) * _FFT / _RATE_HZ).astype(int)


class Stoi(StretchMetric):
    version: ClassVar[int] = 2
    columns: ClassVar = {
        "stoi": Column("STOI", digits=3, tolerance=0.01),
        "estoi": Column("ESTOI", digits=3, tolerance=0.01),
    }
    muted: ClassVar = (0, 0)

    def of_stretch(self, signals: NDArray, rate_hz: int) -> NDArray:
        clean, *outputs = _envelopes(_resampled(signals.astype(float), rate_hz))
        in_time, sizes = _standardised(clean, -1), _norms(clean, -1)
        in_both, scores = _standardised(in_time, 0), []
        for output in outputs:
            limited = np.minimum(
                output * (sizes / _norms(output, -1)), clean * (1 + _LARGEST_ERROR)
            )
            plain = np.sum(in_time * _standardised(limited, -1), axis=-1)
            extended = np.sum(in_both * _standardised(_standardised(output, -1), 0), axis=0)
            scores.append([plain.mean(), extended.mean()])
        return np.maximum(scores, 0)  # or muting would beat an output that is worse than chance


def _resampled(signals: NDArray, rate_hz: int) -> NDArray:
    """Use the authors' 60 dB Kaiser filter, because its imaging affects the score at 8 kHz."""
    from scipy import signal  # slow to import

    if rate_hz == _RATE_HZ:
        return signals
    steps = max(rate_hz, _RATE_HZ) // math.gcd(rate_hz, _RATE_HZ)
    reach = math.ceil((60 - 8) / 28.714 * 20 * steps)
    taps = signal.firwin(2 * reach + 1, 1 / steps, window=("kaiser", signal.kaiser_beta(60)))
    return signal.resample_poly(signals, _RATE_HZ, rate_hz, axis=1, window=taps)


def _envelopes(signals: NDArray) -> NDArray:
    """Map (signal, sample) to (signal, band, segment, frame), without signal 0's pauses."""
    if signals.shape[1] > _FRAME:
        frames = _frames(signals)
        energies = np.sum(frames[0] ** 2, axis=-1)
        frames = frames[:, energies > energies.max() * 10 ** (-_RANGE_DB / 10)]
        if frames.shape[1] > _SEGMENT_FRAMES:
            hops = np.pad(frames[..., :_HOP], ((0, 0), (0, 1), (0, 0)))
            hops[:, 1:] += frames[..., _HOP:]
            powers = power(fft.rfft(_frames(hops.reshape(len(hops), -1)), _FFT))
            bands = np.add.reduceat(powers, _BAND_EDGES, axis=-1)[..., :-1]
            return sliding_window_view(np.sqrt(bands).swapaxes(1, 2).copy(), _SEGMENT_FRAMES, -1)
    raise UndefinedError("the reference has less than 0.4 s of speech")


def _frames(signals: NDArray) -> NDArray:
    # As in the authors' program, no frame takes in the last sample.
    return sliding_window_view(signals[:, :-1], _FRAME, axis=1)[:, ::_HOP] * _TAPER


def _norms(values: NDArray, axis: int) -> NDArray:
    return np.sqrt(np.sum(values**2, axis=axis, keepdims=True)) + 1e-100


def _standardised(values: NDArray, axis: int) -> NDArray:
    centred = values - values.mean(axis=axis, keepdims=True)
    return centred / _norms(centred, axis)
