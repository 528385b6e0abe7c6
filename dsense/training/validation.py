"""Scoring a stacker on the held-out blocks, alone or against its members and its starting model."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dsense.inference.cache import StoredBlock
from dsense.inference.signals import Signals
from dsense.metrics.base import UndefinedError
from dsense.metrics.distortion import sdr
from dsense.model import Model
from dsense.outcome import AVERAGE, NOISY, STACKER, counted
from dsense.stackers.base import Arrays
from dsense.stats.intervals import half_widths
from dsense.tasks.workers import Partitions, Workers, batched

START = "starting model"

_MOST_SECONDS, _SECONDS_PER_TASK = 900, 75
_CEILING_DB = 40.0  # blocks with no noise score up to 100 dB, and would dominate the mean


@dataclass(frozen=True)
class Comparison:
    """The (block,) SDRs in dB of each system, and of the stacker `without` each member.

    `recordings` names each block's clean recording. Intervals resample those.
    """

    sdrs: Mapping[str, NDArray]
    without: Mapping[str, NDArray]
    recordings: Sequence[str]

    def systems(self) -> dict[str, dict[str, float]]:
        """Each system's mean "sdr" and its "sdr_gain" over the input, in dB.

        A member also has "adds", which is the SDR that the stacker loses without that member.
        """
        sdrs = self.sdrs
        systems = {name: {"sdr": x, "sdr_gain": x - sdrs[NOISY]} for name, x in sdrs.items()}
        for name, without in self.without.items():
            systems[name]["adds"] = sdrs[STACKER] - without
        return {
            name: {key: round(float(values.mean()), 3) for key, values in line.items()}
            for name, line in systems.items()
        }

    def gain(self) -> dict[str, Any]:
        """The stacker's lead "over" the best that the user had: the input, a member or the
        starting model. "sdr_ci" is half of its 95% interval, or None for a single recording."""
        rivals = (name for name in self.sdrs if name not in (STACKER, AVERAGE))
        over = max(rivals, key=lambda name: self.sdrs[name].mean())
        leads = self.sdrs[STACKER] - self.sdrs[over]
        widths = half_widths(leads[None], np.ones(len(leads)), np.array(self.recordings))
        return {
            "over": over,
            "sdr": round(float(leads.mean()), 3),
            "sdr_ci": None if widths is None else round(float(widths[0]), 3),
            "recordings": len(set(self.recordings)),
        }


def is_sure(gain: Mapping[str, Any]) -> bool:
    """Whether all of a `Comparison.gain`'s interval is above 0."""
    return gain["sdr_ci"] is not None and gain["sdr"] > gain["sdr_ci"]


def finding(facts: Mapping[str, Any]) -> str:
    """What was gained, how surely, and what each member adds, from a model's training facts."""
    if not (gain := facts.get("gain")):
        return ""
    names = {START: f"the {START}", NOISY: "the input"}
    rival = names.get(gain["over"], f"the best member, {gain['over']}")
    interval = "" if gain["sdr_ci"] is None else f" ± {gain['sdr_ci']:.2f}"
    lead = f"{gain['sdr']:+.2f}{interval} dB SDR against {rival}"
    tested = f"on {counted(gain['recordings'], 'held-out recording')}"
    if kept := facts.get("kept"):
        result = f"Nothing was gained, so {kept} is kept. Training gave {lead}, {tested}."
    elif gain["sdr"] <= 0:
        result = f"Nothing was gained. Training gave {lead}, {tested}."
    else:
        doubt = "" if is_sure(gain) else " That may be chance."
        result = f"Gained {lead.removeprefix('+')}, {tested}.{doubt}"
    lines = facts["systems"].items()
    adds = ", ".join(f"{name} adds {line['adds']:.2f} dB" for name, line in lines if "adds" in line)
    return f"{result} Of the members, {adds}." if adds else result


class Validation:
    """Scores a model on the partitions of blocks that `load` gives at first use."""

    def __init__(self, model: Model, load: Callable[[], Partitions]) -> None:
        self._model, self._load = model, load

    @classmethod
    def of_stored(cls, workers: Workers, model: Model, blocks: Sequence[StoredBlock]) -> Self:
        """On the first 15 minutes of `blocks`, which are in random order."""

        def seconds(each: StoredBlock) -> float:
            return each.info.n_samples / model.pipeline.stft.sample_rate_hz

        used = [each for batch in batched(blocks, seconds, _MOST_SECONDS)[:1] for each in batch]
        parts = [(batch,) for batch in batched(used, seconds, _SECONDS_PER_TASK)]
        return cls(model, lambda: workers.load("", list, parts))

    def mean_sdr(self, candidate: Arrays) -> float:
        """The stacker's mean SDR in dB, with the `candidate` arrays."""
        rows, _ = self._parts.sum(_sdrs, replace(self._model, arrays=candidate), False)
        return float(np.mean(rows)) if rows else -math.inf

    def compare(self, candidate: Arrays, start: Arrays | None) -> Comparison | None:
        """`start` are the starting model's arrays, if any. None if no block can be scored."""
        rows, recordings = self._parts.sum(_sdrs, replace(self._model, arrays=candidate), True)
        if not rows:
            return None
        members = list(self._model.pipeline.enhancers)
        stacked, noisy, *others = np.array(rows).T
        sdrs = {NOISY: noisy, **dict(zip([*members, AVERAGE], others, strict=False))}
        if start is not None:
            rows, _ = self._parts.sum(_sdrs, replace(self._model, arrays=start), False)
            sdrs[START] = np.ravel(rows)
        without = dict(zip(members, others[len(members) + 1 :], strict=False))
        return Comparison(sdrs | {STACKER: stacked}, without, recordings)

    @cached_property
    def _parts(self) -> Partitions:
        return self._load()


def _sdrs(blocks: Iterable[StoredBlock], model: Model, in_full: bool) -> tuple[list, list[str]]:
    """Return the (system,) SDRs in dB of each block, and its clean recording. The stacker is first.

    `in_full` adds the input, each member, their average, and the stacker without each member.
    """
    rows, recordings = [], []
    for block in blocks:
        signals = Signals(model, stored=block)
        outputs = [signals.output()]
        if in_full:
            outputs.append(signals.noisy_waveform)
            if model.pipeline.enhancers:
                outputs += [*(members := signals.waveforms), members.mean(axis=0)]
            outputs += signals.outputs_without_each_member()
        with suppress(UndefinedError):
            rows.append(np.minimum(sdr(signals.clean_waveform, np.array(outputs)), _CEILING_DB))
            recordings.append(block.info.clean_recording)
    return rows, recordings
