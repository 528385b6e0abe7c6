"""Scoring a stacker on the held-out blocks, alone or against its members."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dsense.inference.cache import StoredBlock
from dsense.inference.signals import Signals
from dsense.metrics.base import UndefinedError
from dsense.metrics.distortion import sdr
from dsense.model import Model
from dsense.outcome import AVERAGE, NOISY, STACKER
from dsense.stackers.base import Arrays
from dsense.tasks.workers import Partitions, Workers, batched

_MOST_SECONDS, _SECONDS_PER_TASK = 900, 75
_CEILING_DB = 40.0  # blocks with no noise score up to 100 dB, and would dominate the mean


class Validation:
    """Scores a model on the first 15 minutes of `blocks`, which are in random order."""

    def __init__(self, workers: Workers, model: Model, blocks: Sequence[StoredBlock]) -> None:
        def seconds(each: StoredBlock) -> float:
            return each.info.n_samples / model.pipeline.stft.sample_rate_hz

        self._workers, self._model = workers, model
        used = [each for batch in batched(blocks, seconds, _MOST_SECONDS)[:1] for each in batch]
        self._batches = batched(used, seconds, _SECONDS_PER_TASK)

    def mean_sdr(self, candidate: Arrays) -> float:
        """The stacker's mean SDR in dB, with the `candidate` arrays."""
        total, count = self._parts.sum(_total_sdrs, replace(self._model, arrays=candidate), False)
        return float(total[0] / count) if count else -math.inf

    def compare(self, candidate: Arrays) -> dict[str, dict[str, float]]:
        """Return each system's mean "sdr" and its "sdr_gain" over the input, in dB.

        A member also has "adds", which is the SDR that the stacker loses without that member.
        """
        total, count = self._parts.sum(_total_sdrs, replace(self._model, arrays=candidate), True)
        if not count:
            return {}
        members = list(self._model.pipeline.enhancers)
        stacked, noisy, *others = (total / count).tolist()
        alone = dict(zip([*members, AVERAGE], others, strict=False))
        sdrs = {NOISY: noisy, **alone, STACKER: stacked}
        systems = {name: {"sdr": value, "sdr_gain": value - noisy} for name, value in sdrs.items()}
        for name, without in zip(members, others[len(members) + 1 :], strict=False):
            systems[name]["adds"] = stacked - without
        return {name: {k: round(v, 3) for k, v in line.items()} for name, line in systems.items()}

    @cached_property
    def _parts(self) -> Partitions:
        return self._workers.load("", list, [(batch,) for batch in self._batches])


def _total_sdrs(blocks: list[StoredBlock], model: Model, in_full: bool) -> tuple[NDArray, int]:
    """Return the (system,) sums of SDRs in dB, and the number of blocks. The stacker is first.

    `in_full` adds the input, each member, their average, and the stacker without each member.
    """
    total, count = np.zeros(1), 0
    for signals in (Signals(model, stored=each) for each in blocks):
        outputs = [signals.output()]
        if in_full:
            outputs.append(signals.noisy_waveform)
            if model.pipeline.enhancers:
                outputs += [*(members := signals.waveforms), members.mean(axis=0)]
            outputs += signals.outputs_without_each_member()
        with suppress(UndefinedError):
            total = total + np.minimum(sdr(signals.clean_waveform, np.array(outputs)), _CEILING_DB)
            count += 1
    return total, count
