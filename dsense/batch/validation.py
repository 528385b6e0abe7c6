"""Scoring a stacker on the held-out rows, alone or against its members."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dsense.batch.cluster import Cluster
from dsense.batch.partitions import Partitions
from dsense.batch.signals import Setup, Signals
from dsense.batch.tasks import batched
from dsense.scores.distortion import SilentReferenceError, sdr
from dsense.stackers.base import Arrays
from dsense.store.cells import StoredRow
from dsense.systems import AVERAGE, NOISY, STACKER

_MOST_SECONDS, _SECONDS_PER_TASK = 900, 75
_CEILING_DB = 40.0  # or rows with no noise, which score up to 100, would decide every mean


class Validation:
    """Takes the first `rows`, which are in random order, up to 15 minutes of them."""

    def __init__(self, cluster: Cluster, setup: Setup, rows: Sequence[StoredRow]) -> None:
        def seconds(each: StoredRow) -> float:
            return each.row.n_samples / setup.pipeline.stft.sample_rate_hz

        self._cluster, self._setup = cluster, setup
        used = [each for batch in batched(rows, seconds, _MOST_SECONDS)[:1] for each in batch]
        self._batches = batched(used, seconds, _SECONDS_PER_TASK)

    def mean_sdr(self, candidate: Arrays) -> float:
        total, count = self._parts.sum(_total_sdrs, self._setup, candidate, False)
        return float(total[0] / count) if count else -math.inf

    def compare(self, candidate: Arrays) -> dict[str, dict[str, float]]:
        """By system: its mean "sdr", its "sdr_gain" over the input, and for each member the SDR
        that it "adds", which is what the stacker loses when told that the member failed."""
        total, count = self._parts.sum(_total_sdrs, self._setup, candidate, True)
        if not count:
            return {}
        members = list(self._setup.pipeline.enhancers)
        stacked, noisy, *others = (total / count).tolist()
        alone = dict(zip([*members, AVERAGE], others, strict=False))
        sdrs = {NOISY: noisy, **alone, STACKER: stacked}
        systems = {name: {"sdr": value, "sdr_gain": value - noisy} for name, value in sdrs.items()}
        for name, without in zip(members, others[len(members) + 1 :], strict=False):
            systems[name]["adds"] = stacked - without
        return {name: {k: round(v, 3) for k, v in line.items()} for name, line in systems.items()}

    @cached_property
    def _parts(self) -> Partitions:
        return Partitions(self._cluster, [self._cluster.share(batch) for batch in self._batches])


def _total_sdrs(
    rows: list[StoredRow], setup: Setup, candidate: Arrays, in_full: bool
) -> tuple[NDArray, int]:
    """The stacker's. `in_full`, also the input's, each member's, their average's, and the stacker's
    without each."""
    names, total, count = list(setup.pipeline.enhancers), np.zeros(1), 0
    for each in rows:
        signals = Signals(setup, None, each)
        outputs = [signals.stacked(candidate)]
        if in_full:
            outputs.append(signals.noisy_waveform)
            if names:
                outputs += [*(members := signals.waveforms), members.mean(axis=0)]
            if len(names) > 1 and setup.pipeline.stacker.needs_members:
                outputs += [signals.without(name).stacked(candidate) for name in names]
        with suppress(SilentReferenceError):
            total = total + np.minimum(sdr(signals.clean_waveform, np.array(outputs)), _CEILING_DB)
            count += 1
    return total, count
