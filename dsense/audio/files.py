"""Measuring an audio file by decoding it, and reading segments of it."""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dsense.audio import ffmpeg, headers, lengths, sndfile
from dsense.audio.blocks import MOST_VALUES_A_MINUTE, RATES_HZ
from dsense.audio.encodings import Encoding
from dsense.audio.fingerprints import Fingerprinter
from dsense.audio.locations import Span
from dsense.audio.sources import Source, open_bytes, require_content, stamp_of
from dsense.audio.tags import Tags
from dsense.errors import AudioError
from dsense.fs.packed import PackedFile

PROBE_VERSION = 2  # raise it whenever `probe` gives another result for the same file

# A worker enhances a shard's record right after probing it. So that it is decoded only once, this
# has the pieces of the last short one, by their digest.
_last_record: dict[str, list[NDArray]] = {}
_MOST_VALUES_KEPT = 1 << 22


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A file that `probe` has measured, or a segment of one.

    A segment is `n_samples` from `first_sample`, in the `selected_channels` of `file_channels`.
    `digest` is a hash of the samples, without the tags. `peak` is the largest absolute value, with
    a full scale of 1. `fingerprint` is the same for copies of one recording, whatever their gain.
    `tags_digest` is empty if the file has no tags and no channel layout. Only the files that FFmpeg
    decodes have an `index`.
    """

    path: Source
    stamp: str
    encoding: Encoding
    n_samples: int = 0
    digest: str = ""
    peak: float = 0.0
    peak_sample: int = 0
    first_sample: int = 0
    selected_channels: tuple[int, ...] = ()
    file_channels: int = 0
    index: ffmpeg.Index | None = field(default=None, compare=False)
    fingerprint: str = ""
    tags_digest: str = ""
    segment_start: int | None = None  # unlike `first_sample`, not counting a codec's padding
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
        if not self.tags_digest:
            return vars(self.encoding)
        return [vars(self.encoding), self.tags_digest, self.segment_start, self._other_channels]

    def tags(self) -> Tags:
        """The tags of its enhanced copy. They are read only now, since pictures can be large."""
        if not self.tags_digest:
            return Tags()
        with _reading(self.path), open_bytes(self.path) as file:
            tags, _ = _read_tags(self.path, file, self._file_encoding)
        if self._other_channels:
            tags = tags.of_channels(self._other_channels)
        return tags if self.segment_start is None else tags.of_segment(self.segment_start)

    def text_tags(self) -> Tags:
        """Those of its tags that hold in any format, at any rate, and for any part of it."""
        tags = Tags()
        if self.tags_digest:
            # Some old formats are known only to libsndfile.
            with _reading(self.path), open_bytes(self.path) as file, suppress(AudioError):
                tags = ffmpeg.read_tags(self.path, file)[0].of_segment(0)
        tags = Tags(
            [x for x in tags.text if x[0].lower() != "time_reference"], (), tags.channel_mask
        )
        return tags.of_channels(self._other_channels) if self._other_channels else tags

    def as_json(self) -> list[Any]:
        """Every field but the path, as `from_json` takes them."""
        _, stamp, encoding, *rest = (getattr(self, each.name) for each in fields(self))
        return [stamp, list(vars(encoding).values()), *rest]

    @classmethod
    def from_json(cls, path: Source, values: list[Any]) -> "AudioFile":
        stamp, encoding, *rest = values
        audio = cls(path, stamp, Encoding(*encoding), *rest)
        index = audio.index and ffmpeg.Index(*audio.index)
        return replace(audio, selected_channels=tuple(audio.selected_channels), index=index)

    @property
    def seconds(self) -> float:
        return self.n_samples / self.rate_hz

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
            if stamp_of(self.path) != self.stamp:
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
        first = self.first_sample + start
        segment = replace(
            self,
            encoding=replace(self.encoding, channels=len(span.channels or channels)),
            first_sample=first,
            selected_channels=span.channels,
            file_channels=len(channels),
            index=self.index and self.index.between(first, self.first_sample + stop),
            segment_start=None if (start, stop) == (0, self.n_samples) else start,
        )
        return _measured(segment, segment.pieces(0, stop - start))

    @property
    def _file_encoding(self) -> Encoding:
        return replace(self.encoding, channels=self.file_channels or self.n_channels)

    @property
    def _other_channels(self) -> tuple[int, ...]:
        """The selected channels, unless they are all the file's in their own order."""
        is_all = self.selected_channels == tuple(range(self.file_channels))
        return () if is_all else self.selected_channels

    def _decode_from(self, start: int) -> Iterator[tuple[int, NDArray]]:
        if self.index is None:
            with (
                open_bytes(self.path) as file,
                sndfile.decoding(self.path, file) as decoder,
            ):
                yield from decoder.pieces_from(start)
        else:
            yield from ffmpeg.decode_from(self.path, self._file_encoding, self.index, start)

    def _shape(self) -> str:
        return f"{self.n_samples} samples at {self.rate_hz} Hz in {self.n_channels} channel(s)"


@functools.lru_cache(maxsize=2)  # a noisy and a clean block, which are each read many times
def _decoded(audio: AudioFile, start: int, stop: int) -> NDArray:
    kept = _last_record.get(audio.digest)
    samples = np.concatenate(kept)[start:stop] if kept else audio.read(start, stop)
    samples.flags.writeable = False
    return samples


