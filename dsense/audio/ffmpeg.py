"""Reading and writing through FFmpeg. PyAV is imported at first use, since WAV needs none of it."""

import bisect
import math
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.encodings import FFMPEG_FORMATS, Encoding
from dsense.audio.headers import flac_picture, flac_pictures
from dsense.audio.sndfile import SAMPLES_AT_ONCE
from dsense.audio.sources import Source, open_stream
from dsense.audio.tags import SPEAKERS, Tags, unless_usual
from dsense.audio.timeline import Packet, with_gaps
from dsense.errors import AudioError

# Playlists are not allowed, because FFmpeg would open any file or address that they name.
_CONTAINERS = "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,gsm,matroska,mov,mp3,mpeg,mpegts"
_CONTAINERS += ",nistsphere,ogg,shn,tta,w64,wav,wv"
# These have no index, so a seek to a time would read all that comes before it.
_SOUGHT_BY_BYTE = ("aac", "ac3", "amr", "eac3", "mp3")
_SEEK_POINT_SECONDS = 4
_LONGEST_GAP_HOURS = 6
_BROADCAST_RESTART_SECONDS = 10  # as FFmpeg's own programs take a jump in an MPEG stream
_MOST_PADDING_PACKETS = 4
_ROUNDING_SECONDS = 0.002
_TIME = r"(\d+):(\d+):(\d+\.\d+)"
_LAST_PACKET_SECONDS = 0.4  # its duration may be unknown
_DEPTHS = {"u8": "PCM_16", "s16": "PCM_16", "s32": "PCM_24"}
_IMAGE_TYPES = {"mjpeg": "image/jpeg", "png": "image/png", "bmp": "image/bmp"}
# Tags that describe the encoding and not the recording, and names that FLAC cannot hold.
_NOT_COPIED = re.compile(
    r"encoder|encoder_options|software|major_brand|minor_version|compatible_brands|handler_name|vendor_id"
    r"|(duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?|itunsmpb|id3v2_priv.*|tlen"
    r"|waveformatextensible_channel_mask|.*[^ -<>-}].*",
    re.IGNORECASE,
)


class Index(NamedTuple):
    """What `decode_from` needs to start in the middle of a file. Both lists are in order.

    A seek point is a sample, and the stamp of the packet whose output starts with it. A gap is
    the first sample and the length of a silence between two packets.
    """

    seek_points: list[Sequence[int]]
    gaps: list[Sequence[int]]

    def between(self, start: int, stop: int) -> "Index":
        """The part that is needed for the samples from `start` to `stop`."""
        first, last = (bisect.bisect(self.seek_points, x, key=_sample_of) for x in (start, stop))
        n_gaps = bisect.bisect(self.gaps, stop, key=_sample_of)
        return Index(self.seek_points[max(first - 2, 0) : last], self.gaps[:n_gaps])


