"""Starting or joining a Dask cluster, and mapping work over it."""

import itertools
import logging
import shutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar

from dask.system import CPU_COUNT
from dask.utils import funcname, parse_bytes
from distributed import Client, Future, LocalCluster, default_client

from dsense.audio.files import AudioFile
from dsense.audio.locations import Location
from dsense.batch.progress import Progress
from dsense.batch.waiting import Finishing, error_of
from dsense.batch.worker_setup import WorkerSetup
from dsense.errors import DsenseError

Item = TypeVar("Item")
Result = TypeVar("Result")

_SCRATCH = "dsense-scratch-"
_CONNECT_SECONDS = 10
_TASKS_AHEAD_PER_THREAD = 3
_ITEMS_PER_TASK = 16


class ClusterOptions(TypedDict, total=False):
    """Where a verb runs. With none of the first three: Dask's current client, if there is one,
    or else a local cluster on all cores."""

    client: Client | None
    scheduler: str | None
    workers: int | None
    memory_limit: str | None
    progress: bool


class Cluster:
    """Connects at first use, so that bad arguments are refused without waiting for workers."""

    def __init__(
        self,
        client: Client | None = None,
        scheduler: str | None = None,
        workers: int | None = None,
        memory_limit: str | None = None,
        progress: bool = True,
    ) -> None:
        local = workers is not None or memory_limit is not None
        if (client is not None) + (scheduler is not None) + local > 1:
            raise DsenseError(
                "Give one of a client, a scheduler's address, or a local cluster's workers and "
                "memory limit."
            )
        if workers is not None and workers < 1:
            raise DsenseError(f"workers must be 1 or more, not {workers}.")
        try:
            self._memory_limit = parse_bytes(memory_limit) if memory_limit else "auto"
        except ValueError:
            raise DsenseError(f"{memory_limit!r} is not a size. Give one such as 4GB.") from None
        if client is None and scheduler is None and not local:
            with suppress(ValueError):
                client = default_client()
        self._given, self._scheduler, self._workers = client, scheduler, workers
        self._resources, self._scratches = ExitStack(), list[Path]()
        self.progress = Progress(progress)
        self.probed: dict[Location, AudioFile | Exception] = {}
        """What this command has already decoded."""
        self.busy_seconds = 0.0
        """That the workers have spent on mapped tasks."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.progress.end(finished=error_type is None)
        self._resources.close()

    @cached_property
    def client(self) -> Client:
        client = self._given or self._resources.enter_context(self._connect())
        client.register_plugin(WorkerSetup(is_ours=not (self._given or self._scheduler)))
        if not client.nthreads():
            self.progress.say(f"Waiting for `dask worker {client.scheduler.address}` to join.")
        return client

    def scratch(self, within: Path | None) -> Path:
        """A folder that lasts as long as the command. What a killed one left `within` goes."""
        for stale in within.glob(f"{_SCRATCH}*") if within else ():
            if stale not in self._scratches:
                shutil.rmtree(stale, ignore_errors=True)
        folder = tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=within)
        self._scratches.append(Path(self._resources.enter_context(folder)))
        return self._scratches[-1]

    def submit(
        self,
        function: Callable[..., Any],
        *args: object,
        given: Sequence[Future] = (),
        prefer: str | None = None,
    ) -> Future:
        """Run `function(*args, *results)`, with the results of the `given` futures, and
        on the worker that we `prefer` if it is there."""
        # Inside a partial, Dask does not search the arguments for futures, nor rebuild them.
        key = f"{funcname(function).strip('_')}-{uuid.uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a model, sent once
            return self.client.submit(
                partial(function, *args),
                *given,
                key=key,
                workers=prefer,
                allow_other_workers=bool(prefer),
            )

    def share(self, value: object) -> Future:
        """Send a value once. Unlike scattered data, it outlives the workers that hold it."""
        return self.submit(_unchanged, value)

    def map_tasks(
        self, title: str, function: Callable[..., Result], tasks: Sequence[Item], *shared: object
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """Yield each task with `function(task, *shared)` or its exception, as they finish.

        Few are in flight at once, which keeps the scheduler small at any corpus size.
        """
        if not tasks:
            return
        given = tuple(map(self.share, shared))
        self.progress.start(title)
        timed = _Timed(function)
        waiting, finishing = iter(tasks), Finishing(self.client)
        running: dict[Future, Item] = {}
        for count in range(1, len(tasks) + 1):
            room = _TASKS_AHEAD_PER_THREAD * max(sum(self.client.nthreads().values()), 1)
            for task in itertools.islice(waiting, max(room - len(running), 0)):
                running[finishing.add(self.submit(timed, task, given=given))] = task
            future = finishing.next()
            result, seconds = (error, 0) if (error := error_of(future)) else future.result()
            self.busy_seconds += seconds
            yield running.pop(future), result
            self.progress.update(count / len(tasks))
        self.progress.end()

    def map_items(
        self,
        title: str,
        function: Callable[..., Result],
        items: Sequence[Item],
        *shared: object,
        seconds: Callable[[Item], float] = lambda item: 0.0,
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """Like `map_tasks`, but a task takes several items, each of which fails alone."""
        limit = 100.0
        batches = batched(items, lambda item: max(seconds(item), limit / _ITEMS_PER_TASK), limit)
        each = partial(_each, function)
        for batch, results in self.map_tasks(title, each, batches, *shared):
            if isinstance(results, Exception):
                yield from ((item, results) for item in batch)
            else:
                yield from zip(batch, results, strict=True)

    def _start(self) -> LocalCluster:
        try:
            return LocalCluster(
                n_workers=self._workers or CPU_COUNT,
                threads_per_worker=1,
                memory_limit=self._memory_limit,
                # By default the dashboard would listen on every interface.
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
        except RuntimeError as error:
            raise DsenseError(
                f"the local workers did not start ({error}). They import the main script, so in a "
                f'script, call dsense under `if __name__ == "__main__":`.'
            ) from None

    def _connect(self) -> Client:
        if self._scheduler is None:
            return Client(self._resources.enter_context(self._start()), set_as_default=False)
        try:
            return Client(self._scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise DsenseError(
                f"{self._scheduler}: no Dask scheduler answers ({error}). Start one with "
                f"`dask scheduler`, or leave out --scheduler."
            ) from None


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


def _each(
    function: Callable[..., Result], batch: list, *shared: object
) -> list[Result | Exception]:
    results: list[Result | Exception] = []
    for item in batch:
        try:
            results.append(function(item, *shared))
        except Exception as error:
            results.append(error.with_traceback(None))
    return results


class _Timed:
    """A function that also returns its seconds, and keeps its name on Dask's dashboard."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__name__ = function, funcname(function)

    def __call__(self, *args: object) -> tuple[Any, float]:
        started = time.perf_counter()
        return self._function(*args), time.perf_counter() - started


def _unchanged(value: Item) -> Item:
    return value
