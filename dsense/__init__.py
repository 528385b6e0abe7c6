"""Run speech enhancers over a corpus on Dask, and learn to combine them.

The verbs are those of the command line. Each takes a Dask `client`, and returns an `Outcome`.
"""

import importlib
from typing import TYPE_CHECKING

from dsense.errors import DsenseError, Failure
from dsense.outcome import Outcome

if TYPE_CHECKING:
    from dsense.batch.demo import demo
    from dsense.batch.enhance import enhance
    from dsense.batch.extract import extract
    from dsense.batch.inspect import inspect
    from dsense.batch.mix import mix
    from dsense.batch.prior import prior
    from dsense.batch.run import run
    from dsense.batch.score import score
    from dsense.batch.train import train

__all__ = [
    "DsenseError",
    "Failure",
    "Outcome",
    "demo",
    "enhance",
    "extract",
    "inspect",
    "mix",
    "prior",
    "run",
    "score",
    "train",
]


def __getattr__(verb: str) -> object:
    """Import a verb at first use: Dask, Zarr and numba take seconds, and `--help` needs none."""
    if verb not in __all__:
        raise AttributeError(f"module 'dsense' has no attribute {verb!r}")
    return getattr(importlib.import_module(f"dsense.batch.{verb}"), verb)


def __dir__() -> list[str]:
    return __all__