class Decoding:
    """One pass over a whole file, which fills `index`.

    After the pass, `missing_seconds` says how much less the file holds than its header states.
    """

    def __init__(self, path: Source, encoding: Encoding) -> None:
        self._path, self._encoding = path, encoding
        self.index, self.missing_seconds = Index([], []), 0.0

    def pieces(self) -> Iterator[NDArray]:
        """Float32 (sample, channel), with silence in the gaps."""
        position, latest, is_ordered, rate_hz = 0, -math.inf, True, self._encoding.rate_hz
        seek_points, gaps = self.index
        with _opened(self._path) as (container, stream):
            for gap, (samples, _, stamp) in self._timed(container, stream):
                if gap > _LONGEST_GAP_HOURS * 3_600 * rate_hz:
                    raise AudioError(
                        f"{self._path}: its timestamps jump by over {_LONGEST_GAP_HOURS} hours at "
                        f"{position / rate_hz:.2f} s. Split it there."
                    )
                if gap:
                    gaps.append((position, gap))
                    yield from (x for _, x in _silence(0, gap, self._encoding.channels))
                    position += gap
                if stamp is not None:
                    since = position - (seek_points[-1][0] if seek_points else 0)
                    if since >= _SEEK_POINT_SECONDS * rate_hz and stamp > latest:
                        seek_points.append((position, stamp))
                    is_ordered, latest = is_ordered and stamp >= latest, stamp
                position += len(samples)
                yield samples
        if not is_ordered:  # in streams that were joined end to end, a timestamp can occur twice
            seek_points.clear()

    def _timed(self, container: Any, stream: Any) -> Iterator[tuple[int, Packet]]:
        import av

        videos = (each for each in container.streams.video if not _is_cover(each))
        starts = [float(x.start_time * x.time_base) for x in videos if x.start_time is not None]
        restarts = container.format.flags & av.format.Flags.ts_discont.value
        is_broadcast = restarts and container.format.name != "ogg"
        return with_gaps(
            self._unpadded(container, stream),
            self._encoding.rate_hz,
            tick_seconds=float(stream.time_base),
            picture_start_seconds=min(starts, default=math.inf),
            longest_gap_seconds=_BROADCAST_RESTART_SECONDS if is_broadcast else math.inf,
        )

    def _unpadded(self, container: Any, stream: Any) -> Iterator[Packet]:
        """FFmpeg drops the padding that packets mark, but not that which only a duration shows."""
        ends, held, outer = dict[int, int](), deque[Packet](), list[Any]()

        def demuxed() -> Iterator[Any]:
            for each in container.demux(*container.streams):
                if each.pts is not None:
                    end = each.pts + (each.duration or 0)
                    ends[each.stream.index] = max(end, ends.get(each.stream.index, end))
                if each.stream.index == stream.index:
                    if each.size:
                        outer[1:] = [each]  # the first packet and the last
                    yield each

        for packet in _decoded(self._path, container, demuxed(), self._encoding):
            held.append(packet)
            if len(held) > _MOST_PADDING_PACKETS:
                yield held.popleft()
        ends_seconds = {at: float(x * container.streams[at].time_base) for at, x in ends.items()}
        self.missing_seconds = _missing_seconds(container, stream, ends_seconds)
        padding = (
            _padding(container, stream, outer, held[-1], self._encoding.rate_hz) if held else 0
        )
        count = sum(len(each.samples) for each in held)
        count -= padding if 0 < padding < count else 0
        for packet in held:
            if count > 0:
                yield packet._replace(samples=packet.samples[:count])
            count -= len(packet.samples)


def encoding_of(path: Source) -> Encoding:
    """The encoding of the first decoded frame."""
    with _opened(path) as (container, stream):
        codec, frame = stream.codec_context.codec, next(container.decode(stream), None)
        if frame is None:
            raise AudioError(f"{path}: empty; it holds no samples. Replace or remove it.")
        channels, subtype = frame.layout.nb_channels, "OTHER"
        if _is_lossless(codec):
            subtype = _DEPTHS.get(frame.format.packed.name, "FLOAT")
        ours = (container.format.name.replace("mov", "ipod").split(",")[0], codec.name)
        kept = (name for name, theirs in FFMPEG_FORMATS.items() if theirs == ours and channels <= 2)
        return Encoding(frame.sample_rate, channels, next(kept, "OTHER"), subtype)


def read_tags(path: Source, file: IO[bytes]) -> tuple[Tags, str]:
    """The tags as FLAC keeps them, and the value of iTunSMPB, which states a codec's padding."""
    file.seek(0)
    with _opened(path, file) as (container, stream):
        found = {**stream.metadata, **container.metadata}
        text = [x for x in found.items() if not _NOT_COPIED.fullmatch(x[0]) and x[1] != "und"]
        for number, chapter in enumerate(container.chapters()):
            ms = round(1_000 * chapter["start"] * chapter["time_base"])
            time = f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms % 60_000 / 1_000:06.3f}"
            title = chapter["metadata"].get("title", "")
            text += [(f"CHAPTER{number:03}", time), (f"CHAPTER{number:03}NAME", title)]
        covers = [x for x in container.streams.video if _is_cover(x) and _image_type(x)]
        pictures, layout = [], stream.layout
        for packet in container.demux(stream, *covers):  # the covers come first
            if packet.stream.index == stream.index:
                break
            pictures.append(flac_picture(_image_type(packet.stream), bytes(packet)))
        mask = unless_usual(sum(_speakers(layout)), layout.nb_channels)
        return Tags(text, pictures, mask), found.get("iTunSMPB", "")


