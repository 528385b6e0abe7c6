"""Data that stays on the workers, and sums over it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import dask
from distributed import Future

from dsense.batch.cluster import Cluster
from dsense.batch.waiting import Finishing, error_of, result_of
from dsense.batch.worker_setup import keep_freed_memory

_FAN_IN = 4


def frames_per_partition(total_frames: int) -> float:
    """Enough partitions to share out, each small enough to spill. The cluster has no say, so
    that results do not depend on it."""
    return min(max(total_frames / 8, 1_024), 16_384)


@dataclass(frozen=True)
class Partitions:
    """Workers spill what does not fit in memory, and rebuild what a dead worker held."""

    cluster: Cluster
    futures: list[Future]

    @classmethod
    def load(
        cls,
        cluster: Cluster,
        title: str,
        load: Callable,
        parts: Sequence[tuple],
        given: Sequence[Future] = (),
    ) -> Self:
        """Each partition is `load(*part, *results)`, with the results of the `given` futures."""
        finishing = Finishing(cluster.client)
        futures = [finishing.add(cluster.submit(load, *part, given=given)) for part in parts]
        cluster.progress.start(title)
        for count in range(1, len(futures) + 1):
            if error := error_of(finishing.next()):
                raise error
            cluster.progress.update(count / len(futures))
        cluster.progress.end()
        return cls(cluster, futures)

    def __len__(self) -> int:
        return len(self.futures)

    def each(
        self, function: Callable[..., Any], turns: Sequence[tuple[int, object]], /, *args: object
    ) -> list[Any]:
        """For each (index, own), `function(partition, own, *args)`, on as many workers as can be.

        Left to itself, Dask would queue two behind each other to save moving a partition.
        """
        client = self.cluster.client
        workers = sorted(client.nthreads()) or [None]
        futures = [
            self.cluster.submit(
                _turn, function, own, args, given=[self.futures[index]], prefer=worker
            )
            for (index, own), worker in zip(turns, itertools.cycle(workers))
        ]
        return [result_of(client, future) for future in futures]

    def on_all(
        self, title: str, function: Callable[..., Any], tasks: Sequence[Any], /, *args: object
    ) -> list[Any]:
        """For each task, `function(task, *args, *partitions)`."""
        parts = [(task, *args) for task in tasks]
        finished = Partitions.load(self.cluster, title, function, parts, self.futures)
        return [result_of(self.cluster.client, each) for each in finished.futures]

    def sum(self, function: Callable[..., tuple], /, *args: object) -> tuple:
        """Add up `function(partition, *args)` in a fixed tree; the driver gets only the total."""
        shared = self.cluster.share(args)
        term = dask.delayed(partial(_term, function), name=function.__name__)
        terms = [term(future, shared) for future in self.futures]
        while len(terms) > 1:
            groups = range(0, len(terms), _FAN_IN)
            terms = [dask.delayed(add_up)(*terms[start : start + _FAN_IN]) for start in groups]
        client = self.cluster.client
        return result_of(client, client.compute(terms[0], optimize_graph=False))


def _term(function: Callable[..., tuple], partition: object, args: tuple) -> tuple:
    return function(partition, *args)


def _turn(function: Callable[..., Any], own: object, args: tuple, partition: object) -> Any:
    keep_freed_memory(512 << 20)  # a step of training frees and takes back about this much
    return function(partition, own, *args)


def add_up(*terms: tuple) -> tuple:
    return tuple(sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True))
