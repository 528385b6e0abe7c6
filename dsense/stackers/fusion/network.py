"""The fusion's network and its weights. PyTorch trains it, and ONNX Runtime applies it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsense.stackers.base import Arrays
from dsense.stackers.fusion.features import (
    BANDS_PER_PATCH,
    N_SHARED_FEATURES,
    N_SHARED_OUTPUTS,
    n_features,
)
from dsense.stackers.fusion.rumble import RUMBLE_HZ

KERNEL_FRAMES = 3
MARGIN_BANDS = 4
KERNEL_BANDS = BANDS_PER_PATCH + 2 * MARGIN_BANDS

_BAND_WIDTH, _SUMMARY_WIDTH, _FRAME_WIDTH = 16, 16, 128
_TOP_WIDTH, _TOP_BLOCKS = 64, 2

T = TypeVar("T")


@dataclass(frozen=True)
class Size:
    """`width` numbers stand for each patch in each frame; an LSTM has `hidden_size` each way."""

    n_members: int
    n_patches: int
    width: int
    hidden_size: int
    n_blocks: int


class _RandomWeights(dict[str, NDArray]):
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def dense(self, name: str, n_in: int, n_out: int) -> None:
        self[f"{name}.weight"] = self.rng.uniform(-1, 1, (n_out, n_in)) / np.sqrt(n_in)
        self[f"{name}.bias"] = np.zeros(n_out)

    def norm(self, name: str, width: int) -> None:
        self[f"{name}.scale"], self[f"{name}.shift"] = np.ones(width), np.zeros(width)

    def along_time(self, name: str, width: int, hidden_size: int) -> None:
        self.norm(name, width)
        for direction in ("forward", "backward"):
            self.dense(f"{name}.{direction}.input", width, 4 * hidden_size)
            self.dense(f"{name}.{direction}.state", hidden_size, 4 * hidden_size)
        self.dense(f"{name}.narrow", 2 * hidden_size, width)


def initial_weights(size: Size, member_weights: NDArray, seed: int) -> dict[str, NDArray]:
    """Random, but giving nearly the members' average by (algorithm,) `member_weights`."""
    weights, width, features = _RandomWeights(seed), size.width, n_features(size.n_members)
    weights["bands"] = 0.1 * weights.rng.standard_normal((size.n_patches, width))
    dense = weights.dense
    dense("patch", features * KERNEL_FRAMES * KERNEL_BANDS, width)
    for block in range(size.n_blocks):
        weights.norm(f"across{block}", width)
        dense(f"across{block}.summary", width, _SUMMARY_WIDTH)
        dense(f"across{block}.gather", _SUMMARY_WIDTH * size.n_patches, _FRAME_WIDTH)
        dense(f"across{block}.spread", _FRAME_WIDTH, _SUMMARY_WIDTH * size.n_patches)
        dense(f"across{block}.widen", width + _SUMMARY_WIDTH, 2 * width)
        dense(f"across{block}.narrow", 2 * width, width)
        weights.along_time(f"along{block}", width, size.hidden_size)
    weights.norm("last", width)
    dense("cells", width, BANDS_PER_PATCH * _BAND_WIDTH)
    dense("skip", features, _BAND_WIDTH)
    dense("output", _BAND_WIDTH, N_SHARED_OUTPUTS + size.n_members)
    weights["output.weight"] *= 0.1
    weights["output.bias"][2:] = np.log([0.1, 0.1, *member_weights])
    return {name: array.astype(np.float32) for name, array in weights.items()}


def averaging(arrays: Arrays, member_weights: NDArray) -> dict[str, NDArray]:
    """A model like `arrays` that gives just the members' average by (algorithm,) weights."""
    logits = np.log(np.maximum([0, 0, *member_weights], 1e-9))
    bias = np.array([0, 0, *logits], np.float32)
    return {**arrays, "output.weight": 0 * arrays["output.weight"], "output.bias": bias}


