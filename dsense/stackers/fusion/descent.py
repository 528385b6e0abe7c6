"""Gradient descent on PyTorch.

Weights and the optimisers' state come and go as plain arrays, so any worker can take the next run.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from numpy.typing import NDArray
from torch import Tensor

from dsense.dsp.stft import Stft
from dsense.stackers.base import Arrays
from dsense.stackers.fusion.clips import Batch
from dsense.stackers.fusion.losses import FusionLoss
from dsense.stackers.fusion.network import Size
from dsense.stackers.fusion.torch_layers import TorchFusion
from dsense.tasks.devices import torch_device

_ADAM_RATE = 0.3  # of Muon's
_NOT_HIDDEN = ("bands", "output.weight")  # Muon is for the matrices between


class Descent:
    """Minimises `loss(weights, *batch)`. In a `state`, "weight/slot" is an optimiser's array."""

    def __init__(self, state: Arrays, loss: Callable[..., Tensor], device: str = "cpu") -> None:
        self.weights = weights = {
            name: torch.tensor(array, device=device, requires_grad=True)
            for name, array in state.items()
            if "/" not in name
        }
        hidden = [k for k, v in weights.items() if v.ndim == 2 and not k.endswith(_NOT_HIDDEN)]
        others = [each for name, each in weights.items() if name not in hidden]
        muon = torch.optim.Muon([weights[name] for name in hidden], 1.0, weight_decay=0.02)
        adam = torch.optim.Adam(
            others, _ADAM_RATE, (0.9, 0.98), fused=True, capturable=device != "cpu"
        )
        self._loss, self._optimisers = loss, (muon, adam)
        self._slots = {k: (muon if k in hidden else adam).state[v] for k, v in weights.items()}
        for name, _, slot in (key.partition("/") for key in state if "/" in key):
            self._slots[name][slot] = torch.tensor(state[f"{name}/{slot}"], device=device)

    def step(self, rate: float | Tensor, *batch: Tensor) -> Tensor:
        """Take one step and return the loss. It never waits for a GPU, so it can be captured."""
        loss, weights = self._loss(self.weights, *batch), list(self.weights.values())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 5.0)
        with torch.no_grad():
            before = [each.clone() for each in weights]
            for each in weights:
                each.grad.nan_to_num_(0, 0, 0)
            for optimiser in self._optimisers:
                optimiser.step()
                optimiser.zero_grad()
            # The optimisers step at a rate of 1, because Muon's own rate cannot be a tensor.
            for each, older in zip(weights, before, strict=True):
                torch.lerp(older, each, rate, out=each)
        return loss.detach()

    def state(self) -> dict[str, NDArray]:
        slots = {f"{k}/{slot}": v for k, its in self._slots.items() for slot, v in its.items()}
        return {name: each.detach().cpu().numpy() for name, each in (self.weights | slots).items()}


def descend(
    state: Arrays,
    batches: Iterator[Batch],
    rates: Sequence[float],
    size: Size,
    stft: Stft,
    member_weights: NDArray,
    spectral_weight: float,
) -> dict[str, NDArray]:
    """One replica's steps on one core or GPU: one at each rate."""
    torch.set_num_threads(1)  # Dask has the other cores
    device = torch_device()
    fusion = TorchFusion(size, stft, member_weights, device)
    descent = Descent(state, FusionLoss(fusion, spectral_weight, device), device)
    for rate, batch in zip(rates, batches, strict=False):
        descent.step(rate, *(torch.as_tensor(each, device=device) for each in batch))
    return descent.state()
