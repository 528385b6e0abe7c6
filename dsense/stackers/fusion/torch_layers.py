"""The fusion's network on PyTorch, for training."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from dsense.stackers.fusion.weights import (
    CELLS_PER_BAND,
    PATCH_CELLS,
    PATCH_FRAMES,
    PATCH_MARGIN_CELLS,
)


class TorchLayers:
    """`Layers` on tensors of (frame, example, item, channel)."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights

    def patches(self, name: str, features: Tensor) -> Tensor:
        flat = self._weights[f"{name}.weight"]
        bands = functional.conv2d(
            features,
            flat.view(len(flat), -1, PATCH_FRAMES, PATCH_CELLS),
            self._weights[f"{name}.bias"],
            stride=(1, CELLS_PER_BAND),
            padding=(PATCH_FRAMES // 2, PATCH_MARGIN_CELLS),
        )
        return _channels_last(bands)

    def cells(self, name: str, bands: Tensor, skip_name: str, features: Tensor) -> Tensor:
        context = self.regroup(self.dense(name, bands), features.shape[-1])
        return context + self.dense(skip_name, _channels_last(features))

    def offset(self, name: str, x: Tensor) -> Tensor:
        return x + self._weights[name]

    def dense(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def norm(self, name: str, x: Tensor) -> Tensor:
        scale, shift = self._weights[f"{name}.scale"], self._weights[f"{name}.shift"]
        return functional.layer_norm(x, scale.shape, scale, shift)

    def lstm(self, name: str, x: Tensor) -> Tensor:
        weights = [
            self._weights[f"{name}.{way}.{source}.{part}"]
            for way in ("forward", "backward")
            for part in ("weight", "bias")
            for source in ("input", "state")
        ]
        sequences = x.flatten(1, 2)
        start = sequences.new_zeros(2, sequences.shape[1], weights[1].shape[1])
        states, *_ = torch.lstm(
            sequences,
            (start, start),
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=True,
            bidirectional=True,
            batch_first=False,
        )
        return states.unflatten(1, x.shape[1:3])

    def silu(self, x: Tensor) -> Tensor:
        return functional.silu(x)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y

    def join(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.cat([x.to(y.dtype), y], dim=-1)

    def regroup(self, x: Tensor, n_items: int) -> Tensor:
        return x.reshape(*x.shape[:2], n_items, -1)

    def outputs(self, name: str, cells: Tensor) -> Tensor:
        x = self.dense(name, cells).permute(3, 1, 0, 2)
        x = x.to(torch.float32, memory_format=torch.contiguous_format)
        corrections, logits = x.split([2, len(x) - 2])
        return torch.cat([corrections.tanh(), logits.softmax(0)])


def _channels_last(x: Tensor) -> Tensor:
    """From (example, channel, frame, item)."""
    return x.permute(2, 0, 3, 1).contiguous()
