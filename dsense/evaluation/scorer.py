"""Measuring on the workers, a metric at a time, and keeping the values for the next run.

Each metric has a step of its own, so one that kills its worker costs that one value.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsense.errors import DsenseError, Failure
from dsense.evaluation.summary import Score
from dsense.evaluation.system_outputs import SystemOutputs
from dsense.fs.content import digest
from dsense.fs.journal import Journal
from dsense.fs.locks import require_held
from dsense.metrics import Metric
from dsense.metrics.base import Take, UndefinedError, Values
from dsense.model import Model
from dsense.outcome import CLEAN
from dsense.tasks.workers import Workers

_SAVE_EVERY_SECONDS = 2.0


class _Kept(NamedTuple):
    """`key` names all that it was measured from. With no `values`, it is `missing` for good."""

    key: str
    values: Values
    missing: str = ""


class _Task(NamedTuple):
    """`keys` has the systems that are due."""

    outputs: SystemOutputs
    keys: Mapping[str, str]
    transcript: str


class Scorer:
    """Collects `scores` by system and id. `journal` is where they are kept, by its sole writer."""

    def __init__(
        self,
        workers: Workers,
        metrics: Sequence[Metric],
        transcripts: Mapping[str, str],
        journal: Path | None,
    ) -> None:
        self._workers, self._metrics, self._transcripts = workers, metrics, transcripts
        self._journal = journal and Journal(journal)
        if self._journal:
            self._journal.compact()
        self.scores: dict[tuple[str, str], Score] = {}
        self.failures: set[Failure] = set()
        self.worked_on: set[str] = set()

    def give_up(self, id: str, systems: Iterable[str], error: Exception, title: str = "") -> None:
        """On a metric with that `title`, or on all."""
        failure = Failure.of(id, error)
        failure = Failure(id, f"{title}: {failure.cause}") if title else failure
        self.failures.add(failure)
        for system in systems:
            self._score(system, id).missing.append(failure.cause)

    def measure(
        self,
        recordings: Sequence[SystemOutputs],
        systems: Sequence[str],
        model: Model | None = None,
    ) -> None:
        for metric in self._metrics:
            name = digest(metric.identity())
            tasks = [x for each in recordings for x in self._due(metric, name, each, systems)]
            if tasks and metric.packages():
                self._try_loading(metric)
            self._carry_out(metric, name, tasks, model)

    def _due(
        self, metric: Metric, name: str, outputs: SystemOutputs, systems: Sequence[str]
    ) -> list[_Task]:
        """Takes in the values that were kept. Systems share a task if they share a reference."""
        id, keys = outputs.id, {}
        transcript = self._transcripts.get(id, "") if metric.needs_transcript else ""
        reference = metric.needs_clean and outputs.key(CLEAN)
        for system in systems:
            if content := outputs.key(system):
                key = digest(content, reference, transcript)
                if known := self._journal and self._journal.find(f"{name}/{system}/{id}", key):
                    self._note(system, id, _Kept(key, *known))
                else:
                    keys[system] = key
        if metric.needs_clean:
            return [_Task(outputs, keys, transcript)] if keys else []
        return [_Task(outputs, {system: key}, transcript) for system, key in keys.items()]

    def _try_loading(self, metric: Metric) -> None:
        for _, error in self._workers.map_tasks(f"Loading {metric.title}", _load, [metric]):
            if error:
                raise DsenseError(Failure.of(metric.title, error).cause)

    def _carry_out(
        self, metric: Metric, name: str, tasks: list[_Task], model: Model | None
    ) -> None:
        unsaved, saved_at = list[tuple[str, _Kept]](), time.monotonic()
        results = self._workers.map_items(
            f"Scoring {metric.title}", _measure, tasks, metric, model, seconds=_work
        )
        try:
            for task, result in results:
                self.worked_on.add(id := task.outputs.id)
                if isinstance(result, Exception):
                    self.give_up(id, task.keys, result, metric.title)
                    continue
                for system, kept in zip(task.keys, result, strict=True):
                    self._note(system, id, kept)
                    unsaved.append((f"{name}/{system}/{id}", kept))
                if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    self._save(unsaved)
                    unsaved, saved_at = [], time.monotonic()
        finally:
            self._save(unsaved)

    def _save(self, entries: list[tuple[str, _Kept]]) -> None:
        if self._journal and entries:
            require_held()
            self._journal.add([[name, *kept] for name, kept in entries])

    def _score(self, system: str, id: str) -> Score:
        return self.scores.setdefault((system, id), Score(system, id))

    def _note(self, system: str, id: str, kept: _Kept) -> None:
        score = self._score(system, id)
        score.values |= kept.values
        score.missing += [kept.missing] if kept.missing else []


def _work(task: _Task) -> float:
    return task.outputs.seconds * len(task.keys)


def _load(metric: Metric) -> None:
    metric.check()
    metric.load()


def _measure(task: _Task, metric: Metric, model: Model | None) -> list[_Kept]:
    systems = [CLEAN, *task.keys] if metric.needs_clean else list(task.keys)
    outputs, keys = task.outputs, task.keys.values()
    take = Take(outputs.pieces(systems, model), outputs.rate_hz(systems[0]), task.transcript)
    try:
        measured = metric.measure(take)
    except UndefinedError as error:
        return [_Kept(key, {}, f"No {metric.title}: {error}.") for key in keys]
    if not np.isfinite([[each[name] for name in metric.columns] for each in measured]).all():
        raise DsenseError("it gave NaN or an infinite value.")
    return [_Kept(*each) for each in zip(keys, measured, strict=True)]
