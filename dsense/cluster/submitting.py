"""Handing work to a Dask cluster, a few tasks at a time."""

import itertools
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from dask.utils import funcname
from distributed import Client, Future, get_worker

from dsense import build
from dsense.cluster.waiting import Finishing, fetched
from dsense.errors import DsenseError
from dsense.tasks.workers import Item, Result, attempt

_TASKS_AHEAD_PER_THREAD = 3


def submit(
    client: Client,
    function: Callable[..., Any],
    *args: object,
    given: Sequence[Future] = (),
    prefer: str | None = None,
) -> Future:
    """Run `function(*args, *results)` with the results of the `given` futures, on the worker that
    we `prefer` if it is there."""
    # Inside a partial, Dask does not search the arguments for futures, nor rebuild them.
    key = f"{funcname(function).strip('_')}-{uuid.uuid4().hex}"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # a model, sent once
        return client.submit(
            partial(function, *args),
            *given,
            key=key,
            workers=prefer,
            allow_other_workers=bool(prefer),
        )


def share(client: Client, value: object) -> Future:
    """Send a value once. Unlike scattered data, it outlives the workers that hold it."""
    return submit(client, _unchanged, value)


def _unchanged(value: Item) -> Item:
    return value


def on_workers(
    client: Client,
    function: Callable[..., Result],
    tasks: Iterable[Item],
    shared: Sequence[object],
    build_name: str,
) -> Iterator[tuple[Item, Result | Exception, float]]:
    """Each task, its result and its seconds. Given a `build_name`, a worker must have that one."""
    timed, waiting, finishing = _Timed(function, build_name), iter(tasks), Finishing(client)
    given, running = [share(client, each) for each in shared], dict[Future, Item]()
    while True:
        room = _TASKS_AHEAD_PER_THREAD * max(sum(client.nthreads().values()), 1)
        for task in itertools.islice(waiting, max(room - len(running), 0)):
            running[finishing.add(submit(client, timed, task, given=given))] = task
        if not running:
            return
        future = finishing.next()
        done = attempt(fetched, future)
        result, seconds = (done, 0) if isinstance(done, Exception) else done
        yield running.pop(future), result, seconds


class _Timed:
    """A function that also returns its seconds, and keeps its name on Dask's dashboard."""

    def __init__(self, function: Callable[..., Any], build_name: str) -> None:
        self._function, self.__name__, self._build = function, funcname(function), build_name

    def __call__(self, *args: object) -> tuple[Any, float]:
        if self._build and self._build != build.name():  # it joined after the check
            raise DsenseError(
                f"the worker {get_worker().address} has {build.name()}. Install {self._build}."
            )
        started = time.perf_counter()
        return self._function(*args), time.perf_counter() - started
