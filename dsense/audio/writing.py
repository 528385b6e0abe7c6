"""Writing audio files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from dsense.audio import ffmpeg
from dsense.audio.encodings import FFMPEG_FORMATS, FLOAT_SUBTYPES, Encoding
from dsense.audio.sndfile import SAMPLES_AT_ONCE
from dsense.storage import guarded


def write(path: Path, encoding: Encoding, pieces: Iterable[NDArray]) -> int:
    """Write (sample, channel) pieces, and count the samples clipped.

    Integer encodings clip at full scale; floating-point ones keep any value.
    """
    clipped = 0

    def fitted() -> Iterator[NDArray]:
        nonlocal clipped
        for piece in pieces:
            for start in range(0, len(piece), SAMPLES_AT_ONCE):
                samples = piece[start : start + SAMPLES_AT_ONCE]
                if encoding.subtype not in FLOAT_SUBTYPES:
                    clipped += int(np.count_nonzero(np.abs(samples) > 1))
                    # libsndfile would round down, which adds an offset.
                    steps = 2.0 ** (min(encoding.bits or 16, 24) - 1)
                    samples = np.clip(np.rint(samples * steps), -steps, steps - 1) / steps
                yield samples
            del piece  # before the next is made

    if encoding.format in FFMPEG_FORMATS:
        ffmpeg.encode(path, encoding, fitted())
        return clipped
    layout = (encoding.rate_hz, encoding.channels, encoding.subtype, encoding.endian)
    # By name, libsndfile does not report every write that a full disk refuses.
    with (
        guarded(path.open("w+b")) as raw,
        soundfile.SoundFile(raw, "w", *layout, encoding.format) as file,
    ):
        for samples in fitted():
            file.write(samples)
    return clipped
