"""Measuring a recording with no reference. docs/surveying.md defines each measure.

Each block gives its `Totals`. They add up, so the blocks of a long recording can go to different
workers, and none of them holds more than a minute of audio.
"""

import functools
import math
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import BLOCK_SECONDS, OVERLAP_SECONDS, Block
from dsense.dsp.bandwidth import BIN_HZ, bandwidth_hz, frame_powers
from dsense.dsp.clipping import count_clipped
from dsense.dsp.loudness import gated_lufs, loudness_windows
from dsense.evaluation.cues import HIGHEST_HZ, Cues, spectra
from dsense.evaluation.estimator import BUNDLED, Estimator
from dsense.fs.content import file_digest
from dsense.model import Model

_VERSION = 1  # raise it whenever the same model and regressions give other measures
_WINDOW_SECONDS, _SHORTEST_WORD_SECONDS = 10, 0.1
_RATIOS_DB = (-20, 60)


class Measures(NamedTuple):
    """The columns of survey.csv. A measure that a recording does not have is None."""

    seconds: float
    snr_db: float | None = None
    speech_share: float = 0.0
    bandwidth_hz: int = 0
    clipped_share: float = 0.0
    loudness_lufs: float | None = None
    c50_db: float | None = None
    expected_si_sdr_db: float | None = None


@dataclass
class Totals:
    """Sums over some of a recording. The energies are mean squares times seconds.

    `speech` and `noise` are the input's energy, and `error` that of the enhanced audio's error.
    `clarity` is C50 times `heard_seconds`, which counts the speech of each channel.
    """

    seconds: float = 0
    speech_seconds: float = 0
    heard_seconds: float = 0
    speech: float = 0
    noise: float = 0
    error: float = 0
    clarity: float = 0
    n_values: int = 0
    n_clipped: int = 0
    spectrum: NDArray = field(default_factory=lambda: np.zeros(1))
    loudness_windows: list[NDArray] = field(default_factory=list)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*(getattr(self, x.name) + getattr(other, x.name) for x in fields(self)))

    def measures(self, rate_hz: int) -> Measures:
        if not self.seconds:
            return Measures(0.0)
        lufs = gated_lufs(np.concatenate(self.loudness_windows))
        return Measures(
            seconds=round(self.seconds, 3),
            snr_db=_ratio_db(self.speech, self.noise),
            speech_share=round(self.speech_seconds / self.seconds, 3),
            bandwidth_hz=int(round(bandwidth_hz(self.spectrum, rate_hz), -1)),
            clipped_share=float(f"{self.n_clipped / self.n_values:.3g}"),
            loudness_lufs=round(lufs, 1) if math.isfinite(lufs) else None,
            c50_db=round(self.clarity / self.heard_seconds, 1) if self.heard_seconds else None,
            expected_si_sdr_db=_ratio_db(self.speech, self.error),
        )


def survey_key(model: Model) -> object:
    """JSON values for all that the measures depend on, other than the audio."""
    return [_VERSION, model.recipe(), file_digest(BUNDLED)]


def block_totals(block: Block, model: Model) -> Totals:
    """Measure a block, without the second that the next block has too."""
    samples, rate_hz = block.samples(), block.audio.rate_hz
    if (block.start_seconds + BLOCK_SECONDS + OVERLAP_SECONDS) * rate_hz < block.audio.n_samples:
        samples = samples[: BLOCK_SECONDS * rate_hz]
    total = Totals(loudness_windows=[loudness_windows(samples, rate_hz)])
    for window in np.array_split(samples, math.ceil(len(samples) / (_WINDOW_SECONDS * rate_hz))):
        seconds = len(window) / rate_hz
        totals, speech = zip(*(_channel(x, rate_hz, model) for x in window.T), strict=True)
        anyone = functools.reduce(np.logical_or, speech)
        total = sum(totals, total + Totals(seconds, seconds * float(anyone.mean())))
    return total


def _channel(samples: NDArray, rate_hz: int, model: Model) -> tuple[Totals, NDArray]:
    """The sums of one window's (sample,), and whether each frame is speech."""
    samples = np.ascontiguousarray(samples)
    sums = Totals(n_values=len(samples), n_clipped=count_clipped(samples))
    if samples.min() == samples.max():
        return sums, np.zeros(1, bool)
    centred = samples - samples.mean()
    peak, seconds = float(np.abs(centred).max()), len(samples) / rate_hz
    centred /= peak  # or the squares of very quiet audio would underflow
    cues, powers = Cues(*spectra(model, centred, rate_hz)), frame_powers(centred, rate_hz)
    estimator = Estimator.bundled()
    snr_db, si_sdr_db, c50_db = estimator.decibels(cues.of_window)
    is_speech = estimator.is_speech(cues.of_window, cues.of_frames())
    is_speech &= seconds >= _SHORTEST_WORD_SECONDS

    share = 1 / (1 + 10 ** (-snr_db / 10)) if is_speech.any() else 0
    speech, noise = cues.power * share, cues.power * (1 - share)
    output = cues.power * cues.kept.sum(axis=1).mean()  # with no speech, all of it is error
    error = speech * 10 ** (-si_sdr_db / 10) if share else output
    noise += cues.removed_above(powers[:, HIGHEST_HZ // BIN_HZ :].sum(axis=1))
    sums.speech, sums.noise, sums.error = (
        float(x) * seconds * peak**2 for x in (speech, noise, error)
    )
    sums.heard_seconds = seconds * float(is_speech.mean())
    sums.clarity = sums.heard_seconds * c50_db
    sums.spectrum = powers.sum(axis=0, dtype=float) * peak**2
    return sums, is_speech


def _ratio_db(wanted: float, unwanted: float) -> float | None:
    if not (wanted or unwanted):
        return None
    ratio_db = 10 * (math.log10(wanted + 1e-200) - math.log10(unwanted + 1e-200))
    return round(float(np.clip(ratio_db, *_RATIOS_DB)), 1)
