"""Reading and writing audio files through libsndfile."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from dsense.errors import AudioError
from dsense.storage import stamp

_WAVE_SUFFIXES = {".wav", ".wave", ".w64", ".rf64"}
LOSSLESS_SUFFIXES = _WAVE_SUFFIXES | {".aif", ".aifc", ".aiff", ".au", ".caf", ".flac", ".sph"}
# libsndfile cannot read these, but listing them gets each one named instead of passed over.
_UNREADABLE_SUFFIXES = {".aac", ".amr", ".m4a", ".m4b", ".webm", ".wma"}
AUDIO_SUFFIXES = LOSSLESS_SUFFIXES | _UNREADABLE_SUFFIXES | {".mp3", ".oga", ".ogg", ".opus"}
_FLOAT_SUBTYPES = {"FLOAT", "DOUBLE"}
_SAMPLES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Encoding:
    """How samples are laid out in a file, in libsndfile's terms."""

    rate_hz: int
    channels: int
    format: str
    subtype: str
    endian: str = "FILE"

    def lossless(self) -> "Encoding":
        """This encoding, or the nearest that keeps the exact sample count."""
        if self.format in {"MP3", "OGG"}:
            return Encoding(self.rate_hz, self.channels, "FLAC", "PCM_16")
        exact = self.subtype.startswith(("PCM", "ALAC", "ULAW", "ALAW", *_FLOAT_SUBTYPES))
        subtype = self.subtype if exact else "PCM_16"
        # libsndfile reads some byte orders that it cannot write.
        writable = soundfile.check_format(self.format, subtype, self.endian)
        return replace(self, subtype=subtype, endian=self.endian if writable else "FILE")


@dataclass(frozen=True)
class AudioFile:
    """What decoding a whole file showed. `digest` covers its samples, not its tags."""

    path: Path
    stamp: str
    encoding: Encoding
    n_samples: int
    digest: str
    peak: float
    peak_sample: int

    @property
    def seconds(self) -> float:
        return self.n_samples / self.encoding.rate_hz

    @property
    def likeness(self) -> str:
        """The same for copies of one recording, whatever their gain."""
        return f"{self.n_samples}:{self.peak_sample}"

    def require_samples(self) -> None:
        if not self.n_samples:
            raise AudioError(f"{self.path}: empty; it holds no samples. Replace or remove it.")

    def require_match(self, other: "AudioFile") -> None:
        if self._shape() != other._shape():
            raise AudioError(
                f"{self.path}: mismatched; it has {self._shape()}, but {other.path} has "
                f"{other._shape()}. Give both the same rate, channels and length."
            )

    def read(self, start: int, stop: int) -> NDArray:
        """Samples `start` to `stop`, as float32 (sample, channel)."""
        with _opened(self.path) as file:
            if stamp(self.path) != self.stamp:
                raise AudioError(f"{self.path}: changed during the run. Run the command again.")
            if start and file.can_seek():
                file.seek(start)
            else:
                for skipped in range(0, start, _SAMPLES_AT_ONCE):
                    file.read(min(_SAMPLES_AT_ONCE, start - skipped), "float32")
            return file.read(min(stop, self.n_samples) - start, "float32", always_2d=True)

    def _shape(self) -> str:
        encoding = self.encoding
        return (
            f"{self.n_samples} samples at {encoding.rate_hz} Hz in {encoding.channels} channel(s)"
        )


def probe(path: Path) -> AudioFile:
    """Decode all of `path`, in bounded memory: a header's length cannot be trusted."""
    with _opened(path) as file:
        before = stamp(path)
        encoding = Encoding(file.samplerate, file.channels, file.format, file.subtype, file.endian)
        content = hashlib.sha256(f"{file.samplerate} {file.channels}".encode())
        n_samples, peak, peak_sample = 0, 0.0, 0
        while len(samples := file.read(_SAMPLES_AT_ONCE, "float32")):
            sizes = np.abs(samples)
            if not np.isfinite(highest := sizes.max()):
                raise AudioError(f"{path}: holds NaN or infinite samples. Export it again.")
            if highest > peak:
                peak, peak_sample = float(highest), n_samples + int(sizes.argmax()) // file.channels
            content.update(samples)
            n_samples += len(samples)
    return AudioFile(path, before, encoding, n_samples, content.hexdigest()[:32], peak, peak_sample)


def write(path: Path, encoding: Encoding, pieces: Iterable[NDArray]) -> int:
    """Write (sample, channel) pieces, and count the samples clipped.

    Integer encodings clip at full scale; floating-point ones keep any value.
    """
    clipped = 0
    layout = (encoding.rate_hz, encoding.channels, encoding.subtype, encoding.endian)
    with soundfile.SoundFile(_native(path), "w", *layout, encoding.format) as file:
        for piece in pieces:
            if encoding.subtype not in _FLOAT_SUBTYPES:
                clipped += int(np.count_nonzero(np.abs(piece) > 1))
                piece = np.clip(piece, -1, 1)
            file.write(piece)
    return clipped


class _Decoder(soundfile.SoundFile):
    """Reads straight on. soundfile otherwise seeks after every read, which fails at the end of a
    FLAC stream of unknown length and upsets the MP3 decoder."""

    def seekable(self) -> bool:
        return False

    def can_seek(self) -> bool:
        return bool(super().seekable())


@contextmanager
def _opened(path: Path) -> Iterator[_Decoder]:
    try:
        if not path.is_file():
            raise AudioError(f"{path}: no such file. Correct the path.")
        with path.open("rb") as raw:
            if not raw.read(1):
                raise AudioError(f"{path}: empty (0 bytes). Replace or remove it.")
        with _Decoder(_native(path)) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise AudioError(
            f"{path}: unreadable as audio ({error.error_string.rstrip('.')}). "
            f"Replace it, or convert it to WAV or FLAC."
        ) from None
    except OSError as error:
        raise AudioError(f"{path}: unreadable ({error.strerror}).") from None


def _native(path: Path) -> str | bytes:
    """soundfile cannot itself encode a POSIX name that is not valid Unicode."""
    return str(path) if sys.platform == "win32" else os.fsencode(path)
