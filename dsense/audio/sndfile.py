"""Decoding through libsndfile, and noticing when it stops before the end."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import soundfile
from numpy.typing import NDArray

from dsense.audio.encodings import Encoding
from dsense.audio.lengths import mp3_states_length
from dsense.audio.sources import Source
from dsense.errors import AudioError

SAMPLES_AT_ONCE = 1 << 16
_CHUNKED = ("WAV", "WAVEX", "RF64", "AIFF")
_SLACK_BYTES = dict.fromkeys(("MP3", "OGG", *_CHUNKED), 400) | {"FLAC": 4_096}
_TAG = re.compile(rb"APETAGEX|LYRICS")
# For each channel in the order of WAV and FLAC, its place in Vorbis and Opus (RFC 7845, 5.1.1.2).
_FROM_VORBIS_ORDER = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 5, 3, 4],
    7: [0, 2, 1, 6, 5, 3, 4],
    8: [0, 2, 1, 7, 5, 6, 3, 4],
}
_IN_VORBIS_ORDER = re.compile(rb"\x01vorbis|OpusHead.{10}\x01", re.DOTALL)
_LONG_SECONDS = 120
_LONGEST_OGG_PAGE = 1 << 19  # samples
_CHUNK = re.compile(rb"\0?(?P<name>[\w ()]{4})(?P<size>.{4})", re.DOTALL)


class UnknownFormatError(AudioError):
    """libsndfile cannot open a file."""


class Decoder(soundfile.SoundFile):
    """Reads without seeking. soundfile normally seeks after every read, which fails at the end of
    a FLAC stream of unknown length and disturbs the MP3 decoder."""

    raw: IO[bytes] | None = None
    channel_order: Sequence[int] | slice = slice(None)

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
            yield position, piece[:, self.channel_order]
            position += len(piece)

    @property
    def stated_seconds(self) -> float:
        """The length in a FLAC's or an MP3's header, or 0. For the rest, it is only a guess."""
        is_stated = self.format == "FLAC" and self.frames < 2**62
        if self.format == "MP3" and self.raw:
            position, is_stated = self.raw.tell(), mp3_states_length(self.raw)
            self.raw.seek(position)
        return self.frames / self.samplerate if is_stated else 0

    @property
    def seeks_slowly(self) -> bool:
        """In these codecs, every seek reads the file from its start."""
        is_long = self.frames > _LONG_SECONDS * self.samplerate
        return is_long and self.subtype.startswith(("MPEG", "GSM"))

    def skipped_time(self, n_samples: int) -> bool:
        """Whether an Ogg file's timestamps span more than the `n_samples` that libsndfile gave."""
        return self.format == "OGG" and n_samples + self.samplerate / 100 < self.frames < 2**62

    @property
    def skipped_pages(self) -> bool:
        """Whether the Ogg pages that were read so far had a damaged or missing one among them."""
        return "hole" in self.extra_info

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
        if self.format in _CHUNKED and (chunk := _CHUNK.match(rest)):
            size = int.from_bytes(chunk["size"], "big" if self.format == "AIFF" else "little")
            return size > unread  # a real chunk would fit in the file
        is_padding = n_samples and unread < 1 << 20 and not any(rest)
        return not is_padding


@contextmanager
def decoding(path: Source, raw: IO[bytes]) -> Iterator[Decoder]:
    """`raw` is from `open_bytes`. Raise `UnknownFormatError` if libsndfile does not know it."""
    is_vorbis_order = (start := raw.read(64)).startswith(b"OggS") and _IN_VORBIS_ORDER.search(start)
    raw.seek(0)
    try:
        # Pass a copy, because libsndfile 1.2.0 closes the descriptor when it fails.
        decoder = Decoder(os.dup(raw.fileno()) if isinstance(path, Path) else raw, "r")
        decoder.raw = raw
    except soundfile.LibsndfileError:
        decoder = _by_name(path)
    if is_vorbis_order:
        decoder.channel_order = _FROM_VORBIS_ORDER.get(decoder.channels, slice(None))
    try:
        with decoder:
            yield decoder
    except soundfile.LibsndfileError as error:
        raise AudioError(
            f"{path}: unreadable as audio ({error.error_string.rstrip('.')}). Replace or remove it."
        ) from None


def _by_name(path: Source) -> Decoder:
    """Some formats have no header, and are known by their suffix."""
    # soundfile raises TypeError for a .raw file, whose layout it wants to be told.
    with suppress(soundfile.LibsndfileError, TypeError):
        if isinstance(path, Path):
            # soundfile cannot encode a POSIX file name that is not valid Unicode.
            return Decoder(os.fsencode(path))
    raise UnknownFormatError(f"{path}: in a format that libsndfile does not know.")
