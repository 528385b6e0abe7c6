"""The root attribute that makes a Zarr group a store."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dsense.audio.blocks import BLOCK_SECONDS, OVERLAP_SECONDS
from dsense.dsp.stft import Stft
from dsense.errors import StoreError
from dsense.fs.paths import require_writable
from dsense.inference.cache import Layer
from dsense.pipeline import Pipeline
from dsense.store import layout
from dsense.store.layout import LEDGER, Recipes
from dsense.store.metadata import root_metadata

ATTRIBUTE = "dsense"


class Description(BaseModel):
    """Written after the arrays, it says how much of each counts. So whatever a crash leaves half
    done is ignored, and later rolled forward."""

    format_version: int = layout.FORMAT_VERSION
    stft: Stft
    rows_per_shard: int = layout.ROWS_PER_SHARD
    block_seconds: int = BLOCK_SECONDS
    overlap_seconds: int = OVERLAP_SECONDS
    n_rows: int = 0
    longest_samples: int = 0
    variables: list[str] = []
    labels: dict[str, list[str]] = {}
    """Along each axis, in order."""
    recipes: dict[str, dict[str, Any]] = {}
    columns: dict[str, str] = {}
    """Each manifest column's coordinate."""
    pipeline_name: str = ""
    pipeline: dict[str, Any] = {}
    """The tables of the pipeline that last wrote here."""

    @property
    def places(self) -> dict[Layer, tuple[int, ...]]:
        """Each layer's index on its variable's axis, if that has one."""
        places: dict[Layer, tuple[int, ...]] = {}
        for name in self.variables:
            if axis := layout.VARIABLES[name].axis:
                places |= {Layer(name, x): (at,) for at, x in enumerate(self.labels[axis])}
            else:
                places[Layer(name)] = ()
        return places

    @property
    def tables(self) -> list[str]:
        """The arrays that are written as shards are finished."""
        ledgers = [f"{LEDGER}/{name}" for name in self.variables]
        return [*layout.CORRECTIONS, *ledgers] if ledgers else []

    @property
    def pages(self) -> list[range]:
        """The blocks of each page."""
        blocks, size = range(self.n_rows), layout.ROWS_PER_PAGE
        return [blocks[start : start + size] for start in blocks[::size]]

    def shards(self, rows: range) -> range:
        return range(rows.start // self.rows_per_shard, -(-rows.stop // self.rows_per_shard))

    def recipes_with(self, newer: Recipes) -> dict[str, dict[str, Any]]:
        axes = {**self.recipes, **newer}
        return {axis: {**self.recipes.get(axis, {}), **newer.get(axis, {})} for axis in axes}

    def own_pipeline(self, path: Path) -> Pipeline:
        return Pipeline.from_tables(self.pipeline_name, self.pipeline, path.absolute())


def describe(path: Path) -> Description | None:
    """None if `path` is not a store."""
    try:
        values = (root_metadata(path) or {})["attributes"][ATTRIBUTE]
        if values["format_version"] > layout.FORMAT_VERSION:
            raise StoreError(f"{path}: this store was written by a newer dsense. Upgrade dsense.")
        return Description.model_validate(values)
    except (KeyError, TypeError, ValueError):
        return None


def check_destination(path: Path, stft: Stft) -> None:
    """Refuse, before any work, a place that holds something else or another STFT's masks."""
    description = describe(path)
    for folder in [path, *(path / x for x in (description.variables if description else ()))]:
        require_writable(folder)
    if description is None:
        others = (entry for entry in path.glob("*") if entry.name != LEDGER)
        if path.is_file() or not all(entry.suffix == ".partial" for entry in others):
            raise StoreError(f"{path}: exists and is not a store. Choose a new or empty folder.")
    elif description.stft != stft:
        raise StoreError(
            f"{path}: holds masks for the STFT ({description.stft}), but the pipeline has "
            f"({stft}). Use another store for each STFT."
        )
