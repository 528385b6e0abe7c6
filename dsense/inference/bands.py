"""Giving each member a say in the band that its sample rate covers, and in no other."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.masks import PowerRatio, rounded
from dsense.dsp.resampling import intact_band
from dsense.dsp.stft import Stft
from dsense.inference.channels import linked

WideOutputs = Mapping[str, tuple[NDArray, int]]
"""By member, its (sample,) output at the recording's rate, and the rate that it worked at."""


def within_own_bands(
    masks: NDArray, present: NDArray, rates_hz: Sequence[int], pipeline_hz: int
) -> PowerRatio:
    """Give a member, above its own band, the mean mask of the members that cover that frequency.

    `masks` is (algorithm, frame, frequency), and is changed. `present` and `rates_hz` are by
    algorithm. A frequency that no member covers stays as it is.
    """
    covers = np.array([intact_band(masks.shape[2], pipeline_hz, each) for each in rates_hz])
    covers &= present[:, None]
    for member in np.flatnonzero(present):
        if (bins := covers.any(axis=0) & ~covers[member]).any():
            others = masks[:, :, bins].mean(axis=0, where=covers[:, None, bins])
            masks[member][:, bins] = rounded(others)
    return PowerRatio(masks)


def with_wide_members(
    output: Iterable[NDArray],
    wide: Sequence[WideOutputs],
    originals: Sequence[NDArray],
    pipeline_hz: int,
    original_hz: int,
) -> Iterator[NDArray]:
    """Replace each frequency above the pipeline's band with the mean of the members that cover it.

    `output` and `originals` are (channel, sample) at `original_hz`, and `wide` is by channel.
    The channels share their gains. A frequency that no member covers stays as it is.
    """
    names = [name for name in wide[0] if all(name in each for each in wide)]
    if not names:
        yield from output
        return
    stft = Stft.speech_frames(original_hz)
    intact = functools.partial(intact_band, len(stft.frequencies_hz), original_hz)
    covers = np.array([intact(wide[0][name][1]) & ~intact(pipeline_hz) for name in names])
    shares = (covers / np.maximum(covers.sum(axis=0), 1)).astype(np.float32)
    members = [linked([each[name][0] for each in wide], originals, stft) for name in names]
    for channel, samples in enumerate(output):
        changes = (
            share * stft.analyse(member[channel] - samples)
            for share, member in zip(shares, members, strict=True)
        )
        yield samples + stft.synthesise(sum(changes, next(changes)), len(samples))
