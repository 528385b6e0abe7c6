"""A member that is a folder of outputs from another system."""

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
    """Files are matched to recordings by id. `{input}` in `folder` is the input's folder."""

    folder: str

    @property
    def rate_hz(self) -> int:
        return _CALIBRATION_RATE_HZ

    def root(self, source: Path) -> Path:
        """Return the folder of outputs for the corpus at `source`, a folder or a manifest."""
        beside = source if source.is_dir() else source.parent
        return joined(self.directory, self.folder.replace("{input}", str(beside)))

    def enhance(self, segment: Segment) -> NDArray:
        raise MemberError("it is a folder of finished outputs, so it cannot enhance other audio")


@dataclass(frozen=True)
class MemberFile:
    """A folder member's file for one recording. If `audio` is None, `problem` says why."""

    audio: AudioFile | None
    problem: str = ""
    calibration: Correction = field(default_factory=Correction)

    @property
    def digest(self) -> str:
        """Text that changes whenever the aligned output would change."""
        calibration = f"{self.calibration.delay_seconds} {self.calibration.gain}"
        return f"{self.audio.digest} {calibration}" if self.audio else ""

    def aligned(
        self, noisy: NDArray, block: Block, channel: int, rate_hz: int
    ) -> tuple[NDArray, Correction]:
        """Return the output for (sample,) `noisy`, a channel of `block`, and its correction."""
        if self.audio is None:
            raise MemberError(self.problem)
        output = _excerpt(self.audio, block, channel, rate_hz)
        return align(noisy, output, rate_hz, self.calibration, block.start_seconds)


def require_counterpart(made: AudioFile, noisy: AudioFile) -> None:
    """Raise `MemberError` unless `made` has the channels and about the duration of `noisy`."""
    surplus = made.seconds - noisy.seconds
    fits = -SLACK_SECONDS <= surplus <= MAX_DELAY_SECONDS + SLACK_SECONDS
    if not fits or made.n_channels != noisy.n_channels:
        raise MemberError(
            f"{made.path} has {made.seconds:.2f} s in {made.n_channels} channel(s), not "
            f"{noisy.seconds:.2f} s in {noisy.n_channels}"
        )


def calibration_of(pairs: Sequence[tuple[AudioFile, AudioFile]]) -> Correction:
    """Estimate a folder's usual delay and gain from some pairs of (noisy, output) files.

    A low gain is corrected only if the three highest gains agree. A wrong volume is the same in
    every file, but noise suppression is not.
    """
    found, rate_hz = [], _CALIBRATION_RATE_HZ
    for audio, made in pairs:
        noisy = (block := Block(audio, 0)).read(0, rate_hz)
        if has_bursts(noisy, rate_hz):
            with suppress(MemberError):  # the error is reported when that file is processed
                found.append(calibrate(noisy, _excerpt(made, block, 0, rate_hz), rate_hz))
    if not found:
        return Correction()
    highest_db = sorted(20 * np.log10(abs(each.gain)) for each in found)[-3:]
    agree = len(highest_db) == 3 and highest_db[2] - highest_db[0] < 1
    # The gain is rounded to whole dB, so that it stays the same as the corpus grows.
    gain = 10 ** (round(highest_db[1]) / 20) if agree else 1.0
    polarity = float(statistics.median_high(np.sign(each.gain) for each in found))
    return Correction(statistics.median_low(each.delay_seconds for each in found), polarity * gain)


def _excerpt(made: AudioFile, block: Block, channel: int, rate_hz: int) -> NDArray:
    """The block's part of `made`, with enough extra audio for the longest delay."""
    own_hz = made.rate_hz
    start = block.start_seconds * own_hz
    length = resampled_length(block.count_samples(rate_hz), rate_hz, own_hz)
    samples = made.read(start, start + length + round(MAX_DELAY_SECONDS * own_hz))
    return resample(samples[:, channel].copy(), own_hz, rate_hz)
