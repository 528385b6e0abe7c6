"""Mapping work over a Dask cluster, or over a small job in this process.

Dask takes longer to import than a short file does to enhance, so nothing here imports it until
workers are needed.
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

from dsense import build
from dsense.audio.files import AudioFile
from dsense.audio.locations import Location
from dsense.batch import configuration
from dsense.batch.progress import Progress
from dsense.batch.tasks import Item, Result, WorkerDiedError, attempt, attempt_each, batched
from dsense.errors import DsenseError
from dsense.places import remove_tree, scratch_folder
from dsense.settings import unknown

if TYPE_CHECKING:
    from distributed import Client, Future

_KINDS = ("local", "slurm")
_SCRATCH = "dsense-scratch-"
_ITEMS_PER_TASK = 16
_LEAST_BYTES = 200e6


class ClusterOptions(TypedDict, total=False):
    """Where a verb runs: on a `client`, at a `scheduler`, or on a `cluster` that it starts, "local"
    or "slurm". With none given: Dask's current client, else what Dask's configuration says, else
    all the local cores."""

    client: "Client | None"
    scheduler: str | None
    cluster: str | None
    workers: int | None
    memory_limit: str | None
    progress: bool


class Cluster:
    """Connects at first use, so that bad arguments are refused without waiting for workers."""

    def __init__(
        self,
        client: "Client | None" = None,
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
        self._memory_bytes = _bytes_in(memory_limit) if memory_limit else None
        if client is None and scheduler is None and not is_new:
            client = configuration.current_client()
            scheduler = configuration.setting("scheduler-address")
        self._given, self._scheduler, self._workers = client, scheduler, workers
        self._kind = str(cluster or configuration.setting("dsense.cluster") or "local").lower()
        if self._kind not in _KINDS:
            raise DsenseError(unknown("cluster", self._kind, _KINDS))
        self._is_ours = not (client or scheduler) and self._kind == "local"
        self.is_chosen = is_new or not self._is_ours
        """Whether the user said where to run."""
        self.in_process = False
        """While set, mapped tasks run in this process, where one that crashes ends the command."""
        self._resources, self._scratches = ExitStack(), list[Path]()
        self.progress = Progress(progress)
        self.probed: dict[Location, AudioFile | Exception] = {}
        """What this command has already decoded."""
        self.busy_seconds = 0.0
        """That the workers have spent on mapped tasks."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._resources:
            self.progress.end(finished=error_type is None)

    @cached_property
    def client(self) -> "Client":
        from dsense.batch import launch, preflight
        from dsense.batch.worker_setup import WorkerSetup

        if self._given:
            client = self._given
        elif self._scheduler:
            client = launch.join(self._scheduler, self._resources)
        else:
            client = launch.start(self._kind, self._workers, self._memory_bytes, self._resources)
        if not self._is_ours:
            preflight.require_a_worker(client, self.progress)
            preflight.require_same_dsense(client)
        client.register_plugin(WorkerSetup(self._is_ours))
        return client

    @property
    def n_threads(self) -> int:
        """How many tasks can run at once."""
        return 1 if self.in_process else sum(self.client.nthreads().values())

    def require_visible(self, path: Path) -> None:
        if not self._is_ours:
            from dsense.batch import preflight

            preflight.require_visible(self.client, path)

    def scratch(self, within: Path | None) -> Path:
        """A folder that lasts as long as the command. What a killed one left `within` goes."""
        parent = within or Path(tempfile.gettempdir())
        for stale in parent.glob(f"{_SCRATCH}*") if within else ():
            if stale not in self._scratches:
                remove_tree(stale)
        made = scratch_folder(parent, _SCRATCH, is_private=not within)
        self._scratches.append(folder := self._resources.enter_context(made))
        return folder

    def submit(
        self,
        function: Callable[..., Any],
        *args: object,
        given: Sequence["Future"] = (),
        prefer: str | None = None,
    ) -> "Future":
        """Run `function(*args, *results)`, with the results of the `given` futures, and
        on the worker that we `prefer` if it is there."""
        from dsense.batch.submitting import submit

        return submit(self.client, function, *args, given=given, prefer=prefer)

    def share(self, value: object) -> "Future":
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
        if self.in_process:
            results = _here(function, tasks, shared)
        else:
            from dsense.batch.submitting import on_workers

            given, build_name = list(map(self.share, shared)), "" if self._is_ours else build.name()
            results = on_workers(self.client, function, tasks, given, build_name)
        self.progress.start(title)
        for finished, (task, result, seconds) in enumerate(results, 1):
            self.busy_seconds += seconds
            yield task, result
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
        each = partial(attempt_each, function)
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


def _here(
    function: Callable[..., Result], tasks: Iterable[Item], shared: Sequence[object]
) -> Iterator[tuple[Item, Result | Exception, float]]:
    for task in tasks:
        started = time.perf_counter()
        # Not on the main thread, where Ctrl-C inside a C library's callback would be swallowed.
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(copy_context().run, attempt, function, task, *shared).result()
        yield task, result, time.perf_counter() - started


def _bytes_in(size: str) -> int:
    from dask.utils import parse_bytes

    try:
        n_bytes = parse_bytes(size)
    except ValueError:
        raise DsenseError(f"{size!r} is not a size. Give one such as 4GB.") from None
    if n_bytes < _LEAST_BYTES:  # Dask would restart them for ever
        raise DsenseError(f"A worker cannot start in {n_bytes:,} bytes. Give a size such as 4GB.")
    return n_bytes


def _unchanged(value: Item) -> Item:
    return value