def initial_top_weights(n_features: int, n_bands: int, seed: int) -> dict[str, NDArray]:
    """Random weights for `top_network`."""
    weights = _RandomWeights(seed)
    weights.dense("top.widen", n_features, 2 * _TOP_WIDTH)
    weights.dense("top.narrow", 2 * _TOP_WIDTH, _TOP_WIDTH)
    for block in range(_TOP_BLOCKS):
        weights.along_time(f"top.along{block}", _TOP_WIDTH, _TOP_WIDTH // 2)
    weights.dense("top.last", _TOP_WIDTH, 2 * _TOP_WIDTH)
    weights.dense("top.output", 2 * _TOP_WIDTH, n_bands)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def fixed_arrays(arrays: Arrays) -> dict[str, NDArray]:
    """Those that `dsense train` passes on unchanged: the rumble filter's and the top band's."""
    return {k: v for k, v in arrays.items() if k == RUMBLE_HZ or k.startswith("top.")}


def count_blocks(arrays: Arrays) -> int:
    return sum(name.startswith("across") and name.endswith(".scale") for name in arrays)


def deepened(weights: Arrays, size: Size, seed: int) -> dict[str, NDArray]:
    """`weights` with as many blocks as `size` has. The new blocks add nothing at first."""
    fresh = initial_weights(size, np.ones(size.n_members), seed)
    return {k: v * (".narrow." not in k) for k, v in fresh.items()} | dict(weights)


def inherit(
    older: Arrays, older_members: Sequence[str], members: Sequence[str], member_weights: NDArray
) -> dict[str, NDArray]:
    """`older`'s weights, fitted to other members with (algorithm,) `member_weights`.

    Those that both have, or else all, stand in for any that are gone. A new member gets a say where
    `older` was torn between the mixture and silence.
    """
    weights = {k: v for k, v in older.items() if k not in {"trust", *fixed_arrays(older)}}
    is_known = np.isin(members, older_members)
    stand_ins = member_weights * is_known if is_known.any() else member_weights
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
    weights["output.bias"][N_SHARED_OUTPUTS:] += np.where(is_known, 0, np.log(member_weights))
    return weights


class Layers(Protocol[T]):
    """Operations on tensors of (frame, ..., item, channel). A `name` selects the weights.

    Tensors of bands are large and have few channels, so each framework lays them out as it likes.
    """

    weights: Mapping[str, Any]

    def patches(self, name: str, features: T) -> T:
        """From (..., feature, frame, band): each patch, with a little of its surroundings."""

    def bands(self, name: str, patches: T, skip_name: str, features: T) -> T:
        """The sum of two dense layers: from a patch to its bands, and from a band's features."""

    def dense(self, name: str, x: T) -> T: ...
    def norm(self, name: str, x: T) -> T: ...
    def lstm(self, name: str, x: T) -> T: ...
    def silu(self, x: T) -> T: ...
    def add(self, x: T, y: T) -> T: ...
    def join(self, x: T, y: T) -> T: ...

    def regroup(self, x: T, n_items: int) -> T:
        """The same numbers, dealt to `n_items`."""

    def outputs(self, name: str, bands: T) -> T:
        """A dense layer to (output, ..., frame, band): two through tanh, the rest a softmax."""


def network(layers: Layers[T], features: T, size: Size) -> T:
    x = layers.add(layers.patches("patch", features), layers.weights["bands"])
    for block in range(size.n_blocks):
        x = layers.add(x, _across_patches(layers, f"across{block}", x, size.n_patches))
        x = layers.add(x, _along_time(layers, f"along{block}", x))
    bands = layers.bands("cells", layers.norm("last", x), "skip", features)
    return layers.outputs("output", layers.silu(bands))


def top_network(layers: Layers[T], features: T) -> T:
    """Map (frame, ..., 1, feature) to the logits of the gains above the fusion's own band."""
    x = layers.dense("top.narrow", layers.silu(layers.dense("top.widen", features)))
    for block in range(_TOP_BLOCKS):
        x = layers.add(x, _along_time(layers, f"top.along{block}", x))
    return layers.dense("top.output", layers.silu(layers.dense("top.last", x)))


def _along_time(layers: Layers[T], name: str, x: T) -> T:
    """Each patch learns of its own past and future."""
    return layers.dense(f"{name}.narrow", layers.lstm(name, layers.norm(name, x)))


def _across_patches(layers: Layers[T], name: str, x: T, n_patches: int) -> T:
    """Each patch learns of the whole frame, such as its pitch."""
    x = layers.norm(name, x)
    frame = layers.regroup(layers.dense(f"{name}.summary", x), 1)
    frame = layers.dense(f"{name}.spread", layers.silu(layers.dense(f"{name}.gather", frame)))
    informed = layers.dense(f"{name}.widen", layers.join(x, layers.regroup(frame, n_patches)))
    return layers.dense(f"{name}.narrow", layers.silu(informed))
