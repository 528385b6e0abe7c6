"""What the command line does before its slow imports."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from dsense.cluster import forking

_FEW_FILES = 32


@contextmanager
def starting(verb: str, options: Mapping[str, Any]) -> Iterator[None]:
    collect_less_often()
    with forking.allowed("dsense.commands.preloading"):
        if _expects_local_workers(verb, options):
            forking.start_server()
        yield


def collect_less_often() -> None:
    """Collect garbage rarely. Imports and large corpora make many objects, and none is garbage."""
    gc.set_threshold(100_000)


def _expects_local_workers(verb: str, options: Mapping[str, Any]) -> bool:
    """A guess. If it is wrong, the fork server starts later, or is not used."""
    if verb == "inspect" or options["scheduler"] or options["cluster"] not in (None, "local"):
        return False
    if options["workers"] or verb not in ("enhance", "survey", "mix", "score"):
        return True
    if verb in ("mix", "score"):  # they run no model, so most of their jobs are small
        return False
    with suppress(OSError), os.scandir(options["input"]) as entries:
        return any(count > _FEW_FILES or x.is_dir() for count, x in enumerate(entries, 1))
    return False
