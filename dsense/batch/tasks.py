"""What a task is, whether a worker runs it or the command's own process does."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from dsense.errors import DsenseError, Failure, is_fatal

Item = TypeVar("Item")
Result = TypeVar("Result")


class WorkerDiedError(DsenseError):
    """Every worker that was given some task died."""


def batched(items: Iterable[Item], size: Callable[[Item], float], limit: float) -> list[list[Item]]:
    """Consecutive groups, each closed once its items' sizes reach `limit`."""
    batches: list[list[Item]] = []
    total = limit
    for item in items:
        if total >= limit:
            batches.append([])
            total = 0
        batches[-1].append(item)
        total += size(item)
    return batches


def attempt(function: Callable[..., Result], item: object, *shared: object) -> Result | Exception:
    """Raises only what would stop every other item too."""
    try:
        return function(item, *shared)
    except Exception as error:
        if is_fatal(error):
            raise
        return error


def succeeded(results: Iterable[tuple[Item, Result | Exception]]) -> Iterator[tuple[Item, Result]]:
    """For work in which no item may fail: raises the first error."""
    for item, result in results:
        if isinstance(result, Exception):
            raise result
        yield item, result


def attempt_each(
    function: Callable[..., Result], batch: list, *shared: object
) -> list[Result | Exception]:
    results = (attempt(function, item, *shared) for item in batch)
    return [_sendable(each) if isinstance(each, Exception) else each for each in results]


def _sendable(error: Exception) -> Exception:
    """Dask checks that an error can be unpickled only if it is raised, not returned."""
    try:
        pickle.loads(pickle.dumps(error.with_traceback(None)))
    except Exception:
        return DsenseError(Failure.of("", error).cause)
    return error
