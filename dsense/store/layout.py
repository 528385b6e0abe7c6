"""What a store holds, and the keys of its arrays. Stores are permanent: all of this is format."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import BLOCK_SECONDS, OVERLAP_SECONDS
from dsense.dsp.stft import Stft
from dsense.inference.cache import BlockInfo, Layer

FORMAT_VERSION = 1
LEDGER = "ledger"
ROWS_PER_SHARD = 16
ROWS_PER_LEDGER_CHUNK = 4_096
ROWS_PER_PAGE = 65_536  # a chunk of each coordinate, and the most blocks that a job holds at once
_LONGEST_BLOCK_SECONDS = BLOCK_SECONDS + OVERLAP_SECONDS
# A block is stored in pieces of about 10 s, so that a short one pays for little padding.
CHUNKS_PER_ROW = 6
# Blosc's settings. It shuffles bits within blocks, and small ones stay in the processor's cache.
COMPRESSION: Mapping[str, Any] = {"cname": "lz4", "clevel": 5, "blocksize": 8_192}

Recipes = Mapping[str, Mapping[str, Any]]
"""By axis and label, all but the audio that a layer depends on."""


@dataclass(frozen=True)
class Variable:
    """`axis` is the dimension after `utterance` along which it has several layers, if any."""

    axis: str | None
    is_mask: bool
    needs_clean: bool
    description: str

    @property
    def dimensions(self) -> tuple[str, ...]:
        layers = (self.axis,) if self.axis else ()
        return ("utterance", *layers, *(("frame", "frequency") if self.is_mask else ("sample",)))

    def array_shape(self, stft: Stft, n_samples: int) -> tuple[int, ...]:
        if self.is_mask:
            return stft.count_frames(n_samples), len(stft.frequencies_hz)
        return (n_samples,)

    def chunk_shape(self, stft: Stft) -> tuple[int, ...]:
        longest, *bins = self.array_shape(stft, _LONGEST_BLOCK_SECONDS * stft.sample_rate_hz)
        return (-(-longest // CHUNKS_PER_ROW), *bins)


VARIABLES = {
    "mask": Variable("algorithm", True, False, "each enhancer's equivalent mask"),
    "oracle": Variable(None, True, True, "the clean speech's equivalent mask"),
    "stacker_mask": Variable("stacker", True, False, "each model's own mask"),
    "waveform": Variable("algorithm", False, False, "each enhancer's output"),
    "noisy_waveform": Variable(None, False, False, "the input"),
    "clean_waveform": Variable(None, False, True, "the clean speech"),
}


CORRECTIONS = {
    "delay_seconds": "how late each outside member's output came",
    "gain": "what each outside member's output came multiplied by, negative if inverted",
}
"""Variables over (utterance, algorithm), named as `Correction`'s fields."""


class LedgerEntry(NamedTuple):
    """What a stored array was made from, and what it should read as. Key 0 means no array."""

    key: int
    checksum: int


def array_keys(blocks: Iterable[BlockInfo], layer: Layer, recipes: Recipes) -> list[int]:
    """The key that each block's array in `layer` ought to have; 0 if it can have none.

    It is the `digest` of the variable, recipe, noisy audio, clean audio, members' files and place.
    That is spelt out here, so that what the blocks share is hashed once.
    """
    variable = VARIABLES[layer.variable]
    recipe = recipes[variable.axis][str(layer.label)] if variable.axis else None
    shared = hashlib.sha256(json.dumps([layer.variable, recipe], sort_keys=True)[:-1].encode())
    is_stacker, keys = variable.axis == "stacker", []
    for block in blocks:
        if variable.needs_clean and not block.clean_digest:
            keys.append(0)
            continue
        clean = f'"{block.clean_digest}"' if variable.needs_clean else "null"
        files = block.member_files if is_stacker else block.member_files.get(layer.label or "")
        listed = "null" if files is None else json.dumps(files, sort_keys=True)
        place = f"[{block.channel}, {block.start_sample}, {block.n_samples}]"
        (own := shared.copy()).update(
            f', "{block.noisy_digest}", {clean}, {listed}, {place}]'.encode()
        )
        keys.append(int.from_bytes(own.digest()[:8]) | 1)
    return keys


def block_label(recording: str, channel: int | None, block: int | None) -> str:
    """None stands for the only channel, or the only block."""
    at_channel = "" if channel is None else f"@{channel}"
    return recording + at_channel + ("" if block is None else f"#{block:03d}")


def checksum(array: NDArray) -> int:
    return zlib.crc32(np.ascontiguousarray(array, "<f4").data)