def probe(path: Source, *, is_streamed: bool = False) -> AudioFile:
    """Measure a file by decoding all of it, in bounded memory. Headers often have wrong lengths.

    A file that is cut off is refused. If it `is_streamed`, the length in its header is a guess.
    """
    with _reading(path):
        before = require_content(path)
        with open_bytes(path) as file:
            try:
                audio, stated_seconds = _by_libsndfile(path, before, file)
            except sndfile.UnknownFormatError:
                audio, stated_seconds = _by_ffmpeg(path, before, ffmpeg.encoding_of(path))
            if not is_streamed:
                lengths.require_whole(path, file, audio.seconds, stated_seconds)
            tags, itunes_gapless = _read_tags(path, file, audio.encoding)
            kept = range(audio.n_samples)
            if not audio.encoding.is_exact:
                kept = lengths.unpadded(file, itunes_gapless, audio.n_samples)
        if len(kept) < audio.n_samples:
            audio = replace(audio, first_sample=kept.start)
            audio = _measured(audio, audio.pieces(0, len(kept)))
        return replace(audio, tags_digest=tags.digest)


def _by_libsndfile(path: Source, before: str, file: IO[bytes]) -> tuple[AudioFile, float]:
    """The file and the seconds that it states, or 0. FFmpeg takes over where it is more right."""
    with sndfile.decoding(path, file) as decoder:
        encoding, stated_seconds = decoder.encoding, decoder.stated_seconds

        def by_ffmpeg() -> AudioFile:
            rate_hz = ffmpeg.encoding_of(path).rate_hz  # for Opus, always 48 kHz
            return _by_ffmpeg(path, before, replace(encoding, rate_hz=rate_hz))[0]

        if decoder.seeks_slowly:
            with suppress(AudioError):  # libsndfile passes over junk between an MP3's frames
                return by_ffmpeg(), stated_seconds
        pieces = (piece for _, piece in decoder.pieces_from(0))
        audio = _measured(AudioFile(path, before, encoding), pieces)
        has_gaps = decoder.skipped_time(audio.n_samples)
        if has_gaps and decoder.skipped_pages:
            raise AudioError(f"{path}: damaged; a part of it is missing. Replace it.")
        if not (has_gaps or decoder.left_audio_unread(audio.n_samples)):
            return audio, stated_seconds
    longer = by_ffmpeg()
    if longer.n_samples <= audio.n_samples and encoding.format not in ("MP3", "OGG", "FLAC"):
        raise AudioError(
            f"{path}: its header stops at {audio.seconds:.2f} s, but more audio follows. "
            f"Repair it, for example with `sox --ignore-length`."
        )
    return longer, stated_seconds


def _by_ffmpeg(path: Source, before: str, encoding: Encoding) -> tuple[AudioFile, float]:
    decoding = ffmpeg.Decoding(path, encoding)
    audio = _measured(AudioFile(path, before, encoding, index=decoding.index), decoding.pieces())
    return audio, audio.seconds + decoding.missing_seconds


def _read_tags(path: Source, file: IO[bytes], encoding: Encoding) -> tuple[Tags, str]:
    """As `ffmpeg.read_tags`, which translates them if the copy is in another format."""
    _, new_suffix = encoding.for_copy(0)
    if not new_suffix and (tags := headers.read_tags(file, encoding.channels)):
        return tags, ""
    try:
        return ffmpeg.read_tags(path, file)
    except AudioError:  # one of the old formats that only libsndfile reads
        return Tags(), ""


def _measured(audio: AudioFile, pieces: Iterable[NDArray]) -> AudioFile:
    rate_hz, channels = audio.rate_hz, audio.n_channels
    if not RATES_HZ[0] <= rate_hz <= RATES_HZ[1]:
        raise AudioError(
            f"{audio}: its rate, {rate_hz:,} Hz, is not from {RATES_HZ[0]:,} to {RATES_HZ[1]:,}. "
            f"Convert it."
        )
    content = hashlib.sha256(f"{rate_hz} {channels}".encode())
    n_samples, peak, peak_sample, fingerprinter = 0, 0.0, 0, Fingerprinter(channels)
    most_kept, kept = _MOST_VALUES_KEPT * isinstance(audio.path, PackedFile), list[NDArray]()
    for piece in pieces:
        sizes = np.abs(piece)
        if not np.isfinite(highest := sizes.max(initial=0)):
            raise AudioError(f"{audio}: holds NaN or infinite samples. Export it again.")
        if highest > peak:
            peak, peak_sample = float(highest), n_samples + int(sizes.argmax()) // channels
        content.update(np.ascontiguousarray(piece).data)
        fingerprinter.add(piece)
        n_samples += len(piece)
        kept.append(piece)
        if n_samples * channels > most_kept:
            kept.clear()
        if min(n_samples, 60 * rate_hz) * channels > MOST_VALUES_A_MINUTE:
            raise AudioError(
                f"{audio}: {channels} channels at {rate_hz:,} Hz are over the limit of "
                f"{MOST_VALUES_A_MINUTE:,} values a minute. Split its channels among files."
            )
    _last_record.clear()
    _last_record[digest := content.hexdigest()[:32]] = kept
    return replace(
        audio,
        n_samples=n_samples,
        digest=digest,
        peak=peak,
        peak_sample=peak_sample,
        fingerprint=f"{n_samples}:{fingerprinter.hexdigest()}",
    )


@contextmanager
def _reading(path: Source) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AudioError(f"{path}: unreadable ({error.strerror or error}).") from None
