"""The command's side of a store. It is read and written by page, so its size does not matter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft
from dsense.errors import StoreError
from dsense.fs.content import digest, write_text
from dsense.fs.locks import sole_writer
from dsense.fs.paths import is_remote, remove, stamps, stream_files_below
from dsense.fs.spill import DiskDict
from dsense.inference.cache import BlockInfo, StoredBlock
from dsense.store.arrays import Arrays
from dsense.store.coordinates import (
    FIELD_ARRAYS,
    OWN_NAMES,
    Coordinate,
    axis_values,
    block_arrays,
    derived_values,
    field_values,
)
from dsense.store.description import Description, check_destination, describe
from dsense.store.layout import CORRECTIONS, LEDGER, Recipes
from dsense.store.metadata import damaged_metadata, keep_spare_metadata, restore_metadata
from dsense.store.pages import Page
from dsense.store.shards import ArrayReader, ShardStamps
from dsense.store.threads import together

LOCK = f"{LEDGER}/lock"
REPAIR = "Run `dsense extract` again to repair it."
_UPDATING = f"{LEDGER}/updating"


class Store:
    def __init__(self, path: Path) -> None:
        description = describe(path)
        if description is None:
            raise StoreError(f"{path}: not a store. Make one with `dsense extract`.")
        self.path = path.absolute()
        self.state = self.scratch = self.path / LEDGER
        self._page: Page | None = None
        with self._reading():
            self._arrays = Arrays(self.path)
            self._adopt(description)
            fields = FIELD_ARRAYS.values() if description.n_rows else ()
            for name in (*fields, *description.tables, *description.variables):
                self._arrays[name]  # opened only to find damaged metadata here

    @classmethod
    @contextmanager
    def writing(cls, path: Path, stft: Stft) -> Iterator["Store"]:
        """Open or create a store, as its only driver."""
        check_destination(path, stft)
        with sole_writer(path, path / LOCK):
            if describe(path) is None:
                Arrays.create(path, Description(stft=stft))
            restore_metadata(path, _own_names(path))
            keep_spare_metadata(path)
            yield cls(path)

    def page(self, rows: range) -> Page:
        """One of the description's `pages`. The latest is kept."""
        if self._page is None or self._page.rows != rows:
            self._page = None  # free it first
            with self._reading():
                self._page = Page(self._arrays, self.description, self.reader, rows)
        return self._page

    def pages(self) -> Iterator[Page]:
        return map(self.page, self.description.pages)

    @property
    def blocks(self) -> list[BlockInfo]:
        """All at once, unlike `pages`."""
        return [block for page in self.pages() for block in page.blocks]

    def stored_blocks(self, recipes: Recipes | None = None) -> list[StoredBlock]:
        """Those of every page, at once."""
        return [block for page in self.pages() for block in page.stored_blocks(recipes)]

    def field(self, name: str, rows: range) -> NDArray:
        """One field of `BlockInfo`, as (block,). This is much quicker than reading the page."""
        with self._reading():
            return self._arrays.read(FIELD_ARRAYS[name], rows)

    def count_unlisted(self) -> int:
        return sum(int(np.sum(~self.field("listed", rows))) for rows in self.description.pages)

    def shard_stamps(self, rows: range) -> dict[int, ShardStamps]:
        """By shard. Ask before any of them is written."""
        reader, shards = self.reader, self.description.shards(rows)
        names = {shard: [reader.shard_name(shard, x) for x in reader.places] for shard in shards}
        if is_remote(self.path):
            return {shard: list(map(self._remote_stamps.get, own)) for shard, own in names.items()}
        files = {shard: [self.path / name for name in own] for shard, own in names.items()}
        return {shard: list(map(stamps(own).get, own)) for shard, own in files.items()}

    def page_key(self, rows: range, shard_stamps: Mapping[int, ShardStamps]) -> str:
        """While this holds, no file of the page has been touched."""
        names = [*block_arrays(self.description), *self.description.tables]
        known = (name for name in names if self._arrays.dtype(name) is not None)
        files = [file for name in known for file in self._arrays.chunk_files(name, rows)]
        return digest(list(map(stamps(files).get, files)), list(shard_stamps.values()))

    def damaged_coordinates(self) -> list[str]:
        """Of those that belong to no page."""
        if (self.path / _UPDATING).exists():
            return ["utterance"]
        axes = axis_values(self.description) if self.description.n_rows else {}
        return [name for name, values in axes.items() if not self._arrays.holds(name, 0, values)]

    def has_dtypes(self, coordinates: Mapping[str, Coordinate]) -> bool:
        dtypes = ((self._arrays.dtype(name), each.dtype) for name, each in coordinates.items())
        return all(old is not None and old == new for old, new in dtypes)

    @contextmanager
    def changing(
        self, new: Description, coordinates: Mapping[str, Coordinate]
    ) -> Iterator[Callable[[range, Sequence[BlockInfo]], None]]:
        """Resize the arrays, and yield a function that writes the blocks of a page.

        The store keeps its old description until the end, so its pages can still be read.
        """
        arrays, dtypes = self._arrays, {name: each.dtype for name, each in coordinates.items()}

        def write_page(rows: range, blocks: Sequence[BlockInfo]) -> None:
            arrays.write(rows.start, field_values(blocks) | derived_values(blocks, new, dtypes))

        write_text(marker := self.path / _UPDATING, "")
        for name in set(self.description.columns.values()) - set(new.columns.values()):
            arrays.delete(name)
        steps = [partial(arrays.fit_variable, name, new) for name in new.variables]
        steps += [partial(arrays.fit_corrections, name, new) for name in CORRECTIONS]
        steps += [partial(arrays.fit_coordinate, *each) for each in coordinates.items()]
        together(lambda step: step(), steps)
        arrays.write(0, axis_values(new))
        yield write_page
        shown = (name for name in coordinates if not name.startswith(f"{LEDGER}/"))
        arrays.publish(new, [name for name in shown if name != coordinates[name].dimension])
        remove(marker)
        self._adopt(new)

    def _adopt(self, described: Description) -> None:
        self.description, places = described, described.places
        self.reader = ArrayReader(self.path, described.stft, described.rows_per_shard, places)
        self._page = None

    @cached_property
    def _remote_stamps(self) -> DiskDict:
        """A listing takes one request for a thousand files, but cannot be had for one page."""
        return DiskDict(stream_files_below(self.path))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, KeyError, RuntimeError, TypeError, ValueError) as error:
            for file in damaged_files(self.path):
                raise StoreError(f"{self.path / file}: damaged. {REPAIR}") from None
            raise StoreError(
                f"{self.path}: its bookkeeping is damaged ({error}). Extract into a new store."
            ) from None


def damaged_files(path: Path) -> list[str]:
    """The `zarr.json` files of a store that opening it for `writing` would restore."""
    return list(damaged_metadata(path, _own_names(path)))


def _own_names(path: Path) -> set[str]:
    description = describe(path)
    return {*OWN_NAMES, *(description.columns.values() if description else ())}
