"""Finding and restoring a store's damaged `zarr.json` files.

The root's holds a consolidated copy of every other, and the ledger holds a copy of the root's.
"""

import json
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsense.errors import StoreError
from dsense.fs.content import write_bytes
from dsense.store.layout import LEDGER

_METADATA, _SPARE = "zarr.json", f"{LEDGER}/root.json"
_CONSOLIDATED = "consolidated_metadata"


def root_metadata(store: Path) -> dict[str, Any] | None:
    """None if it is not a Zarr group or array."""
    if found := _read(store / _METADATA) or _read(store / _SPARE):
        return found
    if (store / _METADATA).is_file() and (store / LEDGER).is_dir():
        raise StoreError(
            f"{store / _METADATA}: damaged, and the store has no copy of it. Restore this file "
            f"from a backup, or extract into a new store."
        )
    return None


def damaged_metadata(store: Path, names: Container[str]) -> dict[str, dict[str, Any]]:
    """What each lost or unreadable file should hold, by its path in the store.

    Only the root, and the arrays and groups with these `names`, are looked at.
    """
    root = root_metadata(store) or {}
    copies = {_METADATA: root} | {
        f"{name}/{_METADATA}": {key: x for key, x in copy.items() if key != _CONSOLIDATED}
        for name, copy in (root.get(_CONSOLIDATED) or {}).get("metadata", {}).items()
        if name.partition("/")[0] in names
    }
    return {file: copy for file, copy in copies.items() if not _read(store / file)}


def restore_metadata(store: Path, names: Container[str]) -> None:
    for file, copy in damaged_metadata(store, names).items():
        write_bytes(store / file, json.dumps(copy, indent=2).encode())


def keep_spare_metadata(store: Path) -> None:
    if _read(store / _METADATA) != _read(store / _SPARE):
        write_bytes(store / _SPARE, (store / _METADATA).read_bytes())


def _read(file: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        if isinstance(found := json.loads(file.read_bytes()), dict) and "node_type" in found:
            return found
    return None
