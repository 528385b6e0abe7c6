"""Creating and growing a store's Zarr arrays."""

import asyncio
import functools
import itertools
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from numpy.typing import NDArray
from zarr.abc.buffer import Buffer
from zarr.codecs import BloscCodec
from zarr.storage import FsspecStore, LocalStore

from dsense.fs.content import write_bytes
from dsense.fs.paths import file_system, is_remote
from dsense.store import layout
from dsense.store.coordinates import Coordinate
from dsense.store.description import ATTRIBUTE, Description
from dsense.store.layout import LEDGER, VARIABLES, LedgerEntry
from dsense.store.metadata import keep_spare_metadata
from dsense.store.threads import together


class _SyncedStore(LocalStore):
    """Each file is on the disk when its write returns, so the ledger never outlives its data."""

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(write_bytes, self.root / key, value.to_bytes())


class _RemoteStore(FsspecStore):
    """Zarr's own would delete by pattern: `take[1]/masks` would lose the files of `take1/masks`."""

    async def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            await self.fs._rm_file(f"{self.path}/{key}")

    async def delete_dir(self, prefix: str) -> None:
        for key in [each async for each in self.list_prefix(prefix)]:
            await self.delete(key)


def zarr_store(path: Path) -> Any:
    if not is_remote(path):
        return _SyncedStore(path)
    system, name = file_system(path)
    if system.async_impl:  # Zarr has an event loop of its own
        system = type(system)(**system.storage_options, asynchronous=True)
    else:
        system = AsyncFileSystemWrapper(system, asynchronous=True)
    return _RemoteStore(system, path=name.rstrip("/"))


@functools.lru_cache(maxsize=32)
def open_array(path: Path, _opening: str) -> zarr.Array:
    """Once for each opening of its store, after which its shape may have changed."""
    return zarr.open_array(zarr_store(path), mode="r+")


class Arrays:
    def __init__(self, path: Path) -> None:
        self._path, self._opened = path, dict[str, zarr.Array]()
        # Consolidated shapes may be stale, and Zarr clips writes to them in silence.
        self._group = zarr.open_group(zarr_store(path), mode="r+", use_consolidated=False)

    @staticmethod
    def create(path: Path, description: Description) -> None:
        zarr.open_group(
            zarr_store(path), mode="a", attributes={ATTRIBUTE: description.model_dump()}
        )

    def __getitem__(self, name: str) -> zarr.Array:
        if name not in self._opened:
            array = self._group[name]
            assert isinstance(array, zarr.Array)
            self._opened[name] = array
        return self._opened[name]

    def dtype(self, name: str) -> np.dtype | None:
        """None if the array is missing, or its metadata is damaged."""
        with suppress(KeyError, ValueError):
            return self[name].dtype
        return None

    def read(self, name: str, rows: range) -> NDArray:
        return np.asarray(self[name][rows.start : rows.stop])

    def holds(self, name: str, first: int, values: NDArray) -> bool:
        """Whether these are its values from `first` on. A lost chunk would read as zeros."""
        with suppress(AssertionError, KeyError, RuntimeError, ValueError):
            np.testing.assert_array_equal(
                self.read(name, range(first, first + len(values))), values
            )
            return True
        return False

    def write(self, first: int, values: Mapping[str, NDArray]) -> None:
        """Set several arrays from `first` on, together so that their waits for the disk overlap."""

        def write_one(name: str) -> None:
            self[name][first : first + len(values[name])] = values[name]

        together(write_one, values)

    def chunk_files(self, name: str, rows: range) -> list[Path]:
        """The files that may hold these `rows` of an array without shards."""
        array = self[name]
        along = range(rows.start // array.chunks[0], -(-rows.stop // array.chunks[0]))
        places = itertools.product(along, *map(range, array.cdata_shape[1:]))
        return [self._path / name / array.metadata.encode_chunk_key(each) for each in places]

    def fit_variable(self, name: str, description: Description) -> None:
        """Give a variable and its ledger the sizes that `description` calls for."""
        variable, stft = VARIABLES[name], description.stft
        layers = (len(description.labels[variable.axis]),) if variable.axis else ()
        one = (1,) * len(layers)
        piece, *bins = variable.chunk_shape(stft)
        kind = {"kind": "power_ratio"} if variable.is_mask else {}
        self._fit(
            name,
            (description.n_rows, *layers, *variable.array_shape(stft, description.longest_samples)),
            np.dtype("float32"),
            chunks=(1, *one, piece, *bins),
            shards=(description.rows_per_shard, *one, piece * layout.CHUNKS_PER_ROW, *bins),
            compressors=BloscCodec(shuffle="bitshuffle", **layout.COMPRESSION),
            fill_value=np.nan,
            dimension_names=variable.dimensions,
            attributes={"long_name": variable.description, **kind},
        )
        self._fit(
            f"{LEDGER}/{name}",
            (description.n_rows, *layers, len(LedgerEntry._fields)),
            np.dtype("uint64"),
            chunks=(layout.ROWS_PER_LEDGER_CHUNK, *(16,) * len(layers), len(LedgerEntry._fields)),
            dimension_names=(*variable.dimensions[: 1 + len(layers)], "field"),
        )

    def fit_corrections(self, name: str, description: Description) -> None:
        self._fit(
            name,
            (description.n_rows, len(description.labels["algorithm"])),
            np.dtype("float64"),
            chunks=(layout.ROWS_PER_LEDGER_CHUNK, 16),
            fill_value=np.nan,
            dimension_names=("utterance", "algorithm"),
            attributes={"long_name": layout.CORRECTIONS[name]},
        )

    def fit_coordinate(self, name: str, coordinate: Coordinate) -> None:
        """Another dtype empties it."""
        self._fit(
            name,
            (coordinate.size,),
            coordinate.dtype,
            chunks=(layout.ROWS_PER_PAGE,),
            dimension_names=(coordinate.dimension,),
            attributes={"units": coordinate.units} if coordinate.units else {},
        )

    def delete(self, name: str) -> None:
        del self._group[name]
        self._opened.pop(name, None)

    def publish(self, description: Description, coordinates: list[str]) -> None:
        attributes = {ATTRIBUTE: description.model_dump(), "coordinates": " ".join(coordinates)}
        self._group.update_attributes(attributes)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata|Object at .* not recognized")
            zarr.consolidate_metadata(zarr_store(self._path))
        keep_spare_metadata(self._path)

    def _fit(self, name: str, shape: tuple[int, ...], dtype: np.dtype, **creation: Any) -> None:
        if (old := self.dtype(name)) is None or old != dtype:
            create = self._group.create_array
            self._opened[name] = create(name, shape=shape, dtype=dtype, overwrite=True, **creation)
        elif self[name].shape != shape:
            self[name].resize(shape)