def decode_from(
    path: Source, encoding: Encoding, index: Index, start: int
) -> Iterator[tuple[int, NDArray]]:
    """Yield float32 (sample, channel) pieces with their positions, from `start` or earlier.

    Timestamps are too coarse to count samples by, so counting starts at a seek point. Decoding
    starts at the one before, since a lossy codec needs the packets that came first.
    """
    earlier, gaps = index.between(start, start).seek_points, {x[0]: x[1] for x in index.gaps}
    for pre_roll in (earlier, []) if len(earlier) == 2 else ([],):
        position = None if pre_roll else 0
        with _opened(path) as (container, stream):
            if pre_roll:
                by_byte = container.format.name in _SOUGHT_BY_BYTE
                container.seek(pre_roll[0][1], stream=stream, unsupported_byte_offset=by_byte)
            for samples, _, stamp in _decoded(path, container, container.demux(stream), encoding):
                if position is None and stamp == pre_roll[1][1]:
                    position = pre_roll[1][0]
                if position is not None:
                    after_gap = position + gaps.get(position, 0)
                    yield from _silence(max(position, start), after_gap, encoding.channels)
                    yield after_gap, samples
                    position = after_gap + len(samples)
        if position is not None:
            return


def encode(path: Path, encoding: Encoding, pieces: Iterable[NDArray], tags: Tags) -> None:
    """Write (sample, channel) pieces of int16, int32 or float, as the encoding's depth needs."""
    import av

    assert encoding.ffmpeg_names
    container_name, codec = encoding.ffmpeg_names
    name = {"PCM_16": "s16", "OPUS": "s16", "PCM_24": "s32"}.get(encoding.subtype, "flt")
    layout, position = "mono" if encoding.channels == 1 else "stereo", 0
    has_covers, options = encoding.format == "M4A" and bool(tags.chunks), {}
    if has_covers:  # PyAV adds no picture to the container "ipod"
        container_name, options = "mp4", {"brand": "M4A "}
    with av.open(os.fspath(path.absolute()), "w", container_name, options) as container:
        container.metadata.update(tags.text)
        stream: Any = container.add_stream(codec, encoding.rate_hz)
        stream.layout, stream.format = layout, name if codec in ("tta", "libopus") else f"{name}p"
        if codec == "libopus":  # the library's own choice; FFmpeg's does not follow the rate
            stream.bit_rate = encoding.channels * (encoding.rate_hz + 12_000)
        if has_covers:
            _add_covers(container, tags)
        container.start_encoding()  # or audio with no samples would leave no file
        for piece in pieces:
            samples = piece.astype(np.float32) if name == "flt" else piece
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), name, layout)
            frame.sample_rate, frame.pts = encoding.rate_hz, position
            container.mux(stream.encode(frame))
            position += len(piece)
        container.mux(stream.encode(None))


def _add_covers(container: Any, tags: Tags) -> None:
    import av

    codecs, packets = {mime_type: name for name, mime_type in _IMAGE_TYPES.items()}, []
    for mime_type, image in flac_pictures(tags):
        # FFmpeg wants dimensions, but an M4A file does not keep them.
        stream = container.add_mux_stream(codecs[mime_type], width=1, height=1)
        stream.disposition = av.stream.Disposition.attached_pic.value
        packets.append(packet := av.Packet(image))
        packet.stream = stream
    container.mux(packets)


def _decoded(
    path: Source, container: Any, packets: Iterable[Any], encoding: Encoding
) -> Iterator[Packet]:
    """The packets that give samples. Channels are in the order of WAV and FLAC."""
    import av

    damage, order, by_byte = None, None, container.format.name in _SOUGHT_BY_BYTE
    for packet in packets:
        if damage and packet.size:  # only the last packet may be damaged
            raise damage
        try:
            frames = packet.decode()
        except av.FFmpegError as error:
            is_tag = bytes(packet).startswith((b"ID3", b"TAG", b"APETAG"))  # between joined files
            frames, damage = [], None if is_tag else error
        for frame in frames:
            channels = frame.layout.nb_channels
            if frame.sample_rate != encoding.rate_hz or channels != encoding.channels:
                raise AudioError(f"{path}: its rate or channels change part-way. Split it there.")
        if any(each.samples for each in frames):
            if order is None:
                speakers = _speakers(frames[0].layout)
                order = slice(None) if speakers == sorted(speakers) else np.argsort(speakers)
            samples = np.concatenate([_samples(each, encoding.channels) for each in frames])
            # Without a container, timestamps are only FFmpeg's own count.
            seconds, stamp = (None, packet.pos) if by_byte else (frames[0].time, packet.pts)
            yield Packet(samples[:, order], seconds, stamp)


