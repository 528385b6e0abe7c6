"""A folder of outputs made elsewhere, as a member."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import Block
from dsense.audio.files import AudioFile
from dsense.dsp.alignment import (
    MAX_DELAY_SECONDS,
    SLACK_SECONDS,
    Correction,
    align,
    calibrate,
    has_bursts,
)
from dsense.dsp.resampling import resample, resampled_length
from dsense.enhancers.base import Segment
from dsense.enhancers.outside import Outside
from dsense.errors import MemberError
from dsense.fs.paths import joined

_CALIBRATION_RATE_HZ = 16_000


class Folder(Outside):
    """Files are matched to recordings by id. `{input}` stands for the folder of the INPUT."""

    folder: str

    @property
    def rate_hz(self) -> int:
        return _CALIBRATION_RATE_HZ

    def root(self, source: Path) -> Path:
        beside = source if source.is_dir() else source.parent
        return joined(self.directory, self.folder.replace("{input}", str(beside)))

    def enhance(self, segment: Segment) -> NDArray:
        raise MemberError("it has only the files in its folder")


@dataclass(frozen=True)
class MemberFile:
    """A folder member's file for one recording or, with no `audio`, the `problem`."""

    audio: AudioFile | None
    problem: str = ""
    calibration: Correction = field(default_factory=Correction)

    @property
    def digest(self) -> str:
        return (
            f"{self.audio.digest} {self.calibration.delay_seconds} {self.calibration.gain}"
            if self.audio
            else ""
        )

    def aligned(
        self, noisy: NDArray, block: Block, channel: int, rate_hz: int
    ) -> tuple[NDArray, Correction]:
        """The counterpart of (sample,) `noisy`, which is a channel of `block` at `rate_hz`."""
        if self.audio is None:
            raise MemberError(self.problem)
        return align(
            noisy, _excerpt(self.audio, block, channel, rate_hz), rate_hz, self.calibration
        )


def require_counterpart(made: AudioFile, noisy: AudioFile) -> None:
    surplus = made.seconds - noisy.seconds
    fits = -SLACK_SECONDS <= surplus <= MAX_DELAY_SECONDS + SLACK_SECONDS
    if not fits or made.encoding.channels != noisy.encoding.channels:
        raise MemberError(
            f"{made.path} has {made.seconds:.2f} s in {made.encoding.channels} channel(s), not "
            f"{noisy.seconds:.2f} s in {noisy.encoding.channels}"
        )


def calibration_of(pairs: Sequence[tuple[AudioFile, AudioFile]]) -> Correction:
    """From some (noisy, made) files. A low gain counts as a fault only where the three highest
    agree, as a passband does and suppression does not."""
    calibrations, rate_hz = [], _CALIBRATION_RATE_HZ
    for audio, made in pairs:
        noisy = (block := Block(audio, 0)).read(0, rate_hz)
        if has_bursts(noisy, rate_hz):
            with suppress(MemberError):  # that file fails when its turn comes
                calibrations.append(calibrate(noisy, _excerpt(made, block, 0, rate_hz), rate_hz))
    if not calibrations:
        return Correction()
    highest_db = sorted(20 * np.log10(abs(calibration.gain)) for calibration in calibrations)[-3:]
    agree = len(highest_db) == 3 and highest_db[2] - highest_db[0] < 1
    # In whole dB, so that a growing corpus does not keep changing it.
    gain = 10 ** (round(highest_db[1]) / 20) if agree else 1.0
    polarity = float(
        statistics.median_high(np.sign(calibration.gain) for calibration in calibrations)
    )
    delay_seconds = statistics.median_low(calibration.delay_seconds for calibration in calibrations)
    return Correction(delay_seconds, polarity * gain)


def _excerpt(made: AudioFile, block: Block, channel: int, rate_hz: int) -> NDArray:
    """The block's span of `made`, and as much more as a delay could need."""
    own_hz = made.encoding.rate_hz
    start = block.start_seconds * own_hz
    length = resampled_length(block.count_samples(rate_hz), rate_hz, own_hz)
    samples = made.read(start, start + length + round(MAX_DELAY_SECONDS * own_hz))
    return resample(samples[:, channel].copy(), own_hz, rate_hz)
