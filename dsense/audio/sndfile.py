"""Decoding through libsndfile, and noticing when it stops before the end."""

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
    """Reads without seeking. soundfile normally seeks after every read, which fails at the end of
    a FLAC stream of unknown length and disturbs the MP3 decoder."""

    raw: IO[bytes] | None = None

    def seekable(self) -> bool:
        return False

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.samplerate, self.channels, self.format, self.subtype, self.endian)

    def pieces_from(self, start: int) -> Iterator[tuple[int, NDArray]]:
        """float32 (sample, channel) pieces with their positions, from at or before `start`."""
        pre_roll = 2 * self.samplerate if self.format == "MP3" else 0  # frames need earlier frames
        position = max(start - pre_roll, 0) if super().seekable() else 0
        if self.subtype == "VORBIS":  # a seek into the last page is not exact
            position = max(min(position, self.frames - _LONGEST_OGG_PAGE), 0)
        # Always seek in Opus: if its timestamps start late, reads with and without a seek differ.
        if position or (self.subtype == "OPUS" and self.frames and super().seekable()):
            self.seek(position)
        count = max(SAMPLES_AT_ONCE // self.channels, 1)
        # Ask for no more than `frames`, or libsndfile moves the file position past the audio.
        while len(piece := self.read(min(count, self.frames - position), "float32", True)):
            yield position, piece
            position += len(piece)

    def skipped_audio(self, n_samples: int) -> bool:
        """Whether libsndfile skipped damaged Ogg pages, which shifts all the later audio."""
        return self.format == "OGG" and n_samples + self.samplerate / 50 < self.frames < 2**62

    def left_audio_unread(self, n_samples: int) -> bool:
        """Whether the file holds more audio after the `n_samples` that libsndfile gave.

        libsndfile stops at the length in the header, at a length that it guesses from an MP3's
        first frames, or after the first of several Ogg streams.
        """
        if not self.raw or self.format not in _SLACK_BYTES:
            return False
        position, rest = self.raw.tell(), self.raw.read(4_096)
        unread = self.raw.seek(0, os.SEEK_END) - position
        if unread <= (_SLACK_BYTES[self.format] if n_samples else 0) or _TAG.match(rest):
            return False
        if self.format != "MP3" and rest.startswith(b"ID3"):  # in an MP3, more audio follows
            return False
        if self.format in ("WAV", "WAVEX", "AIFF") and (chunk := _CHUNK.match(rest)):
            size = int.from_bytes(chunk["size"], "big" if self.format == "AIFF" else "little")
            return size > unread  # a real chunk would fit in the file
        is_padding = n_samples and unread < 1 << 20 and not any(rest)
        return not is_padding


@contextmanager
def opened(path: Path) -> Iterator[Decoder]:
    """Open a local or remote file. Raise `UnknownFormatError` if libsndfile does not know it."""
    with guarded(open_remote(path)) if is_remote(path) else FileIO(path) as raw:
        try:
            # Pass a copy, because libsndfile 1.2.0 closes the descriptor when it fails.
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


def _by_name(path: Path) -> Decoder:
    """Some formats have no header, and are known by their suffix."""
    try:
        # soundfile cannot encode a POSIX file name that is not valid Unicode.
        return Decoder(str(path) if sys.platform == "win32" else os.fsencode(path))
    except soundfile.LibsndfileError as error:
        raise UnknownFormatError(error.error_string.rstrip(".")) from None
    except TypeError:  # soundfile wants to be told the layout of a .raw file
        raise UnknownFormatError("it has no header") from None
