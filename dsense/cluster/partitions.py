"""Data that stays on the workers, and sums over it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask
from distributed import Future

from dsense.cluster.futures import Finishing, Submitter, error_of
from dsense.cluster.worker_setup import keep_freed_memory
from dsense.tasks.progress import Progress
from dsense.tasks.workers import add_up

_FAN_IN = 4


@dataclass(frozen=True)
class DaskPartitions:
    """Futures. Workers spill what does not fit in memory, and rebuild what a dead one held."""

    submitter: Submitter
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
        submitter, finishing = self.submitter, Finishing(self.submitter)
        unused = iter(submitter.each_worker() if self.futures else ())
        submit = partial(submitter.submit, function, given=self.futures, name=title)
        futures = [finishing.add(submit(*part, prefer=next(unused, None))) for part in parts]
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
        """For each (index, own), `function(partition, own, *args)`, spread over the workers."""
        submit = partial(self.submitter.submit, _turn, function, name=function.__name__)
        workers = itertools.cycle(self.submitter.each_worker())
        futures = [
            submit(own, args, given=[self.futures[index]], prefer=next(workers, None))
            for index, own in turns
        ]
        return [self.submitter.result_of(future) for future in futures]

    def on_all(
        self, title: str, function: Callable[..., Any], tasks: Sequence[Any], /, *args: object
    ) -> list[Any]:
        finished = self.loaded(title, function, [(task, *args) for task in tasks])
        return [self.submitter.result_of(each) for each in finished.futures]

    def sum(self, function: Callable[..., tuple], /, *args: object) -> tuple:
        """Add up `function(partition, *args)` in a fixed tree; the driver gets only the total."""
        submitter, shared = self.submitter, self.submitter.share(args)
        term = dask.delayed(submitter.task(_term, function), name=function.__name__.strip("_"))
        terms = [term(future, shared) for future in self.futures]
        while len(terms) > 1:
            groups = range(0, len(terms), _FAN_IN)
            terms = [dask.delayed(add_up)(*terms[start : start + _FAN_IN]) for start in groups]
        total = submitter.client.compute(
            terms[0], optimize_graph=False, resources=submitter.resources
        )
        return submitter.result_of(total)


def _term(function: Callable[..., tuple], partition: object, args: tuple) -> tuple:
    return function(partition, *args)


def _turn(function: Callable[..., Any], own: object, args: tuple, partition: object) -> Any:
    keep_freed_memory(512 << 20)  # a step of training frees and takes back about this much
    return function(partition, own, *args)
