"""The fusion network's size, and its weights before training. `network.py` shows their use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsense.stackers.base import Arrays
from dsense.stackers.fusion.features import (
    N_SHARED_FEATURES,
    N_SHARED_OUTPUTS,
    n_features,
)

CELLS_PER_BAND = 16
PATCH_FRAMES = 3
PATCH_MARGIN_CELLS = 4
PATCH_CELLS = CELLS_PER_BAND + 2 * PATCH_MARGIN_CELLS

_CELL_WIDTH, _SUMMARY_WIDTH, _FRAME_WIDTH = 16, 16, 128


@dataclass(frozen=True)
class Size:
    """`width` numbers stand for each band in each frame; an LSTM has `memory` each way."""

    n_members: int
    n_bands: int
    width: int
    memory: int
    n_blocks: int


def initial_weights(size: Size, trust: NDArray, seed: int) -> dict[str, NDArray]:
    """Random, but giving nearly the members' average by (algorithm,) `trust`."""
    rng, width, features = np.random.default_rng(seed), size.width, n_features(size.n_members)
    weights = {"bands": 0.1 * rng.standard_normal((size.n_bands, width))}

    def dense(name: str, n_in: int, n_out: int) -> None:
        weights[f"{name}.weight"] = rng.uniform(-1, 1, (n_out, n_in)) / np.sqrt(n_in)
        weights[f"{name}.bias"] = np.zeros(n_out)

    def norm(name: str) -> None:
        weights[f"{name}.scale"], weights[f"{name}.shift"] = np.ones(width), np.zeros(width)

    dense("patch", features * PATCH_FRAMES * PATCH_CELLS, width)
    for block in range(size.n_blocks):
        norm(f"across{block}")
        dense(f"across{block}.summary", width, _SUMMARY_WIDTH)
        dense(f"across{block}.gather", _SUMMARY_WIDTH * size.n_bands, _FRAME_WIDTH)
        dense(f"across{block}.spread", _FRAME_WIDTH, _SUMMARY_WIDTH * size.n_bands)
        dense(f"across{block}.widen", width + _SUMMARY_WIDTH, 2 * width)
        dense(f"across{block}.narrow", 2 * width, width)
        norm(f"along{block}")
        for direction in ("forward", "backward"):
            dense(f"along{block}.{direction}.input", width, 4 * size.memory)
            dense(f"along{block}.{direction}.state", size.memory, 4 * size.memory)
        dense(f"along{block}.narrow", 2 * size.memory, width)
    norm("last")
    dense("cells", width, CELLS_PER_BAND * _CELL_WIDTH)
    dense("skip", features, _CELL_WIDTH)
    dense("output", _CELL_WIDTH, N_SHARED_OUTPUTS + size.n_members)
    weights["output.weight"] *= 0.1
    weights["output.bias"][2:] = np.log([0.1, 0.1, *trust])
    return {name: array.astype(np.float32) for name, array in weights.items()}


def inherit(
    older: Arrays, older_members: Sequence[str], members: Sequence[str], trust: NDArray
) -> dict[str, NDArray]:
    """`older`'s weights, fitted to other members with (algorithm,) `trust`.

    Those that both have, or else all, stand in for any that are gone. A new member gets a say where
    `older` was torn between the mixture and silence.
    """
    weights = {name: array for name, array in older.items() if name != "trust"}
    is_known = np.isin(members, older_members)
    stand_ins = trust * is_known if is_known.any() else trust
    # (member, older member): how much of each older member's input weights each takes over.
    takes = np.equal.outer(members, older_members).astype(np.float32)
    takes[:, ~takes.any(axis=0)] = (stand_ins / stand_ins.sum())[:, None]
    for name in ("patch.weight", "skip.weight"):
        n_out = len(older[name])
        by_feature = older[name].reshape(n_out, n_features(len(older_members)), -1)
        shared, own = np.split(by_feature, [N_SHARED_FEATURES], axis=1)
        own = takes @ own.reshape(n_out, len(older_members), -1)
        weights[name] = np.hstack([shared.reshape(n_out, -1), own.reshape(n_out, -1)])
    for name in ("output.weight", "output.bias"):
        shared, own = np.split(older[name], [N_SHARED_OUTPUTS])
        known, torn = dict(zip(older_members, own, strict=True)), shared[-2:].mean(axis=0)
        weights[name] = np.stack([*shared, *(known.get(each, torn) for each in members)])
    weights["output.bias"][N_SHARED_OUTPUTS:] += np.where(is_known, 0, np.log(trust))
    return weights
