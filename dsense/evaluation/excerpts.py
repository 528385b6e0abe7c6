"""Choosing the recordings that a report plays, and cutting an excerpt of each on the workers."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import BLOCK_SECONDS
from dsense.evaluation.findings import Findings
from dsense.evaluation.system_outputs import SystemOutputs
from dsense.model import Model
from dsense.outcome import CLEAN, NOISY
from dsense.tasks.workers import Workers

_SECONDS = 10


class Sound(NamedTuple):
    system: str
    samples: NDArray
    rate_hz: int


class Excerpt(NamedTuple):
    """Each system's (sample,), from `start_seconds` into a recording of `whole_seconds`."""

    id: str
    is_worst: bool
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
    """Cut up to `count` excerpts, alternating between the worst recordings and typical ones."""
    by_id, chosen = {each.id: each for each in recordings}, _chosen(findings, count)
    tasks = [(by_id[id], is_worst) for id, is_worst in chosen.items()]
    results = workers.map_tasks("Cutting clips", _cut, tasks, findings.judged, model)
    # A file that has changed since it was scored is no reason to lose the scores.
    found = {each.id: each for _, each in results if isinstance(each, Excerpt)}
    return [found[id] for id in chosen if id in found]


def _chosen(findings: Findings, count: int) -> Mapping[str, bool]:
    """The chosen ids, each with whether it is among the worst."""
    gains = findings.gains_by_recording()
    ranked = sorted(gains, key=gains.__getitem__)
    worst = ranked[: -(-min(count, len(ranked)) // 2)]
    middle = sorted(range(len(worst), len(ranked)), key=lambda at: abs(at - len(ranked) // 2))
    typical = [ranked[at] for at in middle[: count - len(worst)]]
    turns = itertools.chain(*itertools.zip_longest(worst, typical))
    return {id: id in worst for id in turns if id is not None}


def _cut(task: tuple[SystemOutputs, bool], judged: str, model: Model | None) -> Excerpt:
    outputs, is_worst = task
    systems = [each for each in dict.fromkeys((NOISY, judged, CLEAN)) if outputs.key(each)]
    compared = [CLEAN, judged] if is_worst and CLEAN in systems else systems[:1]
    channel, start = _best_start(outputs, compared, model)
    index, offset, sounds = *divmod(start, BLOCK_SECONDS), []
    for system in systems:
        block, rate_hz = outputs.block([system], index, model), outputs.rate_hz(system)
        samples = block[offset * rate_hz :][: _SECONDS * rate_hz, 0, channel % block.shape[2]]
        sounds.append(Sound(system, samples.copy(), rate_hz))
    return Excerpt(outputs.id, is_worst, start, outputs.seconds, sounds)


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
