"""Choosing the recordings that a report plays, and cutting an excerpt of each on the workers."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import BLOCK_SECONDS
from dsense.evaluation.findings import Findings
from dsense.evaluation.system_outputs import SystemOutputs
from dsense.model import Model
from dsense.outcome import CLEAN, NOISY
from dsense.tasks.workers import Workers

_SECONDS = 10
T = TypeVar("T")

Reason = Literal["worse", "worst", "typical"]
"""Why a recording is played: it got worse, or its output has a poor score, or a middling one."""


class Sound(NamedTuple):
    system: str
    samples: NDArray
    rate_hz: int


class Excerpt(NamedTuple):
    """Each system's (sample,), from `start_seconds` into a recording of `whole_seconds`."""

    id: str
    reason: Reason
    start_seconds: int
    whole_seconds: float
    sounds: Sequence[Sound]


def excerpts(
    workers: Workers,
    findings: Findings,
    recordings: Sequence[SystemOutputs],
    count: int,
    model: Model | None,
) -> list[Excerpt]:
    """Cut up to `count` excerpts, taking one for each `Reason` in turn."""
    by_id, chosen = {each.id: each for each in recordings}, choose_recordings(findings, count)
    tasks = [(by_id[id], reason) for id, reason in chosen.items()]
    results = workers.map_tasks("Cutting clips", _cut, tasks, findings.judged, model)
    # A file that has changed since it was scored is no reason to lose the scores.
    found = {each.id: each for _, each in results if isinstance(each, Excerpt)}
    return [found[id] for id in chosen if id in found]


def choose_recordings(findings: Findings, count: int) -> Mapping[str, Reason]:
    """The ids to play. "Worst" and "typical" go by the output's score, and not by its gain, since
    a clean input has nothing to gain and a hopeless one may gain much."""
    if not findings.judged:
        return {}
    scores = findings.board.by_recording(findings.main_column, findings.judged)
    sign = findings.board.columns[findings.main_column].sign
    lists = (findings.worse.get(key, []) for key in findings.key_columns)
    worse = dict.fromkeys(each.id for each in _in_turns(lists))
    ranked = sorted(scores, key=lambda id: sign * scores[id])
    middle = len(ranked) // 2
    by_distance = sorted(range(len(ranked)), key=lambda at: abs(at - middle))
    queues: dict[Reason, Iterable[str]] = {
        "worse": worse,
        "worst": ranked[:middle],
        "typical": (ranked[at] for at in by_distance),
    }
    chosen: dict[str, Reason] = {}

    def unused(reason: Reason) -> Iterator[tuple[str, Reason]]:
        return ((id, reason) for id in queues[reason] if id not in chosen)

    for id, reason in itertools.islice(_in_turns(map(unused, queues)), count):
        chosen[id] = reason
    return chosen


def _in_turns(queues: Iterable[Iterable[T]]) -> Iterator[T]:
    """One item from each queue in turn. An item is drawn only when it is needed."""
    waiting = deque(map(iter, queues))
    while waiting:
        for item in itertools.islice(queue := waiting.popleft(), 1):
            waiting.append(queue)
            yield item


def _cut(task: tuple[SystemOutputs, Reason], judged: str, model: Model | None) -> Excerpt:
    outputs, reason = task
    systems = [each for each in dict.fromkeys((NOISY, judged, CLEAN)) if outputs.key(each)]
    compared = [CLEAN, judged] if reason != "typical" and CLEAN in systems else systems[:1]
    channel, start = _best_start(outputs, compared, model)
    index, offset, sounds = *divmod(start, BLOCK_SECONDS), []
    for system in systems:
        block, rate_hz = outputs.block([system], index, model), outputs.rate_hz(system)
        samples = block[offset * rate_hz :][: _SECONDS * rate_hz, 0, channel % block.shape[2]]
        sounds.append(Sound(system, samples.copy(), rate_hz))
    return Excerpt(outputs.id, reason, start, outputs.seconds, sounds)


def _best_start(
    outputs: SystemOutputs, compared: Sequence[str], model: Model | None
) -> tuple[int, int]:
    """The channel and second where one system is loudest, or where two systems differ most.

    An excerpt that starts there lies within one block.
    """
    rate_hz, energies = outputs.rate_hz(compared[0]), []
    for chunk in outputs.chunks(compared, model):
        signal = chunk[:, 0] - chunk[:, 1:].sum(axis=1)
        energies.append(np.add.reduceat(signal**2, np.arange(0, signal.shape[1], rate_hz), axis=1))
    totals = np.pad(np.hstack(energies), ((0, 0), (1, 0))).cumsum(axis=1, dtype=float)
    length = min(_SECONDS, totals.shape[1] - 1)
    windows = totals[:, length:] - totals[:, :-length]
    windows[:, np.arange(windows.shape[1]) % BLOCK_SECONDS > BLOCK_SECONDS - _SECONDS] = -1
    return divmod(int(windows.argmax()), windows.shape[1])
