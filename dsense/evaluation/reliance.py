"""Measuring how much a stacker relies on each member at each frequency, by leaving it out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import power
from dsense.fs.content import digest
from dsense.inference.cache import StoredBlock
from dsense.inference.signals import Signals
from dsense.model import Model
from dsense.tasks.workers import Workers, batched

_MOST_SECONDS = 120


class Reliance(NamedTuple):
    """(frequency,) error power, with the `whole` ensemble and `without` each member."""

    frequencies_hz: NDArray
    whole: NDArray
    without: Mapping[str, NDArray]


def measure_reliance(
    workers: Workers, model: Model, blocks: Sequence[StoredBlock]
) -> Reliance | None:
    """Measure on up to two minutes of paired `blocks`. None if no member can be left out."""
    pipeline, stft = model.pipeline, model.pipeline.stft
    if not (pipeline.can_spare_a_member and blocks):
        return None
    shuffled = sorted(blocks, key=lambda each: digest(each.info.label))
    sample = batched(shuffled, lambda x: x.info.n_samples, _MOST_SECONDS * stft.sample_rate_hz)[0]
    errors = {}
    for block, result in workers.map_items("Leaving members out", _errors, sample, model):
        if isinstance(result, Exception):
            return None  # one plot is no reason to lose a run's scores
        errors[block.index] = result
    whole, *without = np.sum([errors[index] for index in sorted(errors)], axis=0)
    return Reliance(stft.frequencies_hz, whole, dict(zip(pipeline.enhancers, without, strict=True)))


def _errors(block: StoredBlock, model: Model) -> NDArray:
    """(1 + member, frequency) error power with all the members, then without each. It is relative
    to the block's own total, so that easy and hard blocks count alike."""
    signals = Signals(model, stored=block)
    outputs = [signals.output(), *signals.outputs_without_each_member()]
    errors = (signals.stft.analyse(each - signals.clean_waveform) for each in outputs)
    powers = np.array([power(each).sum(axis=0, dtype=float) for each in errors])
    return powers / (powers[0].sum() or 1)
