"""A worker's side of a store: reading arrays against their checksums, and writing one shard."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft
from dsense.errors import StoreError
from dsense.fs.content import write_text, written_whole
from dsense.fs.paths import is_remote, remove, stamps
from dsense.inference.cache import BlockInfo, Layer, StoredBlock
from dsense.store import shard_files
from dsense.store.layout import LEDGER, VARIABLES, LedgerEntry, Recipes, array_keys, checksum
from dsense.store.threads import together
from dsense.tasks.workers import batched

# What Zarr and Blosc raise on bytes that are not what they wrote. A failed read is no damage.
_UNDECODABLE = (IndexError, FileNotFoundError, RuntimeError, ValueError)
_CLAIM = f"{LEDGER}/claim"
_BUFFER_BYTES = 100e6

ShardStamps = list[str | None]
"""For each layer, the stamp of a shard's file, if there is one."""


@dataclass(frozen=True)
class ArrayReader:
    """Reads a store's arrays. `places` has each layer's index on its variable's axis, if any."""

    path: Path
    stft: Stft
    rows_per_shard: int
    places: Mapping[Layer, tuple[int, ...]]
    opening: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, stored: StoredBlock, layer: Layer) -> NDArray:
        """A stored array without its padding: (frame, frequency) or (sample,)."""
        from dsense.store.arrays import open_array  # Zarr is slow to import

        place: tuple = (stored.index, *self.places[layer], slice(self.length(stored.info, layer)))
        with suppress(*_UNDECODABLE):
            values = np.asarray(open_array(self.path / layer.variable, self.opening)[place])
            if checksum(values) == stored.checksums[layer]:
                return values
        raise StoreError(
            f"{self.path}: the {layer.title} for {stored.info.label} is missing or damaged. "
            f"Run `dsense extract --verify` to recompute it."
        )

    def length(self, block: BlockInfo, layer: Layer) -> int:
        return VARIABLES[layer.variable].array_shape(self.stft, block.n_samples)[0]

    def claim(self) -> str:
        """A token for this run's `Shard`s, which ends all earlier ones'."""
        write_text(self.path / _CLAIM, token := uuid.uuid4().hex)
        return token

    def shard_name(self, shard: int, layer: Layer) -> str:
        """Its file's path in the store, by Zarr's default encoding of chunk keys."""
        rest = (0, 0) if VARIABLES[layer.variable].is_mask else (0,)
        return "/".join(map(str, (layer.variable, "c", shard, *self.places[layer], *rest)))


class Shard:
    """The blocks that share a file in each layer. Two writers would lose each other's arrays.

    `blocks` have only their intact arrays: opening the shard sets every other one to NaN.
    `entries` are the changes for the ledger, and are complete after `flush`.
    """

    def __init__(
        self, reader: ArrayReader, blocks: Sequence[StoredBlock], recipes: Recipes, claim: str
    ) -> None:
        self._reader, self._recipes, self._claim = reader, recipes, claim
        self._require_claim()
        self._number = blocks[0].index // reader.rows_per_shard
        self._buffer: dict[Layer, dict[int, shard_files.Chunks]] = defaultdict(dict)
        self._buffered_bytes, self._file_bytes = 0, dict[Layer, int]()
        self.entries: dict[tuple[int, Layer], LedgerEntry] = {}
        intact = {layer: self._empty_all_but_intact(blocks, layer) for layer in reader.places}
        self.blocks = [
            replace(x, checksums={k: v for k, v in x.checksums.items() if x.index in intact[k]})
            for x in blocks
        ]

    def put(self, stored: StoredBlock, layer: Layer, values: NDArray) -> None:
        chunks = shard_files.compress(values, self._chunk_shape(layer))
        self._buffer[layer][stored.index % self._reader.rows_per_shard] = chunks
        [key] = array_keys([stored.info], layer, self._recipes)
        self.entries[stored.index, layer] = LedgerEntry(key, checksum(values))
        self._buffered_bytes += sum(map(len, chunks))
        if self._buffered_bytes > _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        self._require_claim()
        # Each file is in memory while it is written, so large ones take turns.
        for layers in batched(self._buffer, lambda each: self._file_bytes[each], _BUFFER_BYTES):
            together(self._add_buffered, layers)
        self._buffer.clear()
        self._buffered_bytes = 0

    def stamps(self) -> ShardStamps:
        found = stamps(files := list(map(self._file, self._reader.places)))
        return list(map(found.get, files))

    def _require_claim(self) -> None:
        """A task can outlive its killed command, and meet the next one's."""
        if (self._reader.path / _CLAIM).read_text(encoding="utf-8") != self._claim:
            raise StoreError(f"{self._reader.path}: another dsense run has taken it over.")

    def _empty_all_but_intact(self, blocks: Sequence[StoredBlock], layer: Layer) -> set[int]:
        if not is_remote(folder := self._file(layer).parent):
            for partial in folder.glob("*.partial"):  # from killed writers
                remove(partial)
        held = self._read(layer) if any(layer in each for each in blocks) else []
        pairs = zip(blocks, held, strict=False)
        intact = {each.index for each, chunks in pairs if self._is_intact(each, layer, chunks)}
        self.entries |= {
            (x.index, layer): LedgerEntry(0, 0) for x in blocks if x.index not in intact
        }
        kept = [x if at in intact else () for at, x in enumerate(held, blocks[0].index)]
        self._file_bytes[layer] = sum(len(chunk) for chunks in kept for chunk in chunks)
        if not intact:
            remove(self._file(layer))
        elif list(map(any, kept)) != list(map(any, held)):
            self._write(layer, kept)
        return intact

    def _is_intact(self, stored: StoredBlock, layer: Layer, chunks: shard_files.Chunks) -> bool:
        if layer in stored:
            with suppress(*_UNDECODABLE):
                values = shard_files.decompress(chunks, self._chunk_shape(layer))
                length = self._reader.length(stored.info, layer)
                return checksum(values[:length]) == stored.checksums[layer]
        return False

    def _add_buffered(self, layer: Layer) -> None:
        held = self._read(layer) if self._file_bytes[layer] else [()] * self._reader.rows_per_shard
        self._write(layer, [self._buffer[layer].get(at, old) for at, old in enumerate(held)])

    def _read(self, layer: Layer) -> list[shard_files.Chunks]:
        content = b""
        with suppress(FileNotFoundError):
            content = self._file(layer).read_bytes()
        return shard_files.unpack(content, self._reader.rows_per_shard)

    def _write(self, layer: Layer, arrays: Sequence[shard_files.Chunks]) -> None:
        with written_whole(self._file(layer)) as partial, partial.open("wb") as file:
            file.writelines(shard_files.pack(arrays))
            self._file_bytes[layer] = file.tell()

    def _file(self, layer: Layer) -> Path:
        return self._reader.path / self._reader.shard_name(self._number, layer)

    def _chunk_shape(self, layer: Layer) -> tuple[int, ...]:
        return VARIABLES[layer.variable].chunk_shape(self._reader.stft)
