"""Decoding through libsndfile, and noticing where it stops short."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import IO

import soundfile
from numpy.typing import NDArray

from dsense.audio.encodings import Encoding
from dsense.errors import AudioError
from dsense.fs.content import guarded, open_remote
from dsense.fs.paths import is_remote

SAMPLES_AT_ONCE = 1 << 16
_SLACK_BYTES = {"MP3": 400, "OGG": 400, "WAV": 400, "WAVEX": 400, "AIFF": 400, "FLAC": 4_096}
_TAG = re.compile(rb"APETAGEX|LYRICS")
_LONGEST_OGG_PAGE = 1 << 19  # samples
_CHUNK = re.compile(rb"\0?(?P<name>[\w ()]{4})(?P<size>.{4})", re.DOTALL)


class UnknownFormatError(AudioError):
    """libsndfile cannot open a file; the message says only why."""


class Decoder(soundfile.SoundFile):
    """Reads straight on. soundfile otherwise seeks after every read, which fails at the end of a
    FLAC stream of unknown length and upsets the MP3 decoder."""

    raw: IO[bytes] | None = None

    def seekable(self) -> bool:
        return False

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.samplerate, self.channels, self.format, self.subtype, self.endian)

    def pieces_from(self, start: int) -> Iterator[tuple[int, NDArray]]:
        """float32 (sample, channel) pieces with their positions, from at or before `start`."""
        run_up = 2 * self.samplerate if self.format == "MP3" else 0  # a frame needs those before
        position = max(start - run_up, 0) if super().seekable() else 0
        if self.subtype == "VORBIS":  # a seek into the last page misses
            position = max(min(position, self.frames - _LONGEST_OGG_PAGE), 0)
        # Read with no seek, Opus whose times start late is out of step with any read after one.
        if position or (self.subtype == "OPUS" and self.frames and super().seekable()):
            self.seek(position)
        count = max(SAMPLES_AT_ONCE // self.channels, 1)
        # It would give no more than `frames` anyway, but would read on past them.
        while len(piece := self.read(min(count, self.frames - position), "float32", True)):
            yield position, piece
            position += len(piece)

    def skipped_audio(self, n_samples: int) -> bool:
        """Whether damaged Ogg pages were passed over, which moves all that follows."""
        return self.format == "OGG" and n_samples + self.samplerate / 50 < self.frames < 2**62

    def left_audio_unread(self, n_samples: int) -> bool:
        """Ask after reading to the end. libsndfile stops where a header says, or where it guesses
        from an MP3's first frames, or after the first of several Ogg streams."""
        if not self.raw or self.format not in _SLACK_BYTES:
            return False
        position, rest = self.raw.tell(), self.raw.read(4_096)
        unread = self.raw.seek(0, os.SEEK_END) - position
        if unread <= (_SLACK_BYTES[self.format] if n_samples else 0) or _TAG.match(rest):
            return False
        if self.format != "MP3" and rest.startswith(b"ID3"):  # in an MP3, another one follows
            return False
        if self.format in ("WAV", "WAVEX", "AIFF") and (chunk := _CHUNK.match(rest)):
            return (
                int.from_bytes(chunk["size"], "big" if self.format == "AIFF" else "little") > unread
            )
        is_padding = n_samples and unread < 1 << 20 and not any(rest)
        return not is_padding


@contextmanager
def opened(path: Path) -> Iterator[Decoder]:
    with guarded(open_remote(path)) if is_remote(path) else FileIO(path) as raw:
        try:
            # A copy to own, since libsndfile 1.2.0 closes even a lent descriptor when it fails.
            decoder = Decoder(raw if is_remote(path) else os.dup(raw.fileno()), "r")
            decoder.raw = raw
        except soundfile.LibsndfileError as error:
            if is_remote(path):
                raise UnknownFormatError(error.error_string.rstrip(".")) from None
            decoder = _by_name(path)
        try:
            with decoder:
                yield decoder
        except soundfile.LibsndfileError as error:
            raise AudioError(
                f"{path}: unreadable as audio ({error.error_string.rstrip('.')}). "
                f"Replace or remove it."
            ) from None


def _native(path: Path) -> str | bytes:
    """soundfile cannot itself encode a POSIX name that is not valid Unicode."""
    return str(path) if sys.platform == "win32" else os.fsencode(path)


def _by_name(path: Path) -> Decoder:
    """Some formats have no header, and are known by their suffix."""
    try:
        return Decoder(_native(path))
    except soundfile.LibsndfileError as error:
        raise UnknownFormatError(error.error_string.rstrip(".")) from None
    except TypeError:  # soundfile wants to be told the layout of a .raw file
        raise UnknownFormatError("it has no header") from None
