"""The bytes of a shard's file, as the Zarr 3 codec `sharding_indexed` specifies them.

Workers make these bytes themselves. Zarr's own writer copies each chunk several times and compares
it with the fill value, which takes three times as long as compressing it.
"""

from collections.abc import Sequence

import google_crc32c
import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

from dsense.store.layout import CHUNKS_PER_ROW, COMPRESSION

Chunks = Sequence[bytes]
"""One array's compressed chunks, in order. An empty or missing one reads as NaN."""

_BLOSC = Blosc(shuffle=Blosc.BITSHUFFLE, **COMPRESSION)
_ABSENT = 2**64 - 1  # as a chunk's offset and size
_CRC_BYTES = 4


def compress(values: NDArray, chunk_shape: tuple[int, ...]) -> Chunks:
    """Cut `values` along its first axis. The last chunk is padded with NaN."""
    chunks, padded = [], np.empty(chunk_shape, "<f4")
    for start in range(0, len(values), len(padded)):
        part = values[start : start + len(padded)]
        padded[: len(part)], padded[len(part) :] = part, np.nan
        chunks.append(_BLOSC.encode(padded))
    return chunks


def decompress(chunks: Chunks, chunk_shape: tuple[int, ...]) -> NDArray:
    """The array with its padding. Damaged chunks raise `RuntimeError` or `ValueError`."""
    stored = [each for each in chunks if each]
    values = np.full((len(stored), *chunk_shape), np.nan, "<f4")
    for chunk, target in zip(stored, values, strict=True):
        _BLOSC.decode(chunk, target)
    return values.reshape(-1, *chunk_shape[1:])


def pack(arrays: Sequence[Chunks]) -> list[bytes]:
    """The parts of a file of one array for each block: the chunks, and then their index."""
    index, body, offset = np.full((len(arrays), CHUNKS_PER_ROW, 2), _ABSENT, "<u8"), [], 0
    for places, chunks in zip(index, arrays, strict=True):
        for place, chunk in zip(places, chunks, strict=False):
            if chunk:
                place[:] = offset, len(chunk)
                body.append(chunk)
                offset += len(chunk)
    return [*body, index.tobytes(), _crc(index.tobytes())]


def unpack(content: bytes, n_blocks: int) -> list[Chunks]:
    """Invert `pack`, given the file's content. A file whose index is damaged holds nothing."""
    index = content[-_CRC_BYTES - n_blocks * CHUNKS_PER_ROW * 16 : -_CRC_BYTES]
    if len(index) != n_blocks * CHUNKS_PER_ROW * 16 or _crc(index) != content[-_CRC_BYTES:]:
        return [()] * n_blocks
    places = np.frombuffer(index, "<u8").reshape(n_blocks, CHUNKS_PER_ROW, 2).tolist()
    return [[content[offset : offset + size] for offset, size in own] for own in places]


def _crc(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(_CRC_BYTES, "little")
