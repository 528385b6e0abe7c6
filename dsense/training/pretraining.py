"""The long training of the bundled models, on one device that all the CPU cores feed.

A GPU uses examples faster than the cores make them. So the latest few thousand are kept on the
device, and each step takes random crops of those.
"""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader

from dsense.inference.top_band import N_BANDS, N_FEATURES
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.simulate.scenes import Scenes
from dsense.stackers.base import Arrays
from dsense.stackers.fusion import Fusion
from dsense.stackers.fusion.clips import draw_present
from dsense.stackers.fusion.descent import Descent
from dsense.stackers.fusion.losses import FusionLoss, top_band_loss
from dsense.stackers.fusion.network import deepened, inherit, initial_top_weights, initial_weights
from dsense.stackers.fusion.rumble import RUMBLE_HZ
from dsense.stackers.fusion.torch_layers import TorchFusion
from dsense.training.data import CheckpointFile
from dsense.training.fresh_examples import fusion_example, top_band_example

_log = logging.getLogger(__name__)

_CUT_OFF_HZ = 58.0
_CROP_SHARE = 0.8
_KEPT_EXAMPLES, _FIRST_BATCHES = 8192, 8
_WARM_UP_STEPS, _STEADY_SHARE = 200, 0.3
_STEPS_PER_CHECKPOINT = 1000
_STEPS_BEFORE_CAPTURE = 3


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Each step makes `fresh` examples, and learns from `batch` of the latest."""

    steps: int
    learning_rate: float
    batch: int
    fresh: int


def train_fusion(
    pipeline: Pipeline,
    parent: Model | None,
    scenes: Scenes,
    budget: Budget,
    folder: Path,
    device: str,
) -> Model:
    """Train `pipeline`'s fusion from `parent` or from random weights. `folder` has a checkpoint."""
    stacker, members = pipeline.stacker, list(pipeline.enhancers)
    assert isinstance(stacker, Fusion)
    equal, size = (
        np.full(len(members), 1 / len(members), "f4"),
        stacker.size(pipeline.stft, len(members), {}),
    )
    fixed = {"trust": equal, RUMBLE_HZ: np.array(_CUT_OFF_HZ)}
    weights = initial_weights(size, equal, stacker.seed)
    if parent and parent.arrays:
        weights = inherit(parent.arrays, list(parent.pipeline.enhancers), members, equal)
        weights = deepened(weights, size, stacker.seed)
    fusion = TorchFusion(size, pipeline.stft, equal, device)
    loss, hop = FusionLoss(fusion, stacker.spectral_weight, device), pipeline.stft.hop_samples

    def as_batch(examples: Tensor, rng: Generator) -> list[Tensor]:
        length = int(_CROP_SHARE * examples.shape[2] / hop) * hop
        start = rng.integers(examples.shape[2] - length)
        present = np.array([draw_present(equal, rng) for _ in range(len(examples))])
        return [examples[..., start : start + length], torch.from_numpy(present)]

    make = partial(fusion_example, scenes, Model(pipeline), fixed)
    return Model(pipeline, _train(weights, loss, make, as_batch, budget, folder, device) | fixed)


def train_top_band(
    model: Model, scenes: Scenes, budget: Budget, folder: Path, device: str
) -> Arrays:
    """The weights of a network that extends what `model` keeps to the band above its own."""
    weights, make = (
        initial_top_weights(N_FEATURES, N_BANDS, 0),
        partial(top_band_example, scenes, model),
    )
    return _train(weights, top_band_loss, make, lambda x, rng: [x], budget, folder, device)


def _train(
    weights: Arrays,
    loss: Callable[..., Tensor],
    make: Callable[[Generator], NDArray],
    as_batch: Callable[[Tensor, Generator], list[Tensor]],
    budget: Budget,
    folder: Path,
    device: str,
) -> dict[str, NDArray]:
    checkpoint = CheckpointFile(folder, repr(budget))
    state = dict(checkpoint.load() or weights)
    state.pop("key", None)
    first = int(state.pop("step", 0))
    descent = Descent(state, loss, device)
    take_step = _Captured(descent.step) if device.startswith("cuda") else descent.step
    rng, total = np.random.default_rng(first), torch.zeros((), device=device)
    knots = [
        -1,
        min(_WARM_UP_STEPS, _STEADY_SHARE * budget.steps),
        _STEADY_SHARE * budget.steps,
        budget.steps,
    ]
    examples = _recent_examples(make, budget, first, rng, device)
    for step, drawn in zip(range(first, budget.steps), examples, strict=False):
        rate = torch.tensor(
            budget.learning_rate * np.interp(step, knots, [0, 1, 1, 0]), dtype=torch.float32
        )
        total += take_step(rate, *as_batch(drawn, rng))
        if (done := step + 1) % _STEPS_PER_CHECKPOINT == 0 or done == budget.steps:
            checkpoint.save(descent.state() | {"step": np.array(done)})
            mean = total.item() / (step % _STEPS_PER_CHECKPOINT + 1)
            _log.info("%s: step %d of %d, loss %.3f", folder.name, done, budget.steps, mean)
            total.zero_()
    return {name: each for name, each in descent.state().items() if name in weights}


def _recent_examples(
    make: Callable[[Generator], NDArray], budget: Budget, first: int, rng: Generator, device: str
) -> Iterator[Tensor]:
    """Yield (batch, ...) examples for each step from `first` on."""
    make(rng)  # so that the processes inherit compiled kernels
    loader = DataLoader(
        range(first * budget.fresh, budget.steps * budget.fresh + _FIRST_BATCHES * budget.batch),
        budget.fresh,
        collate_fn=partial(_make_several, make),
        num_workers=max((os.cpu_count() or 1) - 1, 1),
        prefetch_factor=8,
        pin_memory=device.startswith("cuda"),
        worker_init_fn=_one_thread,
    )
    kept, count = None, 0
    capacity = min(_KEPT_EXAMPLES, len(loader.dataset)) // budget.fresh * budget.fresh
    for fresh in loader:
        if kept is None:
            kept = torch.empty((capacity, *fresh.shape[1:]), dtype=fresh.dtype, device=device)
        kept[count % capacity :][: len(fresh)].copy_(fresh, non_blocking=True)
        count += len(fresh)
        if count >= _FIRST_BATCHES * budget.batch:
            yield kept[torch.randint(min(count, capacity), (budget.batch,), device=device)]


def _make_several(make: Callable[[Generator], NDArray], seeds: list[int]) -> Tensor:
    return torch.from_numpy(np.stack([make(np.random.default_rng([1, seed])) for seed in seeds]))


def _one_thread(worker: int) -> None:
    threadpool_limits(1)


class _Captured:
    """Replays `step` as a CUDA graph. Its many small kernels take longer to launch than to run."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
        self._step, self._calls, self._inputs = step, 0, list[Tensor]()
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._inputs = self._inputs or [each.cuda().clone() for each in inputs]
        for place, each in zip(self._inputs, inputs, strict=True):
            place.copy_(each, non_blocking=True)
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:  # these make the plans and the optimisers' state
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                loss = self._step(*self._inputs)
            torch.cuda.synchronize()
            return loss
        if self._calls == _STEPS_BEFORE_CAPTURE + 1:
            # The loader's thread pins memory meanwhile, which must not spoil the capture.
            with torch.cuda.graph(self._graph, None, self._stream, "thread_local"):
                self._loss = self._step(*self._inputs)
        self._graph.replay()
        return self._loss
