"""Measuring on the workers, a metric at a time, and saving the values for the next run.

Each metric has a step of its own, so one that kills its worker costs that one value.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsense.errors import DsenseError, Failure
from dsense.evaluation.scoreboard import Score
from dsense.evaluation.system_outputs import SystemOutputs
from dsense.fs.content import digest
from dsense.fs.journal import Journal, Line
from dsense.fs.locks import require_held
from dsense.metrics import Metric
from dsense.metrics.base import MetricInput, UndefinedError, Values
from dsense.metrics.ratios import Ratios
from dsense.metrics.stoi import Stoi
from dsense.model import Model
from dsense.outcome import CLEAN, NOISY
from dsense.tasks.workers import Workers

_SAVE_EVERY_SECONDS = 2.0


class _Task(NamedTuple):
    """`keys` has each system that must be measured, with the key of its result."""

    outputs: SystemOutputs
    keys: Mapping[str, str]
    transcript: str

    @property
    def distinct(self) -> dict[str, str]:
        """One system for each key. Systems share a key if their audio is the same."""
        return {key: system for system, key in self.keys.items()}


class Scorer:
    """Collects `scores` by system and id, and saves them in `journal`. Nobody else may write it."""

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
        if workers.device != "cpu":  # a GPU that cannot be used is an error before any work
            for metric in (each for each in metrics if each.packages()):
                self._try_loading(metric)

    @property
    def is_light(self) -> bool:
        """Whether every metric is dsense's own arithmetic, which is quick and cannot crash."""
        return all(type(each) in (Ratios, Stoi) for each in self._metrics)

    def give_up(self, id: str, systems: Iterable[str], error: Exception, title: str = "") -> None:
        """Record that a recording has no score in the metric `title`, or in any metric."""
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
        """Measure each metric for each system, unless the journal has an up-to-date value."""
        for metric in self._metrics:
            name = digest(metric.identity())
            tasks = [x for each in recordings for x in self._due(metric, name, each, systems)]
            if tasks and metric.packages():
                self._try_loading(metric)
            # Only a metric that names a package may run a network.
            with nullcontext() if metric.packages() else self._workers.on_cpu():
                self._run(metric, name, tasks, model)

    def _due(
        self, metric: Metric, name: str, outputs: SystemOutputs, systems: Sequence[str]
    ) -> list[_Task]:
        """Use the saved values, and return tasks for the rest. One task reads a reference once."""
        id, keys = outputs.id, {}
        transcript = self._transcripts.get(id, "") if metric.needs_transcript else ""
        input = outputs.has_channels_to_check and outputs.key(NOISY)
        reference = outputs.key(CLEAN) if metric.needs_clean else input
        for system in systems:
            if content := outputs.key(system):
                key = digest(content, reference, transcript)
                if known := self._journal and self._journal.find(f"{name}/{system}/{id}", key):
                    self._note(system, id, *known)
                else:
                    keys[system] = key
        if metric.needs_clean:
            return [_Task(outputs, keys, transcript)] if keys else []
        by_audio = defaultdict[str, dict[str, str]](dict)
        for system, key in keys.items():
            by_audio[key][system] = key
        return [_Task(outputs, each, transcript) for each in by_audio.values()]

    def _try_loading(self, metric: Metric) -> None:
        for _, error in self._workers.map_tasks(f"Loading {metric.title}", _load, [metric]):
            if error:
                raise DsenseError(Failure.of(metric.title, error).cause)

    def _run(self, metric: Metric, name: str, tasks: list[_Task], model: Model | None) -> None:
        unsaved, saved_at = list[Line](), time.monotonic()
        results = self._workers.map_items(
            f"Scoring {metric.title}",
            _measure,
            tasks,
            metric,
            model,
            seconds=_work,
            prepare=_prepare,
        )
        try:
            for task, result in results:
                self.worked_on.add(id := task.outputs.id)
                if isinstance(result, Exception):
                    self.give_up(id, task.keys, result, metric.title)
                    continue
                for (system, key), (values, why) in zip(task.keys.items(), result, strict=True):
                    self._note(system, id, values, why)
                    unsaved.append([f"{name}/{system}/{id}", key, values, why])
                if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    self._save(unsaved)
                    unsaved, saved_at = [], time.monotonic()
        finally:
            self._save(unsaved)

    def _save(self, entries: list[Line]) -> None:
        if self._journal and entries:
            require_held()
            self._journal.add(entries)

    def _score(self, system: str, id: str) -> Score:
        return self.scores.setdefault((system, id), Score(system, id))

    def _note(self, system: str, id: str, values: Values, missing: str) -> None:
        score = self._score(system, id)
        score.values |= values
        score.missing += [missing] if missing else []


def _work(task: _Task) -> float:
    return task.outputs.seconds * len(task.distinct)


def _load(metric: Metric) -> None:
    metric.check()
    metric.load()


def _prepare(tasks: Sequence[_Task], metric: Metric, model: Model | None) -> None:
    with suppress(Exception):  # each task is then measured alone, so only a bad one fails
        metric.prepare(_input(each, metric, model) for each in tasks)


def _input(task: _Task, metric: Metric, model: Model | None) -> MetricInput:
    outputs, systems = task.outputs, [CLEAN] * metric.needs_clean + [*task.distinct.values()]
    chunks, first = outputs.chunks(systems, model), systems[0]
    if outputs.has_channels_to_check and not metric.needs_clean:
        # An unused channel would count as muted, and a system would gain by filling it.
        used = outputs.used_channels(model)
        chunks = (each[used] if len(each) == len(used) else each for each in chunks)
    return MetricInput(chunks, outputs.rate_hz(first), task.transcript, outputs.recorded_hz(first))


def _measure(task: _Task, metric: Metric, model: Model | None) -> list[tuple[Values, str]]:
    """For each system, its values or the reason why it has none."""
    audio, distinct = _input(task, metric, model), task.distinct
    try:
        measured = metric.measure(audio)
    except UndefinedError as error:
        return [({}, f"No {metric.title}: {error}.")] * len(task.keys)
    if len(measured) != len(distinct):
        raise DsenseError(f"the metric gave {len(measured)} results for {len(distinct)} outputs.")
    optional = {key for own, x in metric.columns.items() if x.replaces for key in (own, x.replaces)}
    numbers = [
        x[key] for x in measured for key in metric.columns if key in x or key not in optional
    ]
    if not np.isfinite(numbers).all():
        raise DsenseError("the metric gave NaN or an infinite value.")
    # NumPy's own numbers cannot be saved as JSON.
    values = {
        key: {k: x.item() if isinstance(x, np.generic) else x for k, x in each.items()}
        for key, each in zip(distinct, measured, strict=True)
    }
    return [(values[key], "") for key in task.keys.values()]
