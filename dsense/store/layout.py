"""What a store holds, and how its cells are named. Stores are permanent: all of this is format."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import BLOCK_SECONDS, OVERLAP_SECONDS
from dsense.stft import Stft

FORMAT_VERSION = 1
ROWS_PER_SHARD = 16
# A row is stored in pieces of about 10 s, so that a short one pays for little padding.
CHUNKS_PER_ROW = 6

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

    def cell_shape(self, stft: Stft, n_samples: int) -> tuple[int, ...]:
        if self.is_mask:
            return stft.count_frames(n_samples), len(stft.frequencies_hz)
        return (n_samples,)


VARIABLES = {
    "mask": Variable("algorithm", True, False, "each enhancer's equivalent mask"),
    "oracle": Variable(None, True, True, "the clean speech's equivalent mask"),
    "stacker_mask": Variable("stacker", True, False, "each model's own mask"),
    "waveform": Variable("algorithm", False, False, "each enhancer's output"),
    "noisy_waveform": Variable(None, False, False, "the input"),
    "clean_waveform": Variable(None, False, True, "the clean speech"),
}


UNDONE = {
    "delay_seconds": "how late each outside member's output came",
    "gain": "what each outside member's output came multiplied by, negative if inverted",
}
"""Variables over (utterance, algorithm), named as `Misalignment`'s fields."""


class Layer(NamedTuple):
    """A variable at one label of its axis. A row has at most one cell in each layer."""

    variable: str
    label: str | None = None

    @property
    def title(self) -> str:
        return " of ".join(filter(None, self))


ORACLE = Layer("oracle")
NOISY_WAVEFORM = Layer("noisy_waveform")
CLEAN_WAVEFORM = Layer("clean_waveform")


class Record(NamedTuple):
    """What a cell was made from, and what it should read as. A key of 0 means no cell."""

    key: int
    checksum: int


@dataclass(frozen=True, slots=True)
class Row:
    """One channel of one block of a recording; samples count at the store's rate.

    `listed` is false once the input no longer has the row. `speech` is the same for copies of
    one clean recording, whatever their gain. `premade` has a digest for each member that is a
    folder.
    """

    label: str
    recording: str
    channel: int
    start_sample: int
    n_samples: int
    noisy_digest: str
    clean_digest: str = ""
    speech: str = ""
    listed: bool = True
    columns: Mapping[str, str] = field(default_factory=dict)
    premade: Mapping[str, str] = field(default_factory=dict)

    @property
    def clean_recording(self) -> str:
        """`dsense mix` names the one that each pair was made from."""
        return self.columns.get("speech") or self.speech


def cell_keys(rows: Iterable[Row], layer: Layer, recipes: Recipes) -> list[int]:
    """The key that each row's cell in `layer` ought to have; 0 if it can have none.

    It is the `digest` of the variable, recipe, noisy audio, clean audio, members' files and place.
    That is spelt out here, so that what the rows share is hashed once.
    """
    variable = VARIABLES[layer.variable]
    recipe = recipes[variable.axis][str(layer.label)] if variable.axis else None
    shared = hashlib.sha256(json.dumps([layer.variable, recipe], sort_keys=True)[:-1].encode())
    is_stacker, keys = variable.axis == "stacker", []
    for row in rows:
        if variable.needs_clean and not row.clean_digest:
            keys.append(0)
            continue
        clean = f'"{row.clean_digest}"' if variable.needs_clean else "null"
        files = row.premade if is_stacker else row.premade.get(layer.label or "")
        listed = "null" if files is None else json.dumps(files, sort_keys=True)
        place = f"[{row.channel}, {row.start_sample}, {row.n_samples}]"
        (own := shared.copy()).update(
            f', "{row.noisy_digest}", {clean}, {listed}, {place}]'.encode()
        )
        keys.append(int.from_bytes(own.digest()[:8]) | 1)
    return keys


def row_label(recording: str, channel: int | None, block: int | None) -> str:
    """None stands for the only channel, or the only block."""
    at_channel = "" if channel is None else f"@{channel}"
    return recording + at_channel + ("" if block is None else f"#{block:03d}")


def longest_row_samples(stft: Stft) -> int:
    return (BLOCK_SECONDS + OVERLAP_SECONDS) * stft.sample_rate_hz


def checksum(cell: NDArray) -> int:
    return zlib.crc32(np.ascontiguousarray(cell, "<f4").data)
