"""MMSE, logMMSE and OM-LSA against PyPI's logmmse, from samples to samples."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pypi_logmmse
from numpy.typing import NDArray
from race import RATE_HZ, Result, compared, in_turns, read_pairs

from dsense.enhancers import ENHANCERS, Enhancer, Segment

UTTERANCES = 100
TARGETS = {"mmse": 20, "logmmse": 20, "omlsa": 8}


def enhance(enhancer: Enhancer, noisy: NDArray) -> NDArray:
    """A segment of its own, so that no enhancer finds another's work done."""
    return enhancer.enhance([Segment("", 0, 0, noisy)])[0]


def races(folder: Path) -> Iterator[Result]:
    inputs = [noisy for noisy, _ in read_pairs(folder, UTTERANCES)]
    audio_seconds = sum(map(len, inputs)) / RATE_HZ
    for name, target in TARGETS.items():
        ours, peer = in_turns(
            partial(enhance, ENHANCERS[name]()),
            partial(pypi_logmmse.enhance, rate_hz=RATE_HZ),
            inputs,
        )
        remark = f"{audio_seconds / ours.seconds:,.0f}x real time"
        yield compared(name, "PyPI logmmse", ours, peer, target, remark)
