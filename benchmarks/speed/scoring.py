"""BSS-Eval SDR against mir_eval's, for one estimate of one reference."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from mir_eval.separation import bss_eval_sources
from numpy.typing import NDArray
from race import Result, compared, in_turns, read_pairs

from dsense.metrics.distortion import sdr

UTTERANCES = 100
TOLERANCE_DB = 1e-3


def our_sdr(pair: NDArray) -> float:
    return sdr(pair[1], pair[:1])[0]


def peer_sdr(pair: NDArray) -> float:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return bss_eval_sources(pair[1:], pair[:1], compute_permutation=False)[0][0]


def races(folder: Path) -> Iterator[Result]:
    pairs = [np.array(pair, float) for pair in read_pairs(folder, UTTERANCES)]
    ours, peer = in_turns(our_sdr, peer_sdr, pairs)
    worst = np.abs(np.subtract(ours.outputs, peer.outputs)).max()
    yield compared(
        "SDR", "mir_eval", ours, peer, 10, f"within {worst:.0e} dB", worst <= TOLERANCE_DB
    )
