"""A file's tags and channel layout, which its enhanced copy keeps."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

_SPEAKERS = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR"
SPEAKERS = {name: 1 << place for place, name in enumerate(_SPEAKERS.split())}
"""By FFmpeg's name, each loudspeaker's bit in the channel mask of WAV and FLAC."""

FLAC_CUE_SHEET, FLAC_APPLICATION, FLAC_PICTURE = b"\5", b"\2", b"\6"

# Chunks that hold positions in the whole recording, and those that describe each of its channels.
_OF_POSITIONS = {
    *(b"cue ", b"plst", b"smpl", b"acid", b"cart", b"iXML", b"axml", b"chna", b"MARK", b"INST"),
    *(b"COMT", b"mark", b"regn", FLAC_CUE_SHEET, FLAC_APPLICATION),
}
_OF_CHANNELS = (b"CHAN", b"chan", b"iXML", b"axml", b"chna", FLAC_APPLICATION)
_BEXT_START_TIME = slice(338, 346)  # in samples since midnight (EBU Tech 3285)


@dataclass(frozen=True)
class Tags:
    """`text` has names and values. `chunks` has ids and contents, as the copy's format keeps them.

    `channel_mask` is a sum of `SPEAKERS`: 0 if the channels have no places, and None if the
    format's usual layout applies. `is_ambisonic` marks a B-format WAV file.
    """

    text: Sequence[tuple[str, str]] = ()
    chunks: Sequence[tuple[bytes, bytes]] = ()
    channel_mask: int | None = None
    is_ambisonic: bool = False

    @property
    def digest(self) -> str:
        """Empty if there is nothing to keep."""
        parts = [*self.text], [*self.chunks], self.channel_mask, self.is_ambisonic
        if parts == ([], [], None, False):
            return ""
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def of_segment(self, first_sample: int) -> "Tags":
        """The start time moves with a segment, and markers and chapters are left out."""
        text, chunks = [], []
        for name, value in self.text:
            if name.lower() == "time_reference" and value.isdecimal():
                value = str(int(value) + first_sample)
            if not name.lower().startswith(("chapter", "cuesheet")):
                text.append((name, value))
        for id, content in self.chunks:
            if id[:4] == b"bext":
                moved = bytearray(content)
                start = int.from_bytes(content[_BEXT_START_TIME], "little") + first_sample
                moved[_BEXT_START_TIME] = (start % 2**64).to_bytes(8, "little")
                content = bytes(moved)
            if id[:4] not in _OF_POSITIONS and not content.startswith(b"adtl"):
                chunks.append((id, content))
        return replace(self, text=text, chunks=chunks)

    def of_channels(self, channels: Sequence[int]) -> "Tags":
        """Some of the channels keep their places, if they are more than stereo and in order."""
        bits = [bit for bit in SPEAKERS.values() if bit & (self.channel_mask or 0)]
        has_places = list(channels) == sorted(set(channels)) and max(channels) < len(bits)
        mask = sum(bits[each] for each in channels) if has_places else 0
        chunks = [each for each in self.chunks if each[0][:4] not in _OF_CHANNELS]
        is_stated = len(channels) > 2 and self.channel_mask is not None
        return Tags(self.text, chunks, mask if is_stated else None)


def unless_usual(mask: int, n_channels: int) -> int | None:
    """None for the mask of plain mono or stereo."""
    usual = {1: SPEAKERS["FC"], 2: SPEAKERS["FL"] | SPEAKERS["FR"]}
    return None if n_channels in usual and mask in (0, usual[n_channels]) else mask
