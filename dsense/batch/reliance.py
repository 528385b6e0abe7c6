"""Measuring how much a stacker relies on each member at each frequency, by leaving it out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dsense.batch.cluster import Cluster
from dsense.batch.signals import Setup, Signals
from dsense.batch.tasks import batched
from dsense.report.charts import Reliance
from dsense.stft import power
from dsense.storage import digest
from dsense.store.cells import StoredRow

_MOST_SECONDS = 120


def measure_reliance(cluster: Cluster, setup: Setup, rows: Sequence[StoredRow]) -> Reliance | None:
    """On a sample of paired `rows`. None where there is no choice of members."""
    pipeline, stft = setup.pipeline, setup.pipeline.stft
    if len(pipeline.enhancers) < 2 or not pipeline.stacker.needs_members or not rows:
        return None
    shuffled = sorted(rows, key=lambda each: digest(each.row.label))
    sample = batched(shuffled, lambda x: x.row.n_samples, _MOST_SECONDS * stft.sample_rate_hz)[0]
    errors = {}
    for row, result in cluster.map_items("Leaving members out", _errors, sample, setup):
        if isinstance(result, Exception):
            return None  # one plot is no reason to lose a run's scores
        errors[row.index] = result
    whole, *without = np.sum([errors[index] for index in sorted(errors)], axis=0)
    return Reliance(stft.frequencies_hz, whole, dict(zip(pipeline.enhancers, without, strict=True)))


def _errors(row: StoredRow, setup: Setup) -> NDArray:
    """(1 + member, frequency) error power with all the members, then without each. It is relative
    to the row's own total, so that easy and hard rows count alike."""
    assert setup.model
    signals = Signals(setup, None, row)
    cases = [signals, *map(signals.without, setup.pipeline.enhancers)]
    errors = (each.stacked(setup.model.arrays) - signals.clean_waveform for each in cases)
    powers = np.array([power(signals.stft.analyse(x)).sum(axis=0, dtype=float) for x in errors])
    return powers / (powers[0].sum() or 1)
