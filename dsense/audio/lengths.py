"""What headers state of a file's length: whether it is cut off, and its codec's padding."""

import math
import os
import re
from typing import IO

from dsense.audio.chunks import form_of, head
from dsense.audio.sources import Source
from dsense.errors import AudioError

# Sizes that FFmpeg, SoX, arecord and GStreamer state when they write to a pipe.
_STREAMED_SIZES = (
    range(0x7EFF_F000, 0x7F00_0100),
    range(0x7FFF_0000, 0x8000_0100),
    range(0xFFFF_0000, 2**32),
    range(2**62, 2**64),
)
_HARMLESS_SECONDS, _HARMLESS_BYTES = 0.1, 128  # some writers count the header among the data
_LONGEST_OGG_PAGE_BYTES = 65_307
_ASF_FILE_SIZE = re.compile(
    re.escape(bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")) + rb".{24}(.{8})", re.DOTALL
)
_MOST_PADDING_SAMPLES = 8_192
_ADVICE = "Copy it again. To use the part that is there, convert it to FLAC with FFmpeg."


def require_whole(path: Source, file: IO[bytes], seconds: float, stated_seconds: float) -> None:
    """Refuse a file of `seconds` that is cut off. `stated_seconds` is 0 if it is unknown."""
    size = file.seek(0, os.SEEK_END)
    start, count = _stated_bytes(file)
    if start + count > size + _HARMLESS_BYTES and not any(count in x for x in _STREAMED_SIZES):
        share = max(size - start, 0) / count
        is_cut = share < 0.9 or seconds / share - seconds > _HARMLESS_SECONDS
    else:
        share = seconds / stated_seconds if stated_seconds else 1
        is_cut = stated_seconds - seconds > _HARMLESS_SECONDS
    if is_cut:
        raise AudioError(
            f"{path}: cut off; it holds only {min(round(100 * share), 99)}% of the audio that its "
            f"header states. {_ADVICE}"
        )
    if head(file, 4) == b"OggS" and _ends_inside_ogg_page(file, size):
        raise AudioError(f"{path}: cut off after {seconds:.2f} s. {_ADVICE}")


def mp3_states_length(file: IO[bytes]) -> bool:
    """Without a Xing header, decoders only guess an MP3's length."""
    start = 0
    while (tag := head(file, 10, start)).startswith(b"ID3"):
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1]))
    return bool(re.search(rb"(Xing|Info)\0\0\0[\1\3\5\7\x09\x0b\x0d\x0f]", head(file, 48, start)))


def unpadded(file: IO[bytes], itunes_gapless: str, n_samples: int) -> range:
    """Of the `n_samples` that a lossy codec gave, those that were encoded.

    This covers what the decoders ignore: the tag iTunSMPB, and a WAV file's `fact` chunk.
    """
    if found := re.match(r"\s*\w+" + r" ([\da-f]+)" * 3, itunes_gapless, re.IGNORECASE):
        priming, padding, count = (int(each, 16) for each in found.groups())
        if count and (start := n_samples - padding - count) in (0, priming):
            return range(start, start + count)
    if form := form_of(file):
        for chunk in (each for each in form.chunks(file) if each.id[:4] == b"fact"):
            count = int.from_bytes(chunk.read(file)[:4], form.order)
            if 0 < n_samples - count < min(_MOST_PADDING_SAMPLES, count):
                return range(count)
    return range(n_samples)


def _stated_bytes(file: IO[bytes]) -> tuple[int, int]:
    """The offset and the size of the audio, or zeros if the header does not give them."""
    start = head(file, 1_024)
    if start[8:12] == b"AVI ":
        return 8, int.from_bytes(start[4:8], "little")
    if form := form_of(file):
        return next(((x.start, x.size) for x in form.chunks(file) if x.is_audio), (0, 0))
    if start.startswith(b".snd"):
        return int.from_bytes(start[4:8]), int.from_bytes(start[8:12])
    if start.startswith(b"NIST_1A") and b"embedded" not in start:  # that is, not compressed
        fields = re.findall(rb"\n(?:sample_count|sample_n_bytes|channel_count) -\w+ (\d+)", start)
        return len(start), math.prod(map(int, fields)) if len(fields) == 3 else 0
    if start.startswith(b"\x30\x26\xb2\x75") and (found := _ASF_FILE_SIZE.search(start)):
        return 0, int.from_bytes(found[1], "little")
    return 0, 0


def _ends_inside_ogg_page(file: IO[bytes], size: int) -> bool:
    tail = head(file, _LONGEST_OGG_PAGE_BYTES, max(size - _LONGEST_OGG_PAGE_BYTES, 0))
    if (start := tail.rfind(b"OggS\0")) < 0:
        return False
    page = tail[start:]
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
