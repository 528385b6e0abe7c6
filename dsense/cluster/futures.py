"""Handing work to Dask a few tasks at a time, and waiting for it without hanging."""

import itertools
import math
import queue
import re
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
from dask.utils import funcname, parse_timedelta
from distributed import Client, Future, KilledWorker, get_worker

from dsense import build
from dsense.errors import DsenseError, attempt
from dsense.tasks.devices import on_device
from dsense.tasks.workers import Item, Result, WorkerDiedError

GPU = "GPU"
"""The Dask resource of the workers that have one."""

_TASKS_AHEAD_PER_THREAD = 3
_COUNT_EVERY_SECONDS = 1.0


@dataclass(frozen=True)
class Submitter:
    """Submits tasks that run their networks on `device`.

    They go only to workers with these `resources`. Given a `build_name`, they fail on a worker that
    has another.
    """

    client: Client
    device: str = "cpu"
    resources: dict[str, int] | None = None
    build_name: str = ""

    def workers(self) -> dict[str, dict[str, Any]]:
        """What the scheduler knows of each worker that can take the tasks, by its address."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        needs = (self.resources or {}).items()
        return {
            address: worker
            for address, worker in sorted(workers.items())
            if all(worker["resources"].get(name, 0) >= amount for name, amount in needs)
        }

    def n_threads(self) -> int:
        if not self.resources:
            return sum(self.client.nthreads().values())
        return sum(min(x["nthreads"], int(x["resources"][GPU])) for x in self.workers().values())

    def each_worker(self) -> list[str]:
        """The workers to `prefer` in turn. Left to itself, Dask would queue tasks behind each
        other on the worker that has their data, while others are idle."""
        # Dask drops a task's resources along with a preference that it cannot meet.
        return [] if self.resources else sorted(self.client.nthreads())

    def submit(
        self,
        function: Callable[..., Any],
        *args: object,
        given: Sequence[Future] = (),
        prefer: str | None = None,
        name: str = "",
    ) -> Future:
        """Run `function(*args, *results)` with the results of the `given` futures, on the worker
        that we `prefer` if it is there. The dashboard shows the `name`, or else the function's."""
        words = re.findall(r"[^\W_]+", (name or funcname(function)).lower())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a model, sent once
            return self.client.submit(
                self.task(function, *args),
                *given,
                key=f"{'_'.join(words)}-{uuid.uuid4().hex}",
                workers=prefer,
                allow_other_workers=bool(prefer),
                resources=self.resources,
            )

    def task(self, function: Callable[..., Any], *args: object) -> Callable[..., Any]:
        """Inside a partial, Dask does not search the arguments for futures, nor rebuild them."""
        return partial(_call, self.device, self.build_name, function, *args)

    def share(self, value: object) -> Future:
        """Send a value once. Unlike scattered data, it outlives the workers that hold it."""
        return replace(self, resources=None, build_name="").submit(_share, value)

    def result_of(self, future: Future) -> Any:
        (finishing := Finishing(self)).add(future)
        return fetched(finishing.next())

    def map(
        self,
        title: str,
        function: Callable[..., Result],
        tasks: Iterable[Item],
        shared: Sequence[object],
    ) -> Iterator[tuple[Item, Result | Exception, float]]:
        """Each task, its result and its seconds, as they finish."""
        name, waiting, finishing = title or funcname(function), iter(tasks), Finishing(self)
        given, running = [self.share(each) for each in shared], dict[Future, Item]()
        unused, counted_at = iter(self.each_worker() if given else ()), -math.inf
        while True:
            if time.monotonic() - counted_at > _COUNT_EVERY_SECONDS:
                room = _TASKS_AHEAD_PER_THREAD * max(self.n_threads(), 1)
                counted_at = time.monotonic()
            for task in itertools.islice(waiting, max(room - len(running), 0)):
                prefer = next(unused, None)
                future = self.submit(_timed, function, task, given=given, prefer=prefer, name=name)
                running[finishing.add(future)] = task
            if not running:
                return
            future = finishing.next()
            done = attempt(fetched, future)
            result, seconds = (done, 0) if isinstance(done, Exception) else done
            yield running.pop(future), result, seconds


def _call(device: str, build_name: str, function: Callable[..., Result], *args: object) -> Result:
    if build_name and build_name != build.name():  # it joined after the check
        raise DsenseError(
            f"the worker {get_worker().address} has {build.name()}. Install {build_name}."
        )
    with on_device(device):
        return function(*args)


def _share(value: Item) -> Item:
    return value


def _timed(function: Callable[..., Result], *args: object) -> tuple[Result, float]:
    started = time.perf_counter()
    return function(*args), time.perf_counter() - started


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

    def __init__(self, submitter: Submitter) -> None:
        self._submitter, self._finished = submitter, queue.SimpleQueue[Future]()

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
                workers = self._submitter.workers().values()
                is_stalled = {worker["status"] for worker in workers} == {"paused"}
                if is_stalled and was_stalled:
                    raise DsenseError(f"every worker is out of memory. {_MORE_MEMORY}") from None
                was_stalled, staffed_at = is_stalled, time.monotonic() if workers else staffed_at
                if not workers:
                    require_hope_of_workers(self._submitter.client, staffed_at)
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


def _workers_died() -> WorkerDiedError:
    return WorkerDiedError(f"workers kept dying, most likely for lack of memory. {_MORE_MEMORY}")
