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


# Outputs are dropped: the methods differ, and a growing heap would cost page faults.
def enhance(enhancer: Enhancer, noisy: NDArray) -> None:
    enhancer.enhance(Segment(noisy))


def peer_enhance(noisy: NDArray) -> None:
    pypi_logmmse.enhance(noisy, RATE_HZ)


def races(folder: Path) -> Iterator[Result]:
    inputs = [noisy for noisy, _ in read_pairs(folder, UTTERANCES)]
    audio_seconds = sum(map(len, inputs)) / RATE_HZ
    for name, target in TARGETS.items():
        ours, peer = in_turns(partial(enhance, ENHANCERS[name]()), peer_enhance, inputs)
        remark = f"{audio_seconds / ours.seconds:,.0f}x real time"
        yield compared(name, "PyPI logmmse", ours, peer, target, remark)
