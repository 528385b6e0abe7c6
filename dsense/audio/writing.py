"""Writing audio files."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from dsense.audio import ffmpeg
from dsense.audio.encodings import FLOAT_SUBTYPES, Encoding
from dsense.audio.headers import write_tags
from dsense.audio.sndfile import SAMPLES_AT_ONCE
from dsense.audio.tags import Tags
from dsense.dsp.levels import quantise
from dsense.fs.content import guarded

_COMMON_TAGS = ("title", "artist", "album", "date", "genre", "comment", "copyright")


def write(
    path: Path, encoding: Encoding, pieces: Iterable[NDArray], tags: Tags | None = None
) -> int:
    """Write float (sample, channel) pieces, with a full scale of 1. Return how many were clipped.

    Integer encodings clip at full scale; floating-point ones keep any value.
    """
    clipped, tags = 0, tags or Tags()

    def quantised() -> Iterator[NDArray]:
        nonlocal clipped
        for piece in pieces:
            for start in range(0, len(piece), SAMPLES_AT_ONCE):
                samples = piece[start : start + SAMPLES_AT_ONCE]
                if encoding.subtype not in FLOAT_SUBTYPES:
                    clipped += int(np.count_nonzero(np.abs(samples) > 1))
                    samples = _as_integers(samples, encoding.bits or 16)
                yield samples
            del piece  # free its memory before the next one is made

    if encoding.ffmpeg_names:
        ffmpeg.encode(path, encoding, quantised(), tags)
        return clipped
    layout = (encoding.rate_hz, encoding.channels, encoding.subtype, encoding.endian)
    # Python opens the file, because libsndfile can miss a write that fails on a full disk.
    with (
        guarded(path.open("w+b")) as raw,
        soundfile.SoundFile(raw, "w", *layout, encoding.format) as file,
    ):
        for name, value in tags.text if encoding.format in ("WAV", "WAVEX", "RF64") else ():
            if name.lower() in _COMMON_TAGS and value:
                setattr(file, name.lower(), value)
        for samples in quantised():
            file.write(samples)
    if tags.digest:
        with path.open("r+b") as finished:
            write_tags(finished, tags)
    return clipped


def _as_integers(samples: NDArray, bits: int) -> NDArray:
    """At the full scale of int16 or int32. libsndfile's own conversion is slow, and rounds down."""
    dtype = np.int16 if bits <= 16 else np.int32
    return (quantise(samples, bits) * -np.iinfo(dtype).min).astype(dtype)


@contextmanager
def temporary_input(
    samples: NDArray, rate_hz: int, words: Iterable[str]
) -> Iterator[tuple[list[str], Path]]:
    """Save (sample,) `samples` as a temporary 16-bit WAV file, for another program to read.

    Yield the command's `words` with that file in place of `{input}`, and the temporary folder.
    """
    with tempfile.TemporaryDirectory(prefix="dsense-") as scratch:
        audio = Path(scratch, "input.wav")
        write(audio, Encoding(rate_hz, 1, "WAV", "PCM_16"), [samples[:, None]])
        yield [word.replace("{input}", str(audio)) for word in words], Path(scratch)
