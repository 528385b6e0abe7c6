"""The chunks of WAV, RF64, Wave64, AIFF and CAF files, which libsndfile does not give out."""

import os
from collections.abc import Iterator
from typing import IO, Literal, NamedTuple

_BYTES_AT_ONCE = 1 << 20


class Chunk(NamedTuple):
    """`size` bytes of content from the offset `start`, as the chunk's header states."""

    id: bytes
    start: int
    size: int

    @property
    def is_audio(self) -> bool:
        return self.id[:4] in (b"data", b"SSND")

    def read(self, file: IO[bytes]) -> bytes:
        file.seek(self.start)
        return file.read(self.size)


class Form(NamedTuple):
    """How one container lays out its chunks. All numbers count bytes.

    `total` is the offset and the width of the field that holds the file's size.
    """

    first: int
    order: Literal["little", "big"]
    total: tuple[int, int] | None = (4, 4)
    id_width: int = 4
    size_width: int = 4
    alignment: int = 2
    counted_header: int = 0

    def chunks(self, file: IO[bytes]) -> Iterator[Chunk]:
        """The audio's chunk may run past the end of the file. The others are whole."""
        position, end, long_size = self.first, file.seek(0, os.SEEK_END), None
        while (start := position + self.id_width + self.size_width) <= end:
            file.seek(position)
            id, size = file.read(self.id_width), file.read(self.size_width)
            chunk = Chunk(id, start, int.from_bytes(size, self.order) - self.counted_header)
            if id == b"ds64":
                long_size = int.from_bytes(file.read(16)[8:], self.order)
            elif chunk.is_audio and long_size is not None:
                chunk = chunk._replace(size=long_size)
            position = start + chunk.size
            if not id[0] or chunk.size < 0 or (position > end and not chunk.is_audio):
                return
            yield chunk
            if position < end and (padding := -chunk.size % self.alignment):
                file.seek(position)
                # Some writers forget the padding byte.
                position += 0 if padding == 1 and file.read(1).isalpha() else padding

    def packed(self, id: bytes, content: bytes) -> bytes:
        size = (len(content) + self.counted_header).to_bytes(self.size_width, self.order)
        return id + size + content + bytes(-len(content) % self.alignment)

    def replace_header(self, file: IO[bytes], audio: Chunk, header: bytes) -> None:
        """Put `header` in place of all the chunks before `audio`."""
        stop = audio.start - self.id_width - self.size_width
        splice(file, self.first, stop, header)
        if self.total:
            offset, width = self.total
            size = file.seek(0, os.SEEK_END) - (0 if self.counted_header else 8)
            file.seek(offset)
            file.write(size.to_bytes(width, self.order))


_FORMS = {
    b"RIFF": Form(12, "little"),
    b"RIFX": Form(12, "big"),
    b"RF64": Form(12, "little", (20, 8)),
    b"FORM": Form(12, "big"),
    b"riff": Form(40, "little", (16, 8), 16, 8, alignment=8, counted_header=24),
    b"caff": Form(8, "big", None, size_width=8, alignment=1),
}


def head(file: IO[bytes], count: int, start: int = 0) -> bytes:
    file.seek(start)
    return file.read(count)


def form_of(file: IO[bytes]) -> Form | None:
    return _FORMS.get(head(file, 4))


def splice(file: IO[bytes], start: int, stop: int, content: bytes) -> None:
    """Replace the bytes from `start` to `stop`, and move the rest, in bounded memory."""
    end, shift = file.seek(0, os.SEEK_END), start + len(content) - stop
    offsets = range(stop, end, _BYTES_AT_ONCE) if shift else range(0)
    for offset in reversed(offsets) if shift > 0 else offsets:
        moved = head(file, min(_BYTES_AT_ONCE, end - offset), offset)
        file.seek(offset + shift)
        file.write(moved)
    file.seek(start)
    file.write(content)
    file.truncate(end + shift)