def _speakers(layout: Any) -> list[int]:
    """Each channel's bit in a channel mask. Empty unless every channel has a place of its own."""
    bits = [SPEAKERS.get(each.name, 0) for each in layout.channels]
    return bits if all(bits) and len(set(bits)) == len(bits) else []


def _missing_seconds(container: Any, stream: Any, ends_seconds: dict[int, float]) -> float:
    """Only some containers state a duration. For the others, FFmpeg guesses one."""
    name, missing = container.format.name.split(",")[0], 0.0
    if name in ("mov", "ape", "flac", "tta", "wv") and stream.duration:
        missing = float(stream.duration * stream.time_base) - ends_seconds.get(stream.index, 0)
    elif name in ("matroska", "flv") and container.duration and not stream.duration:
        missing = container.duration / 1e6 - max(ends_seconds.values(), default=0)
    return missing if missing > _LAST_PACKET_SECONDS else 0


def _padding(container: Any, stream: Any, outer: Sequence[Any], last: Packet, rate_hz: int) -> int:
    """The samples after the sound's stated end. `outer` has the first and last encoded packet."""
    if last.seconds is None or outer[-1].pts is None or _is_lossless(stream.codec_context.codec):
        return 0
    decoded_end, tick = last.seconds + len(last.samples) / rate_hz, stream.time_base
    end, time = decoded_end, re.fullmatch(_TIME, stream.metadata.get("DURATION", ""))
    if container.format.name.startswith("mov") and stream.duration:
        end = float(((stream.start_time or 0) + stream.duration) * tick)
        # The edit list is often in milliseconds, but a shortened last packet is exact.
        packet_end = float((outer[-1].pts + (outer[-1].duration or 0)) * tick)
        if round((decoded_end - packet_end) * rate_hz) > 0 and packet_end - end < _ROUNDING_SECONDS:
            end = packet_end
    elif container.format.name.startswith("matroska") and time:
        codec_delay = max(-(outer[0].pts or 0) * tick, 0)  # which Matroska's durations include
        stated = 3_600 * int(time[1]) + 60 * int(time[2]) + float(time[3]) - codec_delay
        is_inside = last.seconds < stated < decoded_end - _ROUNDING_SECONDS
        end = stated if is_inside and not outer[-1].has_sidedata("skip_samples") else end
    return round((decoded_end - end) * rate_hz)


def _is_lossless(codec: Any) -> bool:
    return codec.lossless or codec.name.startswith("pcm_")


def _is_cover(stream: Any) -> bool:
    return bool(stream.disposition & type(stream.disposition).attached_pic)


def _image_type(stream: Any) -> str:
    return _IMAGE_TYPES.get(stream.codec_context.name, "") if stream.codec_context else ""


def _sample_of(entry: Sequence[int]) -> int:
    return entry[0]


def _silence(start: int, stop: int, channels: int) -> Iterator[tuple[int, NDArray]]:
    for position in range(start, stop, SAMPLES_AT_ONCE):
        yield position, np.zeros((min(SAMPLES_AT_ONCE, stop - position), channels), np.float32)


def _samples(frame: Any, channels: int) -> NDArray:
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(-1, channels)
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    half = 2.0 ** (8 * values.itemsize - 1)
    return (values / half - (values.dtype.kind == "u")).astype(np.float32)


@contextmanager
def _opened(path: Source, file: IO[bytes] | None = None) -> Iterator[tuple[Any, Any]]:
    """An open `file` saves fetching one that is not local again."""
    import av

    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    # PyAV 18, the last for Python 3.11, must be told to ignore tags that are not UTF-8.
    any_tags = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    given: Any = os.fspath(path.absolute()) if isinstance(path, Path) else file
    try:
        with (
            nullcontext(given) if given else open_stream(path) as raw,
            av.open(raw, "r", options=options, **any_tags) as container,
        ):
            if (count := len(container.streams.audio)) != 1:
                raise AudioError(f"{path}: has {count} sound tracks. Save each in its own file.")
            yield container, container.streams.audio[0]
    except av.FFmpegError as error:
        raise AudioError(
            f"{path}: unreadable as audio ({error.strerror}). Replace or remove it."
        ) from None
