"""Starting or joining a Dask cluster, and mapping work over it."""

import itertools
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar

import dask
from dask.utils import funcname, parse_bytes
from distributed import Client, Future, default_client, get_worker

from dsense import build
from dsense.audio.files import AudioFile
from dsense.audio.locations import Location
from dsense.batch import launch, preflight
from dsense.batch.progress import Progress
from dsense.batch.waiting import (
    Finishing,
    WorkerDiedError,
    error_of,
    no_workers,
    patience_for_workers,
)
from dsense.batch.worker_setup import WorkerSetup
from dsense.errors import DsenseError, is_fatal
from dsense.places import is_remote, remove_tree

Item = TypeVar("Item")
Result = TypeVar("Result")

_SCRATCH = "dsense-scratch-"
_TASKS_AHEAD_PER_THREAD = 3
_ITEMS_PER_TASK = 16


class ClusterOptions(TypedDict, total=False):
    """Where a verb runs: on a `client`, at a `scheduler`, or on a `cluster` that it starts, "local"
    or "slurm". With none given: Dask's current client, else what Dask's configuration says, else
    all the local cores."""

    client: Client | None
    scheduler: str | None
    cluster: str | None
    workers: int | None
    memory_limit: str | None
    progress: bool


class Cluster:
    """Connects at first use, so that bad arguments are refused without waiting for workers."""

    def __init__(
        self,
        client: Client | None = None,
        scheduler: str | None = None,
        cluster: str | None = None,
        workers: int | None = None,
        memory_limit: str | None = None,
        progress: bool = True,
    ) -> None:
        is_new = any(each is not None for each in (cluster, workers, memory_limit))
        if (client is not None) + (scheduler is not None) + is_new > 1:
            raise DsenseError(
                "Give one of a client, a scheduler's address, or a new cluster's kind, workers and "
                "memory limit."
            )
        if workers is not None and workers < 1:
            raise DsenseError(f"workers must be 1 or more, not {workers}.")
        try:
            self._memory_bytes = parse_bytes(memory_limit) if memory_limit else None
        except ValueError:
            raise DsenseError(f"{memory_limit!r} is not a size. Give one such as 4GB.") from None
        if client is None and scheduler is None and not is_new:
            scheduler = dask.config.get("scheduler-address", None)
            with suppress(ValueError):
                client = default_client()
        self._given, self._scheduler, self._workers = client, scheduler, workers
        self._kind = launch.checked_kind(cluster)
        self._is_ours = not (client or scheduler) and self._kind == "local"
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
        if self._given:
            client = self._given
        elif self._scheduler:
            client = launch.join(self._scheduler, self._resources)
        else:
            client = launch.start(self._kind, self._workers, self._memory_bytes, self._resources)
        if not self._is_ours:
            if not client.nthreads():
                self.progress.say(f"Waiting for a worker to join {client.scheduler.address}.")
                try:
                    client.wait_for_workers(1, patience_for_workers())
                except TimeoutError:
                    raise no_workers() from None
            preflight.require_same_dsense(client)
        client.register_plugin(WorkerSetup(self._is_ours))
        return client

    def require_visible(self, path: Path) -> None:
        if not self._is_ours:
            preflight.require_visible(self.client, path)

    def scratch(self, within: Path | None) -> Path:
        """A folder that lasts as long as the command. What a killed one left `within` goes."""
        parent = within or Path(tempfile.gettempdir())
        for stale in parent.glob(f"{_SCRATCH}*") if within else ():
            if stale not in self._scratches:
                remove_tree(stale)
        self._scratches.append(folder := parent / f"{_SCRATCH}{uuid.uuid4().hex}")
        if not is_remote(folder):
            folder.mkdir(mode=0o777 if within else 0o700)
        self._resources.callback(remove_tree, folder)
        return folder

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
        self,
        title: str,
        function: Callable[..., Result],
        tasks: Iterable[Item],
        *shared: object,
        count: int | None = None,
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """Yield each task with `function(task, *shared)` or its exception, as they finish.

        Few are in flight at once, which keeps the scheduler small at any corpus size. Given
        their `count`, the tasks are made only as they are needed.
        """
        if count is None:
            count = len(tasks := list(tasks))
        if not count:
            return
        given = tuple(map(self.share, shared))
        self.progress.start(title)
        timed = _Timed(function, "" if self._is_ours else build.name())
        waiting, finishing = iter(tasks), Finishing(self.client)
        running: dict[Future, Item] = {}
        for finished in range(1, count + 1):
            room = _TASKS_AHEAD_PER_THREAD * max(sum(self.client.nthreads().values()), 1)
            for task in itertools.islice(waiting, max(room - len(running), 0)):
                running[finishing.add(self.submit(timed, task, given=given))] = task
            future = finishing.next()
            result, seconds = (error, 0) if (error := error_of(future)) else future.result()
            if error and is_fatal(error):
                raise error
            self.busy_seconds += seconds
            yield running.pop(future), result
            self.progress.update(finished / count)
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
        while batches:
            alone = []
            for batch, results in self.map_tasks(title, each, batches, *shared):
                if isinstance(results, WorkerDiedError) and len(batch) > 1:
                    alone += [[item] for item in batch]  # to find the one to blame
                elif isinstance(results, Exception):
                    yield from ((item, results) for item in batch)
                else:
                    yield from zip(batch, results, strict=True)
            batches = alone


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
            if is_fatal(error):
                raise
            results.append(error.with_traceback(None))
    return results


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


def _unchanged(value: Item) -> Item:
    return value
