"""The parts of a store that a job left finished, and that the same job can pass over unread."""

import base64
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from dsense.fs.content import digest, read_cache, write_text
from dsense.store.catalogue import Store
from dsense.store.coordinates import CellKinds

_FILE = "pages.json"


class SoundPage(BaseModel):
    """While the page has this `key`, it has no damage and no stale array."""

    key: str
    kinds: CellKinds


class _Saved(BaseModel):
    key: str = ""
    pages: dict[int, SoundPage] = {}


class Settled:
    """`pages` has those that are untouched since the same `job` ended, by first row. `rows` marks
    the (block,) blocks of the recordings that the job passes over. Unless it `trusts`, none are."""

    def __init__(self, store: Store, job: str, *, trusts: bool) -> None:
        self._store, self._job, self._old = store, job, _Saved()
        with suppress(ValueError):  # losing it costs only time
            self._old = _Saved.model_validate(read_cache(store.state / _FILE))
        self.pages = dict[int, SoundPage]()
        self.rows, self._is_sound = np.zeros((2, store.description.n_rows), bool)
        if not trusts or self._old.key != self._key() or store.damaged_coordinates():
            return
        for rows in store.description.pages:
            old = self._old.pages.get(rows.start)
            if old and old.key == store.page_key(rows, store.shard_stamps(rows)):
                self.pages[rows.start], self._is_sound[rows.start : rows.stop] = old, True

    def add(self, rows: NDArray) -> bool:
        """Mark these (block,) rows, if they all lie in sound pages."""
        if rows.max(initial=-1) >= len(self.rows) or not self._is_sound[rows].all():
            return False
        self.rows[rows] = True
        return True

    def save(self) -> None:
        """Keep today's `pages` for the next run."""
        if (new := _Saved(key=self._key(), pages=self.pages)) != self._old:
            write_text(self._store.state / _FILE, json.dumps(new.model_dump()))

    def _key(self) -> str:
        return digest(self._job, self._store.description.model_dump(mode="json"))


def pack_rows(rows: Sequence[int]) -> str:
    """Consecutive rows take almost no space."""
    steps = np.diff(np.sort(np.array(rows, "<i8")), prepend=0)
    return base64.b64encode(zlib.compress(steps.tobytes())).decode()


def unpack_rows(text: str) -> NDArray:
    """Invert `pack_rows`, as (block,)."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8").cumsum()
