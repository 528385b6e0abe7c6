"""Reading and writing the formats that libsndfile lacks. This needs the optional PyAV."""

import importlib.util
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsense.audio.encodings import FFMPEG_FORMATS, Encoding
from dsense.errors import AudioError, how_to_install
from dsense.fs.content import open_remote
from dsense.fs.paths import is_remote

INSTALL = how_to_install("ffmpeg")
SeekPoint = tuple[int, int]
"""A sample, and the timestamp of the packet whose output starts with it."""

# Playlists are not allowed, because FFmpeg would open any file or address that they name.
_CONTAINERS = "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,gsm,matroska,mov,mp3,mpeg,mpegts"
_CONTAINERS += ",nistsphere,ogg,shn,tta,w64,wav,wv"
_SEEK_POINT_SECONDS = 10
_DEPTHS = {"u8": "PCM_16", "s16": "PCM_16", "s32": "PCM_24"}


def is_installed() -> bool:
    return importlib.util.find_spec("av") is not None


def encoding_of(path: Path) -> Encoding:
    """The encoding of the first decoded frame."""
    with _opened(path) as (container, stream):
        codec, frame = stream.codec_context.codec, next(container.decode(stream), None)
        if frame is None:
            raise AudioError(f"{path}: empty; it holds no samples. Replace or remove it.")
        channels, subtype = frame.layout.nb_channels, "OTHER"
        if codec.lossless or codec.name.startswith("pcm_"):
            subtype = _DEPTHS.get(frame.format.packed.name, "FLOAT")
        ours = (container.format.name.replace("mov", "ipod").split(",")[0], codec.name)
        kept = (name for name, theirs in FFMPEG_FORMATS.items() if theirs == ours and channels <= 2)
        return Encoding(frame.sample_rate, channels, next(kept, "OTHER"), subtype)


def decode(path: Path, encoding: Encoding, seek_points: list[SeekPoint]) -> Iterator[NDArray]:
    """Decode a whole file into float32 (sample, channel) pieces, and fill `seek_points`."""
    position, latest, is_ordered = 0, -np.inf, True
    with _opened(path) as (container, stream):
        for stamp, piece in _packets(path, container, stream, encoding):
            if stamp is not None:
                is_ordered, latest = is_ordered and stamp >= latest, stamp
                since = position - (seek_points[-1][0] if seek_points else 0)
                if since >= _SEEK_POINT_SECONDS * encoding.rate_hz and len(piece):
                    seek_points.append((position, stamp))
            position += len(piece)
            yield piece
    if not is_ordered:  # in streams that were joined end to end, a timestamp can occur twice
        seek_points.clear()


def decode_from(
    path: Path, encoding: Encoding, seek_points: Sequence[SeekPoint], start: int
) -> Iterator[tuple[int, NDArray]]:
    """Yield float32 (sample, channel) pieces with their positions, from `start` or earlier.

    Timestamps are too coarse to count samples by, so counting starts at a seek point. Decoding
    starts at the one before, since a lossy codec needs the packets that came first.
    """
    earlier = [each for each in seek_points if each[0] <= start][-2:]
    for pre_roll in (earlier, []) if len(earlier) == 2 else ([],):
        position = None if pre_roll else 0
        with _opened(path) as (container, stream):
            if pre_roll:
                container.seek(pre_roll[0][1], stream=stream)
            for stamp, piece in _packets(path, container, stream, encoding):
                if position is None and stamp == pre_roll[1][1]:
                    position = pre_roll[1][0]
                if position is not None:
                    yield position, piece
                    position += len(piece)
        if position is not None:
            return


def seek_points_near(seek_points: Sequence[SeekPoint], start: int, stop: int) -> list[SeekPoint]:
    """The seek points that `decode_from` needs for the samples from `start` to `stop`."""
    first = max(sum(position <= start for position, _ in seek_points) - 2, 0)
    return [each for each in seek_points[first:] if each[0] < stop]


def encode(path: Path, encoding: Encoding, pieces: Iterable[NDArray]) -> None:
    """Write (sample, channel) pieces that are already rounded to the encoding's bit depth."""
    import av

    container_name, codec = FFMPEG_FORMATS[encoding.format]
    dtype, name = {"PCM_16": (np.int16, "s16"), "PCM_24": (np.int32, "s32")}.get(
        encoding.subtype, (np.float32, "flt")
    )
    scale = 1 if name == "flt" else 2.0 ** (int(name[1:]) - 1)
    layout, position = "mono" if encoding.channels == 1 else "stereo", 0
    with av.open(os.fspath(path), "w", format=container_name) as container:
        stream: Any = container.add_stream(codec, encoding.rate_hz)
        stream.layout, stream.format = layout, name if codec == "tta" else f"{name}p"
        for piece in pieces:
            samples = (piece * scale).astype(dtype).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(samples, name, layout)
            frame.sample_rate, frame.pts = encoding.rate_hz, position
            container.mux(stream.encode(frame))
            position += len(piece)
        container.mux(stream.encode(None))


def _packets(
    path: Path, container: Any, stream: Any, encoding: Encoding
) -> Iterator[tuple[int | None, NDArray]]:
    import av

    damage = None
    for packet in container.demux(stream):
        if damage and packet.size:  # only the last packet may be damaged
            raise damage
        pieces = [np.empty((0, encoding.channels), np.float32)]
        try:
            frames = packet.decode()
        except av.FFmpegError as error:
            frames, damage = [], error
        for frame in frames:
            channels = frame.layout.nb_channels
            if frame.sample_rate != encoding.rate_hz or channels != encoding.channels:
                raise AudioError(f"{path}: its rate or channels change part-way. Split it there.")
            pieces.append(_samples(frame, channels))
        yield packet.pts, np.concatenate(pieces)


def _samples(frame: Any, channels: int) -> NDArray:
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(-1, channels)
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    half = 2.0 ** (8 * values.itemsize - 1)
    return (values / half - (values.dtype.kind == "u")).astype(np.float32)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    import av

    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    # PyAV 18, the last for Python 3.11, must be told to ignore tags that are not UTF-8.
    any_tags = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        with (
            open_remote(path)
            if is_remote(path)
            else nullcontext(os.fspath(path.absolute())) as raw,
            av.open(raw, "r", options=options, **any_tags) as file,
        ):
            if (count := len(file.streams.audio)) != 1:
                raise AudioError(f"{path}: has {count} sound tracks. Save each in its own file.")
            yield file, file.streams.audio[0]
    except av.FFmpegError as error:
        raise AudioError(
            f"{path}: unreadable as audio ({error.strerror}). Replace or remove it."
        ) from None
