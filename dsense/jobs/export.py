"""From a recording's enhanced samples to its output files: cut, resampled, levelled and encoded."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import RATES_HZ
from dsense.audio.encodings import OPUS_RATES_HZ, OUTPUT_FORMATS, Encoding
from dsense.audio.files import AudioFile
from dsense.audio.tags import Tags
from dsense.audio.writing import write
from dsense.corpus.parts import labels_of_part
from dsense.dsp.loudness import SILENCE_LUFS, LoudnessMeter
from dsense.dsp.resampling import resampled_length, resampled_pieces
from dsense.dsp.utterances import LONGEST_SECONDS, SpeechLevels, find_utterances
from dsense.errors import AudioError, DsenseError
from dsense.settings import unknown

_SPLIT_VERSION = 1  # raise it whenever the same audio is cut at other places
_BYTES_IN_MEMORY, _SAMPLES_AT_ONCE = 64 << 20, 1 << 20


class Written(NamedTuple):
    """How writing a file went. If it `is_limited`, its peaks kept it below the loudness."""

    clipped_samples: int = 0
    is_limited: bool = False


class Output(NamedTuple):
    """A file that holds the input's samples from `start` to `stop`. `write` makes it, once."""

    start: int
    stop: int
    write: Callable[[Path], Written]


@dataclass(frozen=True)
class Export:
    """What the user asked of the output. By default it is like the input."""

    split: bool = False
    rate_hz: int | None = None
    format: str | None = None
    loudness_lufs: float | None = None

    @classmethod
    def of(
        cls, split: bool, rate_hz: int | None, format: str | None, loudness_lufs: float | None
    ) -> "Export":
        """From the user's options."""
        format = None if format is None else format.lower().removeprefix(".")
        if format is not None and format not in OUTPUT_FORMATS:
            raise DsenseError(unknown("format", format, OUTPUT_FORMATS))
        if rate_hz is not None and rate_hz not in range(RATES_HZ[0], RATES_HZ[1] + 1):
            raise DsenseError(
                f"The rate must be from {RATES_HZ[0]:,} to {RATES_HZ[1]:,} Hz, such as 24000; "
                f"not {rate_hz}."
            )
        if format == "opus" and rate_hz not in (None, *OPUS_RATES_HZ):
            rates = ", ".join(map(str, OPUS_RATES_HZ))
            raise DsenseError(f"Opus has no rate of {rate_hz} Hz. Choose one of {rates}.")
        if loudness_lufs is not None and not SILENCE_LUFS < loudness_lufs <= 0:
            raise DsenseError(
                f"The loudness must be between {SILENCE_LUFS} and 0 LUFS, such as -23; "
                f"not {loudness_lufs:g}."
            )
        loudness_lufs = None if loudness_lufs is None else float(loudness_lufs)
        return cls(bool(split), None if rate_hz is None else int(rate_hz), format, loudness_lufs)

    def key(self, audio: AudioFile | None = None) -> list[object]:
        """To unpack into the key of what is made of `audio`, or of any. A default adds nothing."""
        is_cut = self.cuts(audio) if audio else self.split
        settings = vars(self) | {"split": _SPLIT_VERSION if is_cut else None}
        return [{name: value} for name, value in settings.items() if value is not None]

    def cuts(self, audio: AudioFile) -> bool:
        """A recording that is short enough stays whole, and so keeps its transcript."""
        return self.split and audio.seconds > LONGEST_SECONDS

    def encoding(self, audio: AudioFile) -> Encoding:
        own = replace(audio.encoding, rate_hz=self.rate_hz or audio.rate_hz)
        own, _ = own.for_copy(
            n_samples := resampled_length(audio.n_samples, audio.rate_hz, own.rate_hz)
        )
        try:
            return own.in_format(self.format, n_samples) if self.format else own
        except AudioError as error:
            raise AudioError(f"{audio}: {error}") from None

    def count_samples(self, audio: AudioFile, start: int, stop: int) -> int:
        """The length of the output of these samples."""
        return resampled_length(stop - start, audio.rate_hz, self.encoding(audio).rate_hz)

    def outputs(self, audio: AudioFile, enhanced: Iterable[NDArray]) -> Iterator[Output]:
        """The files to make of the (sample, channel) pieces. Write each before asking for the next.

        A long recording without speech gives none.
        """
        encoding = self.encoding(audio)
        if not self.cuts(audio):
            tags = self._tags(audio, encoding)
            yield Output(0, audio.n_samples, partial(self._write, audio, encoding, tags, enhanced))
            return
        tags = audio.text_tags()
        tags = replace(tags, text=[x for x in tags.text if labels_of_part(dict([x]))])
        with _spooled(enhanced, audio.n_channels) as read:
            sides = read(), audio.pieces(0, audio.n_samples)
            for start, stop in find_utterances(*(SpeechLevels.of(x, audio.rate_hz) for x in sides)):
                pieces = read(start, stop)
                yield Output(start, stop, partial(self._write, audio, encoding, tags, pieces))

    def _tags(self, audio: AudioFile, encoding: Encoding) -> Tags:
        """A format's own chunks fit no other format, and their positions fit no other rate."""
        copy, _ = audio.encoding.for_copy(audio.n_samples)
        is_alike = (copy.format, copy.rate_hz) == (encoding.format, encoding.rate_hz)
        return audio.tags() if is_alike else audio.text_tags()

    def _write(
        self,
        audio: AudioFile,
        encoding: Encoding,
        tags: Tags,
        pieces: Iterable[NDArray],
        path: Path,
    ) -> Written:
        rate_hz, is_limited = encoding.rate_hz, False
        pieces = resampled_pieces(pieces, audio.n_channels, audio.rate_hz, rate_hz)
        with ExitStack() as held:
            if self.loudness_lufs is not None and audio.n_samples:
                read = held.enter_context(_spooled(pieces, audio.n_channels))
                meter, is_lossy = LoudnessMeter.of(read(), rate_hz), not encoding.is_exact
                factor, _, is_limited = meter.gain_to(self.loudness_lufs, is_lossy=is_lossy)
                pieces = (piece * np.float32(factor) for piece in read())
            return Written(write(path, encoding, pieces, tags), bool(is_limited))


def source_times(audio: AudioFile, start: int, stop: int) -> tuple[float, float]:
    """Seconds from the start of the file, for these samples of it or of a segment of it."""
    first = audio.segment_start or 0
    return (first + start) / audio.rate_hz, (first + stop) / audio.rate_hz


@contextmanager
def _spooled(
    pieces: Iterable[NDArray], n_channels: int
) -> Iterator[Callable[..., Iterator[NDArray]]]:
    """Keep the pieces, on the disk if they are many. Yields a function that reads them again."""
    width = 4 * n_channels

    def read(start: int = 0, stop: float = math.inf) -> Iterator[NDArray]:
        stop, step = int(min(stop, n_samples)), max(_SAMPLES_AT_ONCE // n_channels, 1)
        for first in range(start, stop, step):
            file.seek(first * width)
            content = file.read(min(step, stop - first) * width)
            yield np.frombuffer(content, np.float32).reshape(-1, n_channels)

    with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, prefix="dsense-") as file:
        for piece in pieces:
            file.write(np.asarray(piece, np.float32).tobytes())
        n_samples = file.tell() // width
        yield read
