"""Measuring an audio file by decoding it, and reading segments of it."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsense.audio import ffmpeg, sndfile
from dsense.audio.blocks import MOST_VALUES_A_MINUTE, RATES_HZ
from dsense.audio.encodings import Encoding
from dsense.audio.locations import Span
from dsense.errors import AudioError
from dsense.fs.paths import size_in, stamp

PROBE_VERSION = 1  # raise it whenever `probe` gives another result for the same file


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A file that `probe` has measured, or a segment of one.

    A segment is `n_samples` from `first_sample`, in the `selected_channels` of `file_channels`.
    `digest` is a hash of the samples, without the tags. `peak` is the largest absolute value, with
    a full scale of 1. Only the files that FFmpeg decodes have `seek_points`.
    """

    path: Path
    stamp: str
    encoding: Encoding
    n_samples: int = 0
    digest: str = ""
    peak: float = 0.0
    peak_sample: int = 0
    first_sample: int = 0
    selected_channels: tuple[int, ...] = ()
    file_channels: int = 0
    seek_points: Sequence[ffmpeg.SeekPoint] | None = field(default=None, compare=False)
    label: str = ""  # its name in messages, if `path` is only a scratch file

    def __str__(self) -> str:
        return self.label or str(self.path)

    @property
    def rate_hz(self) -> int:
        return self.encoding.rate_hz

    @property
    def n_channels(self) -> int:
        return self.encoding.channels

    @property
    def format_key(self) -> object:
        """JSON values for all that its enhanced copy takes from it, other than the samples."""
        return vars(self.encoding)

    def as_json(self) -> list[Any]:
        """Every field but the path, as `from_json` takes them."""
        _, stamp, encoding, *rest = (getattr(self, each.name) for each in fields(self))
        return [stamp, list(vars(encoding).values()), *rest]

    @classmethod
    def from_json(cls, path: Path, values: list[Any]) -> "AudioFile":
        stamp, encoding, n_samples, content, peak, at, first, selected_channels, *rest = values
        measured = n_samples, content, peak, at, first, tuple(selected_channels)
        return cls(path, stamp, Encoding(*encoding), *measured, *rest)

    @property
    def seconds(self) -> float:
        return self.n_samples / self.rate_hz

    @property
    def fingerprint(self) -> str:
        """The same for copies of one recording, whatever their gain."""
        return f"{self.n_samples}:{self.peak_sample}"

    def require_samples(self) -> None:
        if not self.n_samples:
            raise AudioError(f"{self}: empty; it holds no samples. Replace or remove it.")

    def require_match(self, other: "AudioFile") -> None:
        """Require equal channels and duration. At different rates, allow for rounding."""
        slack_seconds = 0 if self.rate_hz == other.rate_hz else 2 / min(self.rate_hz, other.rate_hz)
        is_as_long = abs(self.seconds - other.seconds) <= slack_seconds
        if not is_as_long or self.n_channels != other.n_channels:
            raise AudioError(
                f"{self}: mismatched; it has {self._shape()}, but {other} has "
                f"{other._shape()}. Give both the same channels and duration."
            )

    def read(self, start: int, stop: int) -> NDArray:
        """Samples `start` to `stop`, as float32 (sample, channel) with a full scale of 1."""
        count = max(min(stop, self.n_samples) - start, 0)
        samples, filled = np.empty((count, self.n_channels), np.float32), 0
        for piece in self.pieces(start, start + count):
            samples[filled : filled + len(piece)] = piece
            filled += len(piece)
        return samples

    def shared_read(self, start: int, stop: int) -> NDArray:
        """The same as `read`, but read-only, and decoded once for repeated calls."""
        return _decoded(self, start, stop)

    def pieces(self, start: int, stop: int) -> Iterator[NDArray]:
        """The same as `read`, a little at a time."""
        start, stop = self.first_sample + start, self.first_sample + stop
        with _reading(self.path):
            if stamp(self.path) != self.stamp:
                raise AudioError(f"{self}: changed during the run. Run the command again.")
            for position, piece in self._decode_from(start) if start < stop else ():
                if len(wanted := piece[max(start - position, 0) : stop - position]):
                    yield wanted[:, self.selected_channels] if self.selected_channels else wanted
                if position + len(piece) >= stop:
                    return
        if start < stop:
            raise AudioError(f"{self}: damaged; it ends early after a seek. Convert it to FLAC.")

    def excerpt(self, span: Span) -> "AudioFile":
        """Measure one segment. `self` must be a whole file."""
        start, stop = span.samples_in(str(self), self.n_samples, self.rate_hz)
        channels = tuple(range(self.n_channels))
        if missing := set(span.channels) - set(channels):
            raise AudioError(
                f"{self}: has no channel {min(missing)}. Its channels are 0 to {channels[-1]}. "
                f"Correct the manifest."
            )
        if (start, stop, span.channels or channels) == (0, self.n_samples, channels):
            return self
        segment = replace(
            self,
            encoding=replace(self.encoding, channels=len(span.channels or channels)),
            first_sample=start,
            selected_channels=span.channels,
            file_channels=len(channels),
            seek_points=self.seek_points and ffmpeg.seek_points_near(self.seek_points, start, stop),
        )
        return _measured(segment, segment.pieces(0, stop - start))

    def _decode_from(self, start: int) -> Iterator[tuple[int, NDArray]]:
        if self.seek_points is None:
            with sndfile.opened(self.path) as decoder:
                yield from decoder.pieces_from(start)
        else:
            whole = replace(self.encoding, channels=self.file_channels or self.n_channels)
            yield from ffmpeg.decode_from(self.path, whole, self.seek_points, start)

    def _shape(self) -> str:
        return f"{self.n_samples} samples at {self.rate_hz} Hz in {self.n_channels} channel(s)"


