"""Handing work to Dask a few tasks at a time, and waiting for it without hanging."""

import itertools
import queue
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import dask
from dask.utils import funcname, parse_timedelta
from distributed import Client, Future, KilledWorker, get_worker

from dsense import build
from dsense.errors import DsenseError, attempt
from dsense.tasks.workers import Item, Result, WorkerDiedError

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
    # Dask would queue a task behind others, on a worker that already has the shared values.
    unused = list(client.nthreads()) if given else []
    while True:
        room = _TASKS_AHEAD_PER_THREAD * max(sum(client.nthreads().values()), 1)
        for task in itertools.islice(waiting, max(room - len(running), 0)):
            prefer = unused.pop() if unused else None
            running[finishing.add(submit(client, timed, task, given=given, prefer=prefer))] = task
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


_PATIENCE_SECONDS = 20
_MORE_MEMORY = "Give each more, with a higher --memory-limit or fewer --workers."


def require_hope_of_workers(client: Client, since: float) -> None:
    """End the wait of a cluster that has had no worker `since` this `time.monotonic`."""
    if failure := getattr(client.cluster, "failure", ""):  # a cluster that knows its jobs are dead
        raise DsenseError(failure)
    # It is long by default, because a batch queue can be.
    patience_seconds = parse_timedelta(dask.config.get("dsense.no-workers-timeout", "6h"))
    if time.monotonic() - since > patience_seconds:
        raise DsenseError(
            f"the cluster has had no worker for {patience_seconds:g} s. Start some, or raise "
            f"dsense.no-workers-timeout in Dask's configuration."
        )


class Finishing:
    """Hands back the futures added to it, as they finish."""

    def __init__(self, client: Client) -> None:
        self._client, self._finished = client, queue.SimpleQueue[Future]()

    def add(self, future: Future) -> Future:
        future.add_done_callback(self._finished.put)
        return future

    def next(self) -> Future:
        future, was_stalled, staffed_at = None, False, time.monotonic()
        while True:
            try:
                future = future or self._finished.get(timeout=_PATIENCE_SECONDS)
                if not future.done():  # its result went with its worker, and is being made again
                    future.exception(timeout=_PATIENCE_SECONDS)
                break
            except (queue.Empty, TimeoutError):
                # Dask pauses a worker that is short of memory, for ever if it has none to spill.
                workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
                is_stalled = {worker["status"] for worker in workers} == {"paused"}
                if is_stalled and was_stalled:
                    raise DsenseError(f"every worker is out of memory. {_MORE_MEMORY}") from None
                was_stalled, staffed_at = is_stalled, time.monotonic() if workers else staffed_at
                if not workers:
                    require_hope_of_workers(self._client, staffed_at)
        if future.cancelled():
            raise DsenseError(
                "the Dask scheduler was lost, or cancelled the work. Run the command again."
            )
        return future


def error_of(future: Future) -> Exception | None:
    """What a finished future raised."""
    error = future.exception()
    return _workers_died() if isinstance(error, KilledWorker) else error


def fetched(future: Future) -> Any:
    """A finished future's result. If its worker has just died, it is made again, which may fail."""
    try:
        return future.result()
    except KilledWorker:
        raise _workers_died() from None


def result_of(client: Client, future: Future) -> Any:
    finishing = Finishing(client)
    finishing.add(future)
    return fetched(finishing.next())


def _workers_died() -> WorkerDiedError:
    return WorkerDiedError(f"workers kept dying, most likely for lack of memory. {_MORE_MEMORY}")
