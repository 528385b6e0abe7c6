"""A store's rows as a stacker's `TrainingData`, read by the workers that keep them."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from distributed import Future

from dsense.batch.cluster import Cluster
from dsense.batch.partitions import Partitions, add_up, frames_per_partition
from dsense.batch.signals import Setup, Signals
from dsense.batch.tasks import batched, succeeded
from dsense.batch.validation import Validation
from dsense.stackers.base import Arrays, Checkpoint, Parent, Split, SumOver
from dsense.storage import UNREADABLE, digest, read_arrays, written_whole
from dsense.store.cells import StoredRow


class CheckpointFile:
    """Hidden in the model's folder. `key` names the data and settings that it belongs to."""

    def __init__(self, folder: Path, key: str) -> None:
        self.path, self._key = folder / ".checkpoint.npz", key

    def load(self) -> Arrays | None:
        with suppress(*UNREADABLE):
            if str((arrays := read_arrays(self.path))["key"]) == self._key:
                return arrays
        return None

    def save(self, arrays: Arrays) -> None:
        with written_whole(self.path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, key=self._key, **arrays)


class StoreData:
    def __init__(
        self,
        cluster: Cluster,
        setup: Setup,
        rows: Sequence[StoredRow],
        is_held: Sequence[bool],
        parent: Parent | None,
        checkpoint: Checkpoint,
    ) -> None:
        self.stft, self.parent, self.checkpoint = setup.pipeline.stft, parent, checkpoint
        self.members: Sequence[str] = list(setup.pipeline.enhancers)
        self._cluster, self._setup = cluster, setup
        fitted, held = (
            sorted(
                (each for each, its in zip(rows, is_held, strict=True) if its is wanted),
                key=lambda each: digest(each.row.label),  # a shuffle that is always the same
            )
            for wanted in (False, True)
        )
        most_rows = setup.pipeline.stacker.training_rows or len(rows)
        self._spares_held = most_rows < len(rows)  # they would take it past its limit
        fitted = fitted[:most_rows]
        self.n_fitted_rows = len(fitted)
        self.n_rows = len(fitted) if self._spares_held else len(rows)
        limit = frames_per_partition(sum(map(self._frames, fitted + held)))
        self._batches = batched(fitted, self._frames, limit)
        self._n_fitted = len(self._batches)
        self._batches += batched(held, self._frames, limit)
        self._loaded: list[Future] = []
        self.validation = Validation(cluster, setup, held)

    @property
    def can_validate(self) -> bool:
        return self._n_fitted < len(self._batches)

    def over(self, split: Split) -> SumOver:
        if split == "fit" or (split == "all" and self._spares_held):
            return self.sample().sum
        return self._span(self._n_fitted if split == "held" else 0, len(self._batches)).sum

    def sample(self, most: int = sys.maxsize) -> Partitions:
        return self._span(0, min(most, self._n_fitted))

    def scan(self, title: str, function: Callable[..., tuple], /, *args: object) -> tuple:
        tasks = list(enumerate(self._batches[: self._n_fitted]))
        total, early, due = None, {}, 0
        results = self._cluster.map_tasks(title, _scan, tasks, self._setup, function, args)
        for (number, _), result in succeeded(results):
            early[number] = result
            while due in early:  # in order, so that rounding does not depend on the cluster
                total = add_up(total, early.pop(due)) if total else early.pop(due)
                due += 1
        assert total
        return total

    def made(self, function: Callable[..., object], /, *args: object) -> Partitions:
        return Partitions(self._cluster, [self._cluster.submit(function, *args)])

    def validate(self, candidate: Arrays) -> float:
        return self.validation.mean_sdr(candidate)

    def step(self, title: str) -> Callable[[float], None]:
        self._cluster.progress.start(title)
        return self._cluster.progress.update

    def _frames(self, each: StoredRow) -> int:
        return self.stft.count_frames(each.row.n_samples)

    def _span(self, first: int, stop: int) -> Partitions:
        futures = self._loaded
        if parts := [(self._setup, batch) for batch in self._batches[len(futures) : stop]]:
            futures += Partitions.load(self._cluster, "Reading the store", _load, parts).futures
        return Partitions(self._cluster, futures[first:stop])


def _load(setup: Setup, rows: list[StoredRow]) -> object:
    return setup.pipeline.stacker.partition(Signals(setup, None, each) for each in rows)


def _scan(
    task: tuple[int, list[StoredRow]], setup: Setup, function: Callable[..., tuple], args: tuple
) -> tuple:
    return function((Signals(setup, None, each) for each in task[1]), *args)
