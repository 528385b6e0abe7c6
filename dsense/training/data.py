"""A store's blocks as training data: which are usable, and how the workers read them."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsense.errors import Failure, StoreError
from dsense.fs.content import UNREADABLE, digest, read_arrays, written_whole
from dsense.inference.cache import CLEAN_WAVEFORM, NOISY_WAVEFORM, ORACLE_MASK, Layer, StoredBlock
from dsense.inference.signals import Signals
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.stackers.base import Arrays, Checkpoint, Fit, Parent, Split
from dsense.stats.holdout import hold_out
from dsense.tasks.workers import Partitions, SumOver, Workers, add_up, batched, succeeded
from dsense.training.validation import Validation


class Examples:
    """The usable `blocks` of the store at `path`, sorted by label.

    `held` says which blocks are held out. `failures` lists the pairs that cannot be used.
    """

    def __init__(self, path: Path, stored: Sequence[StoredBlock], pipeline: Pipeline) -> None:
        self.path, self.blocks, self.failures = path, list[StoredBlock](), list[Failure]()
        needed = [Layer(kind, name) for name in pipeline.enhancers for kind in ("mask", "waveform")]
        needed += [ORACLE_MASK, NOISY_WAVEFORM, CLEAN_WAVEFORM]
        pairs = (each for each in stored if each.info.listed and each.info.clean_digest)
        for each in sorted(pairs, key=lambda each: each.info.label):
            if missing := [x.label or x.variable for x in needed if x not in each]:
                cause = (
                    f"{path}: {', '.join(dict.fromkeys(missing))} not yet extracted with these "
                    f"settings, or failed. Run `dsense extract` with this pipeline, and correct "
                    f"what it lists."
                )
                self.failures.append(Failure(each.info.label, cause))
            else:
                self.blocks.append(replace(each, checksums={x: each.checksums[x] for x in needed}))
        if not self.blocks:
            raise StoreError(
                self.failures[0].cause
                if self.failures
                else f"{path}: has no clean speech to learn from. Extract a folder that holds "
                f"noisy/ and clean/, or a manifest with a clean column; `dsense mix` makes both."
            )
        self.held = hold_out(
            [each.info.columns for each in self.blocks],
            [each.info.clean_recording for each in self.blocks],
            with_noises=pipeline.stacker.holds_out_noises,
        )

    def split(self, *, held: bool) -> list[StoredBlock]:
        """The blocks that are held out, or the others."""
        return [x for x, its in zip(self.blocks, self.held.is_held, strict=True) if its is held]


def frames_per_partition(total_frames: int) -> float:
    """A size that gives enough partitions to share out, each small enough to spill to disk.

    The size ignores the number of workers, so that results do not depend on that number.
    """
    return min(max(total_frames / 8, 1_024), 16_384)


def as_parent(model: Model | None) -> Parent | None:
    if not model:
        return None
    its = model.pipeline
    return Parent(its.name, its.stacker, its.stft, list(its.enhancers), model.arrays or {})


class CheckpointFile:
    """A hidden file in the model's folder. `key` identifies the training's data and settings."""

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


class StoredData:
    """Implements `TrainingData`. `n_used` counts the blocks that the stacker has trained on."""

    def __init__(
        self,
        workers: Workers,
        model: Model,
        examples: Examples,
        parent: Parent | None,
        checkpoint: Checkpoint,
    ) -> None:
        self.stft, self.parent, self.checkpoint = model.pipeline.stft, parent, checkpoint
        self.members: Sequence[str] = list(model.pipeline.enhancers)
        self._workers, self._model, count = workers, model, len(examples.blocks)
        # Sorting by a hash shuffles the blocks in the same way every time.
        fitting, held = (
            sorted(examples.split(held=x), key=lambda each: digest(each.info.label))
            for x in (False, True)
        )
        most = model.pipeline.stacker.training_rows or count
        self._is_limited = most < count  # then the held-out blocks would exceed the limit
        self.n_used, self._n_blocks = len(fitting := fitting[:most]), count
        self._gave_held_out = False
        limit = frames_per_partition(sum(map(self._count_frames, fitting + held)))
        self._batches = batched(fitting, self._count_frames, limit)
        self._first_held = len(self._batches)
        self._batches += batched(held, self._count_frames, limit)
        self._loaded = workers.load("", _load, [])
        self.validation = Validation.of_stored(workers, model, held)

    @property
    def can_validate(self) -> bool:
        return self._first_held < len(self._batches)

    def sum_over(self, split: Split) -> SumOver:
        if split == "fit" or (split == "all" and self._is_limited):
            return self.sample().sum
        self._gave_held_out = True
        if split == "all":
            self.n_used = self._n_blocks
        return self._span(self._first_held if split == "held" else 0, len(self._batches)).sum

    def arrays_to_compare(self, fit: Fit) -> Arrays | None:
        """The arrays that can be scored fairly on the held-out speech, if there are any."""
        if not self.can_validate:
            return None
        return fit.without_held_out if self._gave_held_out else fit.arrays

    def sample(self, most: int = sys.maxsize) -> Partitions:
        return self._span(0, min(most, self._first_held))

    def scan(self, title: str, function: Callable[..., tuple], /, *args: object) -> tuple:
        tasks = list(enumerate(self._batches[: self._first_held]))
        total: tuple = ()
        waiting, due = {}, 0
        results = self._workers.map_tasks(title, _scan, tasks, self._model, function, args)
        for (number, _), result in succeeded(results):
            waiting[number] = result
            while due in waiting:  # add in order, so that rounding does not depend on the workers
                total = add_up(total, waiting.pop(due)) if total else waiting.pop(due)
                due += 1
        return total

    def compute_once(self, function: Callable[..., object], /, *args: object) -> Partitions:
        return self._workers.load("", function, [args])

    def validate(self, candidate: Arrays) -> float:
        return self.validation.mean_sdr(candidate)

    def step(self, title: str) -> Callable[[float], None]:
        self._workers.progress.start(title)
        return self._workers.progress.update

    def _count_frames(self, each: StoredBlock) -> int:
        return self.stft.count_frames(each.info.n_samples)

    def _span(self, first: int, stop: int) -> Partitions:
        if parts := [(self._model, batch) for batch in self._batches[len(self._loaded) : stop]]:
            self._loaded += self._workers.load("Reading the store", _load, parts)
        return self._loaded[first:stop]


def _load(model: Model, blocks: list[StoredBlock]) -> object:
    return model.pipeline.stacker.partition(Signals(model, stored=each) for each in blocks)


def _scan(
    task: tuple[int, list[StoredBlock]], model: Model, function: Callable[..., tuple], args: tuple
) -> tuple:
    return function((Signals(model, stored=each) for each in task[1]), *args)