@functools.lru_cache(maxsize=2)  # a noisy and a clean block, which are each read many times
def _decoded(audio: AudioFile, start: int, stop: int) -> NDArray:
    samples = audio.read(start, stop)
    samples.flags.writeable = False
    return samples


def probe(path: Path) -> AudioFile:
    """Measure a file by decoding all of it, in bounded memory. Headers often have wrong lengths."""
    with _reading(path):
        if not path.is_file():
            raise AudioError(f"{path}: no such file. Correct the path.")
        if not size_in(before := stamp(path)):
            raise AudioError(f"{path}: empty (0 bytes). Replace or remove it.")
        try:
            with sndfile.opened(path) as decoder:
                pieces = (piece for _, piece in decoder.pieces_from(0))
                audio = _measured(AudioFile(path, before, decoder.encoding), pieces)
                if decoder.skipped_audio(audio.n_samples):
                    raise AudioError(f"{path}: damaged; a part of it is missing. Replace it.")
                if not decoder.left_audio_unread(audio.n_samples):
                    return audio
        except sndfile.UnknownFormatError as error:
            if ffmpeg.is_installed():
                return _by_ffmpeg(path, before, ffmpeg.encoding_of(path))
            raise AudioError(
                f"{path}: unreadable by libsndfile ({error}). For M4A, AAC and other such formats, "
                f"{ffmpeg.INSTALL}"
            ) from None
        cause = f"{path}: its header stops at {audio.seconds:.2f} s, but more audio follows."
        if not ffmpeg.is_installed():
            raise AudioError(f"{cause} To read the rest, {ffmpeg.INSTALL}")
        rate_hz = ffmpeg.encoding_of(path).rate_hz  # for Opus, always 48 kHz
        longer = _by_ffmpeg(path, before, replace(audio.encoding, rate_hz=rate_hz))
        is_compressed = audio.encoding.format in ("MP3", "OGG", "FLAC")
        if longer.n_samples <= audio.n_samples and not is_compressed:
            raise AudioError(f"{cause} Repair it, for example with `sox --ignore-length`.")
        return longer


def _by_ffmpeg(path: Path, before: str, encoding: Encoding) -> AudioFile:
    seek_points: list[ffmpeg.SeekPoint] = []
    audio = AudioFile(path, before, encoding, seek_points=seek_points)
    return _measured(audio, ffmpeg.decode(path, encoding, seek_points))


def _measured(audio: AudioFile, pieces: Iterable[NDArray]) -> AudioFile:
    rate_hz, channels = audio.encoding.rate_hz, audio.encoding.channels
    if not RATES_HZ[0] <= rate_hz <= RATES_HZ[1]:
        raise AudioError(
            f"{audio}: its rate, {rate_hz:,} Hz, is not from {RATES_HZ[0]:,} to {RATES_HZ[1]:,}. "
            f"Convert it."
        )
    content = hashlib.sha256(f"{rate_hz} {channels}".encode())
    n_samples, peak, peak_sample = 0, 0.0, 0
    for piece in pieces:
        sizes = np.abs(piece)
        if not np.isfinite(highest := sizes.max(initial=0)):
            raise AudioError(f"{audio}: holds NaN or infinite samples. Export it again.")
        if highest > peak:
            peak, peak_sample = float(highest), n_samples + int(sizes.argmax()) // channels
        content.update(piece.tobytes())
        n_samples += len(piece)
        if min(n_samples, 60 * rate_hz) * channels > MOST_VALUES_A_MINUTE:
            raise AudioError(
                f"{audio}: {channels} channels at {rate_hz:,} Hz are over the limit of "
                f"{MOST_VALUES_A_MINUTE:,} values a minute. Split its channels among files."
            )
    digest = content.hexdigest()[:32]
    return replace(audio, n_samples=n_samples, digest=digest, peak=peak, peak_sample=peak_sample)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AudioError(f"{path}: unreadable ({error.strerror or error}).") from None
