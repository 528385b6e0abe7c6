"""Mapping a function over workers, so that one bad item fails alone.

Training and evaluation are written against `Workers`. The `cluster` package implements it on Dask.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, Self, TypeVar

from dsense.errors import DsenseError, Failure, attempt
from dsense.tasks.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# In seconds of audio. Dask spends about as long on a task as `fast` does on 5 s.
_LEAST_PER_ITEM, _LEAST_PER_TASK, _MOST_PER_TASK = 2.0, 20.0, 200.0


class WorkerDiedError(DsenseError):
    """Every worker that was given some task died."""


class SumOver(Protocol):
    def __call__(self, function: Callable[..., tuple], /, *args: object) -> tuple:
        """Add up the tuples that `function(partition, *args)` gives for each partition."""


class Partitions(Protocol):
    """Data that stays on the workers."""

    @property
    def sum(self) -> SumOver: ...

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice) -> Self: ...

    def __add__(self, other: Self) -> Self: ...

    def loaded(self, title: str, function: Callable[..., Any], parts: Sequence[tuple]) -> Self:
        """For each part, a new partition: `function(*part, *partitions)`."""

    def each(
        self, function: Callable[..., Any], turns: Sequence[tuple[int, object]], /, *args: object
    ) -> list[Any]:
        """For each (index, own) in parallel, `function(partitions[index], own, *args)`."""

    def on_all(
        self, title: str, function: Callable[..., Any], tasks: Sequence[Any], /, *args: object
    ) -> list[Any]:
        """For each task, `function(task, *args, *partitions)`. Every worker gets them all."""


class Workers(ABC):
    """`busy_seconds` is the time that the workers have spent on mapped tasks. `device` is where
    their networks run."""

    def __init__(self, progress: bool, device: str = "cpu") -> None:
        self.progress, self.device, self.busy_seconds = Progress(progress), device, 0.0

    @contextmanager
    def on_cpu(self) -> Iterator[None]:
        """The tasks of this block need no GPU, so on a mixed cluster every worker can take them."""
        device, self.device = self.device, "cpu"
        try:
            yield
        finally:
            self.device = device

    @property
    @abstractmethod
    def n_threads(self) -> int:
        """How many tasks can run at once."""

    @abstractmethod
    def load(self, title: str, function: Callable[..., Any], parts: Sequence[tuple]) -> Partitions:
        """One partition, `function(*part)`, for each part. An empty `title` shows no progress."""

    @abstractmethod
    def run(
        self,
        title: str,
        function: Callable[..., Result],
        tasks: Iterable[Item],
        shared: Sequence[object],
    ) -> Iterator[tuple[Item, Result | Exception, float]]:
        """Yield each task with its result or its exception, and its seconds."""

    def map_tasks(
        self,
        title: str,
        function: Callable[..., Result],
        tasks: Iterable[Item],
        *shared: object,
        count: int | None = None,
        size: Callable[[Item], int] = lambda task: 1,
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """Yield each task with `function(task, *shared)` or its exception, as they finish.

        If their `count` is given, the tasks are made only as they are needed. In that count, each
        task stands for its `size`.
        """
        if count is None:
            count = len(tasks := list(tasks))
        if not count:
            return
        results = self.run(title, function, tasks, shared)
        self.progress.start(title)
        finished = 0
        for task, result, seconds in results:
            finished += size(task)
            self.busy_seconds += seconds
            yield task, result
            self.progress.update(min(finished / count, 1))
        self.progress.end()

    def map_batches(
        self,
        title: str,
        function: Callable[..., Result],
        items: Iterable[Item],
        *shared: object,
        count: int | None = None,
        seconds: Callable[[Item], float] = lambda item: 0.0,
        prepare: Callable[..., None] | None = None,
    ) -> Iterator[list[tuple[Item, Result | Exception]]]:
        """Like `map_tasks`, but a task takes a batch of items, sized by their audio's `seconds`.

        The task first calls `prepare(batch, *shared)`.
        """
        if count is None:
            count = len(items := list(items))
        batches = _tapering(items, seconds, count, max(self.n_threads, 1) if count else 1)
        each = _Batched(function, prepare)
        while count:
            alone = []
            for batch, results in self.map_tasks(
                title, each, batches, *shared, count=count, size=len
            ):
                if isinstance(results, WorkerDiedError) and len(batch) > 1:
                    alone += [[item] for item in batch]  # to find the one to blame
                elif isinstance(results, Exception):
                    yield [(item, results) for item in batch]
                else:
                    yield list(zip(batch, results, strict=True))
            batches, count = iter(alone), len(alone)

    def map_items(
        self,
        title: str,
        function: Callable[..., Result],
        items: Sequence[Item],
        *shared: object,
        **size: Any,
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """The results of `map_batches`, one by one."""
        for batch in self.map_batches(title, function, items, *shared, **size):
            yield from batch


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


def _tapering(
    items: Iterable[Item], seconds: Callable[[Item], float], count: int, n_threads: int
) -> Iterator[list[Item]]:
    """Batches of about `count` items, which get smaller near the end, so that the threads finish
    together."""
    batch, in_batch, in_all = [], 0.0, 0.0
    for number, item in enumerate(items, 1):
        batch.append(item)
        size = max(seconds(item), _LEAST_PER_ITEM)
        in_batch, in_all = in_batch + size, in_all + size
        left = in_batch + max(count - number, 0) * in_all / number
        share = left / (2 * n_threads - 1)  # one thread takes all that is left
        if in_batch >= min(max(share, _LEAST_PER_TASK), _MOST_PER_TASK):
            yield batch
            batch, in_batch = [], 0.0
    if batch:
        yield batch


def succeeded(results: Iterable[tuple[Item, Result | Exception]]) -> Iterator[tuple[Item, Result]]:
    """For work in which no item may fail: raises the first error."""
    for item, result in results:
        if isinstance(result, Exception):
            raise result
        yield item, result


class _Batched:
    """A function of one item as a function of a batch, under the same name."""

    def __init__(self, function: Callable[..., Any], prepare: Callable[..., None] | None) -> None:
        self._function, self._prepare, self.__name__ = function, prepare, function.__name__

    def __call__(self, batch: list, *shared: object) -> list:
        if self._prepare:
            self._prepare(batch, *shared)
        results = (attempt(self._function, item, *shared) for item in batch)
        return [_sendable(each) if isinstance(each, Exception) else each for each in results]


def _sendable(error: Exception) -> Exception:
    """Dask checks that an error can be unpickled only if it is raised, not returned."""
    try:
        pickle.loads(pickle.dumps(error.with_traceback(None)))
    except Exception:
        return DsenseError(Failure.of("", error).cause)
    return error


def add_up(*terms: tuple) -> tuple:
    return tuple(sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True))
