"""Data that stays on the workers, and sums over it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask
from distributed import Client, Future

from dsense.cluster.futures import Finishing, error_of, result_of, share, submit
from dsense.cluster.worker_setup import keep_freed_memory
from dsense.tasks.progress import Progress
from dsense.tasks.workers import add_up

_FAN_IN = 4


@dataclass(frozen=True)
class DaskPartitions:
    """Futures. Workers spill what does not fit in memory, and rebuild what a dead one held."""

    client: Client
    progress: Progress
    futures: list[Future]

    def __len__(self) -> int:
        return len(self.futures)

    def __getitem__(self, span: slice) -> Self:
        return replace(self, futures=self.futures[span])

    def __add__(self, other: Self) -> Self:
        return replace(self, futures=self.futures + other.futures)

    def loaded(self, title: str, function: Callable, parts: Sequence[tuple]) -> Self:
        """For each part, a new partition: `function(*part, *partitions)`."""
        client, finishing = self.client, Finishing(self.client)
        # Dask would queue the first few on the one worker that already has the partitions.
        unused = itertools.chain(client.nthreads() if self.futures else (), itertools.repeat(None))
        futures = [
            finishing.add(submit(client, function, *part, given=self.futures, prefer=worker))
            for part, worker in zip(parts, unused, strict=False)
        ]
        if title:
            self.progress.start(title)
        for count in range(1, len(futures) + 1):
            if error := error_of(finishing.next()):
                raise error
            if title:
                self.progress.update(count / len(futures))
        return replace(self, futures=futures)

    def each(
        self, function: Callable[..., Any], turns: Sequence[tuple[int, object]], /, *args: object
    ) -> list[Any]:
        """For each (index, own), `function(partition, own, *args)`, on as many workers as can be.

        Left to itself, Dask would queue two behind each other to save moving a partition.
        """
        client = self.client
        workers = sorted(client.nthreads()) or [None]
        futures = [
            submit(client, _turn, function, own, args, given=[self.futures[index]], prefer=worker)
            for (index, own), worker in zip(turns, itertools.cycle(workers))
        ]
        return [result_of(client, future) for future in futures]

    def on_all(
        self, title: str, function: Callable[..., Any], tasks: Sequence[Any], /, *args: object
    ) -> list[Any]:
        finished = self.loaded(title, function, [(task, *args) for task in tasks])
        return [result_of(self.client, each) for each in finished.futures]

    def sum(self, function: Callable[..., tuple], /, *args: object) -> tuple:
        """Add up `function(partition, *args)` in a fixed tree; the driver gets only the total."""
        shared = share(self.client, args)
        term = dask.delayed(partial(_term, function), name=function.__name__)
        terms = [term(future, shared) for future in self.futures]
        while len(terms) > 1:
            groups = range(0, len(terms), _FAN_IN)
            terms = [dask.delayed(add_up)(*terms[start : start + _FAN_IN]) for start in groups]
        return result_of(self.client, self.client.compute(terms[0], optimize_graph=False))


def _term(function: Callable[..., tuple], partition: object, args: tuple) -> tuple:
    return function(partition, *args)


def _turn(function: Callable[..., Any], own: object, args: tuple, partition: object) -> Any:
    keep_freed_memory(512 << 20)  # a step of training frees and takes back about this much
    return function(partition, own, *args)
