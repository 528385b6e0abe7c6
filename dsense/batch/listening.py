"""Choosing the recordings that a report plays, and cutting an excerpt of each on the workers."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from dsense.audio.blocks import BLOCK_SECONDS
from dsense.batch.cluster import Cluster
from dsense.batch.signals import Setup
from dsense.batch.versions import Versions
from dsense.report.clips import Excerpt, Sound
from dsense.scores.findings import Findings
from dsense.systems import CLEAN, NOISY

_SECONDS = 10


def excerpts(
    cluster: Cluster,
    findings: Findings,
    recordings: Sequence[Versions],
    count: int,
    setup: Setup | None,
) -> list[Excerpt]:
    """Of the worst and of typical ones by turns, the most telling first."""
    by_id, chosen = {each.id: each for each in recordings}, _chosen(findings, count)
    tasks = [(by_id[id], is_worst) for id, is_worst in chosen.items()]
    results = cluster.map_tasks("Cutting clips", _cut, tasks, findings.subject, setup)
    # A file that has changed since it was scored is no reason to lose the scores.
    found = {each.id: each for _, each in results if isinstance(each, Excerpt)}
    return [found[id] for id in chosen if id in found]


def _chosen(findings: Findings, count: int) -> Mapping[str, bool]:
    """By id, whether it is among the worst."""
    gains = findings.gains_by_recording()
    ranked = sorted(gains, key=gains.__getitem__)
    worst = ranked[: -(-min(count, len(ranked)) // 2)]
    places = sorted(range(len(worst), len(ranked)), key=lambda at: abs(at - len(ranked) // 2))
    typical = [ranked[at] for at in places[: count - len(worst)]]
    turns = itertools.chain(*itertools.zip_longest(worst, typical))
    return {id: id in worst for id in turns if id is not None}


def _cut(task: tuple[Versions, bool], subject: str, setup: Setup | None) -> Excerpt:
    versions, is_worst = task
    systems = [each for each in dict.fromkeys((NOISY, subject, CLEAN)) if versions.key(each)]
    guides = [CLEAN, subject] if is_worst and CLEAN in systems else systems[:1]
    channel, start = _telling_place(versions, guides, setup)
    index, offset, sounds = *divmod(start, BLOCK_SECONDS), []
    for system in systems:
        block, rate_hz = versions.block([system], index, setup), versions.rate_hz(system)
        samples = block[offset * rate_hz :][: _SECONDS * rate_hz, 0, channel % block.shape[2]]
        sounds.append(Sound(system, samples.copy(), rate_hz))
    return Excerpt(versions.id, is_worst, start, versions.seconds, sounds)


def _telling_place(
    versions: Versions, guides: Sequence[str], setup: Setup | None
) -> tuple[int, int]:
    """The channel and second from which one guide is loudest, or two differ most. An excerpt from
    there lies within a block."""
    rate_hz, energies = versions.rate_hz(guides[0]), []
    for piece in versions.pieces(guides, setup):
        signal = piece[:, 0] - piece[:, 1:].sum(axis=1)
        energies.append(np.add.reduceat(signal**2, np.arange(0, signal.shape[1], rate_hz), axis=1))
    totals = np.pad(np.hstack(energies), ((0, 0), (1, 0))).cumsum(axis=1, dtype=float)
    length = min(_SECONDS, totals.shape[1] - 1)
    windows = totals[:, length:] - totals[:, :-length]
    windows[:, np.arange(windows.shape[1]) % BLOCK_SECONDS > BLOCK_SECONDS - _SECONDS] = -1
    return divmod(int(windows.argmax()), windows.shape[1])
