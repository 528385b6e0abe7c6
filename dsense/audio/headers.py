"""Reading and writing the tags of the formats that libsndfile writes.

libsndfile knows only ten text tags. So that nothing else is lost, the rest is copied byte for byte.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from dsense.audio.chunks import Chunk, Form, form_of, head, splice
from dsense.audio.tags import FLAC_APPLICATION, FLAC_CUE_SHEET, FLAC_PICTURE, Tags, unless_usual

# Chunks that follow from the samples, such as peaks and checksums, are not among these.
_KEPT = {
    *(b"LIST", b"list", b"bext", b"iXML", b"axml", b"chna", b"cart", b"cue ", b"plst", b"smpl"),
    *(b"inst", b"acid", b"DISP", b"CSET", b"guan", b"_PMX", b"id3 ", b"ID3 ", b"umid"),
    *(b"NAME", b"AUTH", b"(c) ", b"ANNO", b"COMT", b"MARK", b"INST", b"CHAN"),
    *(b"info", b"chan", b"mark", b"regn", b"strg"),
    *(b"\xbc\x94\x5f\x92", FLAC_APPLICATION, FLAC_CUE_SHEET, FLAC_PICTURE),  # Wave64's summary
}
_ONLY_SOFTWARE = re.compile(rb"INFO(ISFT.{4}[^\0]*\0*)?", re.DOTALL)
_EXTENSIBLE = 0xFFFE
_GUID_ENDS = {  # by whether the file is ambisonic
    False: (0x0000, 0x0010, bytes.fromhex("800000aa00389b71")),
    True: (0x0721, 0x11D3, bytes.fromhex("8644c8c1ca000000")),
}
_FLAC_COMMENTS, _FLAC_LAST = b"\4", 0x80
_FLAC_MASK = "WAVEFORMATEXTENSIBLE_CHANNEL_MASK"
_VORBIS_NAMES = {"album_artist": "ALBUMARTIST", "track": "TRACKNUMBER", "disc": "DISCNUMBER"}
_AU, _SPHERE = b".snd", b"NIST"
_AU_FIXED_BYTES, _SPHERE_BYTES = 24, 1_024
_SPHERE_LABEL = re.compile(rb"^(?!sample_|channel_count|channels_interleaved)\w+ -[irs].*\n", re.M)


def read_tags(file: IO[bytes], n_channels: int) -> Tags | None:
    """None if the file is in none of these formats."""
    if form := form_of(file):
        return _read_chunks(file, form, n_channels)
    if (magic := head(file, 4)) == b"fLaC":
        return _read_flac(file, n_channels)
    if magic == _AU:
        size = max(int.from_bytes(head(file, 4, 4)) - _AU_FIXED_BYTES, 0)
        labels = head(file, size, _AU_FIXED_BYTES).rstrip(b"\0")
    elif magic == _SPHERE:
        header = head(file, _SPHERE_BYTES * 8).partition(b"end_head")[0]
        labels = b"".join(_SPHERE_LABEL.findall(header))
    else:
        return None
    return Tags(chunks=[(magic, labels)] if labels else [])


def write_tags(file: IO[bytes], tags: Tags) -> None:
    """Add `tags` to a finished file."""
    if form := form_of(file):
        _write_chunks(file, form, tags)
    elif (magic := head(file, 4)) == b"fLaC":
        _write_flac(file, tags)
    elif labels := dict(tags.chunks).get(magic):
        if magic == _AU:
            own, labels = head(file, _AU_FIXED_BYTES), labels + bytes(8 - len(labels) % 8)
            header = _AU + (len(own) + len(labels)).to_bytes(4) + own[8:] + labels
            splice(file, 0, int.from_bytes(own[4:8]), header)
        else:
            own = head(file, _SPHERE_BYTES).partition(b"end_head")[0].split(b"\n", 2)[2]
            fields = own + labels + b"end_head\n"
            size = -(-(len(fields) + 16) // _SPHERE_BYTES) * _SPHERE_BYTES
            splice(file, 0, _SPHERE_BYTES, (b"NIST_1A\n%7d\n" % size + fields).ljust(size))


def flac_picture(mime_type: str, image: bytes) -> tuple[bytes, bytes]:
    """The chunk for a front cover, with no description and no stated dimensions."""
    mime = mime_type.encode()
    return FLAC_PICTURE, struct.pack(f">II{len(mime)}s20xI", 3, len(mime), mime, len(image)) + image


def flac_pictures(tags: Tags) -> Iterator[tuple[str, bytes]]:
    """The MIME type and the image of each chunk that `flac_picture` made."""
    for content in (content for id, content in tags.chunks if id == FLAC_PICTURE):
        end = 8 + int.from_bytes(content[4:8])
        yield content[8:end].decode(), content[end + 24 :]


def _read_chunks(file: IO[bytes], form: Form, n_channels: int) -> Tags:
    chunks, mask, is_ambisonic = [], None, False
    for chunk in form.chunks(file):
        if chunk.id[:4] == b"fmt ":
            content = chunk.read(file)
            if int.from_bytes(content[:2], form.order) == _EXTENSIBLE:
                mask = unless_usual(int.from_bytes(content[20:24], form.order), n_channels)
                is_ambisonic = content[32:40] == _GUID_ENDS[True][2]
        elif chunk.id[:4] in _KEPT and not _ONLY_SOFTWARE.fullmatch(content := chunk.read(file)):
            chunks.append((chunk.id, content))
    return Tags((), chunks, mask, is_ambisonic)


def _write_chunks(file: IO[bytes], form: Form, tags: Tags) -> None:
    header, kept = b"", [each for each in tags.chunks if len(each[0]) == form.id_width]
    for chunk in form.chunks(file):
        if chunk.is_audio:
            header += b"".join(form.packed(*each) for each in kept)
            form.replace_header(file, chunk, header)
            return
        if chunk.id[:4] == b"fmt " and tags.channel_mask is not None:
            header += form.packed(chunk.id, _extensible(chunk.read(file), form, tags))
        elif chunk.id not in dict(kept):
            header += form.packed(chunk.id, chunk.read(file))


def _extensible(plain: bytes, form: Form, tags: Tags) -> bytes:
    """A `fmt ` chunk as WAVEFORMATEXTENSIBLE, with the layout of `tags`."""
    order = "<" if form.order == "little" else ">"
    coding, shape, bits = struct.unpack_from(f"{order}H12sH", plain)
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(plain[24:28], form.order)
    extension = bits, tags.channel_mask, coding, *_GUID_ENDS[tags.is_ambisonic]
    return struct.pack(f"{order}H12sHHHIIHH8s", _EXTENSIBLE, shape, bits, 22, *extension)


def _flac_blocks(file: IO[bytes]) -> Iterator[Chunk]:
    position = 4
    while len(header := head(file, 4, position)) == 4:
        block = Chunk(bytes([header[0] & ~_FLAC_LAST]), position + 4, int.from_bytes(header[1:]))
        yield block
        if header[0] & _FLAC_LAST:
            return
        position = block.start + block.size


def _read_flac(file: IO[bytes], n_channels: int) -> Tags:
    text, chunks, mask = [], [], None
    for block in _flac_blocks(file):
        if block.id in _KEPT:
            chunks.append((block.id, block.read(file)))
        for comment in _comments(block.read(file)) if block.id == _FLAC_COMMENTS else ():
            name, _, value = comment.partition("=")
            if name.upper() == _FLAC_MASK:
                with suppress(ValueError):
                    mask = unless_usual(int(value, 16), n_channels)
            elif name.upper() != "ENCODER":
                text.append((name, value))
    return Tags(text, chunks, mask)


def _comments(block: bytes) -> Iterator[str]:
    position = 8 + int.from_bytes(block[:4], "little")  # after the vendor and the count
    for _ in range(int.from_bytes(block[position - 4 : position], "little")):
        start = position + 4
        position = start + int.from_bytes(block[position:start], "little")
        if position > len(block):
            return
        yield block[start:position].decode(errors="surrogateescape")


def _write_flac(file: IO[bytes], tags: Tags) -> None:
    def counted(text: str) -> bytes:
        content = text.encode(errors="surrogateescape")
        return len(content).to_bytes(4, "little") + content

    comments = [f"{_VORBIS_NAMES.get(name, name).upper()}={value}" for name, value in tags.text]
    comments += [] if tags.channel_mask is None else [f"{_FLAC_MASK}=0x{tags.channel_mask:04X}"]
    listed = counted("dsense") + len(comments).to_bytes(4, "little")
    own = list(_flac_blocks(file))
    blocks = [(own[0].id, own[0].read(file))]
    blocks += [(_FLAC_COMMENTS, listed + b"".join(map(counted, comments))), *tags.chunks]
    blocks = [each for each in blocks if len(each[1]) < 1 << 24]  # FLAC holds no larger picture
    blocks[-1] = bytes([blocks[-1][0][0] | _FLAC_LAST]), blocks[-1][1]
    header = b"".join(id + len(content).to_bytes(3) + content for id, content in blocks)
    splice(file, 4, own[-1].start + own[-1].size, header)
