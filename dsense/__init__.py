"""Run speech enhancers over a corpus on Dask, and learn to combine them.

`load` gives a model that works on arrays. The other functions work on files, and are the
verbs of the command line. Each verb returns an `Outcome`.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from dsense.errors import DsenseError, Failure
from dsense.outcome import Outcome

if TYPE_CHECKING:
    from dsense.commands.adapt import adapt
    from dsense.commands.demo import demo
    from dsense.commands.enhance import enhance
    from dsense.commands.extract import extract
    from dsense.commands.inspect import inspect
    from dsense.commands.mix import mix
    from dsense.commands.prior import prior
    from dsense.commands.run import run
    from dsense.commands.score import score
    from dsense.commands.survey import survey
    from dsense.commands.train import train
    from dsense.inference.runner import load

__all__ = [
    "DsenseError",
    "Failure",
    "Outcome",
    "adapt",
    "demo",
    "enhance",
    "extract",
    "inspect",
    "load",
    "mix",
    "prior",
    "run",
    "score",
    "survey",
    "train",
]


def __getattr__(verb: str) -> object:
    """Import a function at first use, because Dask, Zarr and numba take seconds to import."""
    if verb not in __all__:
        raise AttributeError(f"module 'dsense' has no attribute {verb!r}")
    if sys.platform == "win32":
        raise DsenseError("dsense runs on Linux and macOS. On Windows, install it inside WSL 2.")
    module = "inference.runner" if verb == "load" else f"commands.{verb}"
    return getattr(importlib.import_module(f"dsense.{module}"), verb)


def __dir__() -> list[str]:
    return __all__
