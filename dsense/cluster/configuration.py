"""What Dask has been told of where to run, found without importing it if it was told nothing."""

import os
import site
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client


def current_client() -> "Client | None":
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.default_client()
    return None


def setting(key: str) -> Any:
    """None if Dask's configuration lacks it."""
    is_in_environment = any(name.startswith("DASK_") for name in os.environ)
    if not ("dask" in sys.modules or is_in_environment or any(map(os.path.exists, folders()))):
        return None
    import dask

    return dask.config.get(key, None)


def folders() -> set[str]:
    """Where Dask looks for files of settings, unless a variable says otherwise."""
    installed = (str(Path(prefix, "etc", "dask")) for prefix in (sys.prefix, *site.PREFIXES))
    return {"/etc/dask", *installed, os.path.expanduser("~/.config/dask")}  # noqa: PTH111 (never raises)
