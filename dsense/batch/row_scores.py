"""Scoring whole recordings by what can be made of their rows in a store."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import join
from dsense.batch.cluster import Cluster
from dsense.batch.score import measure, unscored
from dsense.batch.signals import Setup, Signals
from dsense.enhancers.runner import Source
from dsense.scores.summary import Score
from dsense.store.cells import StoredRow

Rows = list[tuple[Source, StoredRow]]
Outputs = Callable[[Signals, Source], list[NDArray]]
"""Each system's (sample,) for a row, at the pipeline's rate."""


def score_recordings(
    cluster: Cluster,
    recordings: Mapping[str, Rows],
    setup: Setup,
    systems: Sequence[str],
    outputs: Outputs,
) -> list[Score]:
    scores: list[Score] = []
    tasks = list(recordings.items())
    for (id, _), result in cluster.map_items("Scoring", _score, tasks, setup, systems, outputs):
        scores += unscored(id, systems, result) if isinstance(result, Exception) else result
    return scores


def _score(
    task: tuple[str, Rows], setup: Setup, systems: Sequence[str], outputs: Outputs
) -> list[Score]:
    id, rows = task

    def blocks() -> Iterator[NDArray]:
        """(sample, channel, 1 + system), the clean speech first."""
        for _, block in itertools.groupby(rows, lambda row: row[0].noisy.index):
            channels = []
            for source, stored in block:
                signals = Signals(setup, source, stored)
                channels.append(np.stack([signals.clean_waveform, *outputs(signals, source)], 1))
            yield np.stack(channels, axis=1)

    reference = rows[0][0].clean
    assert reference
    rate_hz = setup.pipeline.stft.sample_rate_hz
    return measure(id, systems, reference.audio, join(blocks(), rate_hz), rate_hz)
