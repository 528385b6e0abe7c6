"""Fit the regressions of `dsense survey`, and save them as dsense/data/survey.npz.

    python scripts/fit_survey.py SOUNDS WORK

SOUNDS is the folder that the stage `gather` of rebuild_models.py fills. WORK keeps the mixtures,
so that a second run only enhances and fits. Run this whenever `fast` changes. It needs PyTorch,
and takes about five minutes on one core.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import spearmanr
from torch.nn import functional

from dsense.dsp.stft import Stft, power
from dsense.evaluation.cues import HOP_SECONDS, LOWEST_HZ, Cues
from dsense.evaluation.survey import DRIEST_DB
from dsense.simulate.labelled import Labelled, draw_labelled, speech_frames
from dsense.stats.regression import Regression
from dsense.training.fresh_examples import read_scenes

COUNTS = {"training": 6_000, "held_out": 600}
RATE_HZ = 16_000
HIGHEST_DB = 45  # the clean speech has noise of its own, so no higher ratio is known
UNIT_DB = 10


class Example(NamedTuple):
    """`window_truth` has the SNR, the output's SI-SDR, C50, and whether there is speech."""

    window_cues: NDArray
    window_truth: NDArray
    frame_cues: NDArray
    frame_truth: NDArray


def mixtures(sounds: Path, work: Path, split: str) -> list[Path]:
    paths = [work / split / f"{number:04}.npz" for number in range(COUNTS[split])]
    if not paths[-1].exists():
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        scenes = read_scenes(sounds, RATE_HZ, is_held_out := split == "held_out")
        for number, path in enumerate(paths):
            mixture = draw_labelled(scenes, np.random.default_rng([is_held_out, number]))
            np.savez(path, **{name: np.float16(x) for name, x in mixture._asdict().items()})
    return paths


def example(mixture: Labelled, enhanced: NDArray) -> Example:
    """`enhanced` is the (frame, frequency) spectrum of the model's output."""
    stft = Stft()
    noisy, clean, dry = map(stft.analyse, (mixture.noisy - mixture.noisy.mean(), *mixture[1:3]))
    cues, is_heard = Cues(noisy, enhanced), stft.frequencies_hz > LOWEST_HZ
    is_speech = speech_frames(power(dry[:, 4:]).sum(axis=1), HOP_SECONDS)
    truth = np.zeros(4)
    if is_speech.any():
        target = clean * np.vdot(clean, enhanced).real / power(clean).sum()
        pairs = (clean[:, is_heard], (noisy - clean)[:, is_heard]), (target, enhanced - target)
        ratios_db = [10 * np.log10(power(a).sum() / power(b).sum()) for a, b in pairs]
        truth[:] = *np.clip(ratios_db, -15, HIGHEST_DB), min(mixture.c50_db, DRIEST_DB), 1
    return Example(cues.of_window, truth, cues.of_frames(), is_speech)


def window_loss(outputs: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    errors = functional.smooth_l1_loss(
        outputs[:, :3], truth[:, :3] / UNIT_DB, reduction="none", beta=0.1
    )
    has_speech = truth[:, 3]
    return (has_speech @ errors).sum() / len(truth) + frame_loss(outputs[:, 3:], has_speech)


def frame_loss(outputs: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    return functional.binary_cross_entropy_with_logits(outputs[:, 0], truth)


def fit(
    cues: NDArray, truth: NDArray, loss, units: list[float], n_hidden: int, decay=0.3, steps=4000
) -> Regression:
    """Minimise `loss`, with weight decay. The outputs are then multiplied by their `units`."""
    torch.manual_seed(0)
    mean, spread = cues.mean(axis=0), cues.std(axis=0) + 1e-3
    inputs, targets = torch.tensor((cues - mean) / spread).float(), torch.tensor(truth).float()
    linear = torch.nn.Linear(len(mean), len(units))
    first, second = (
        torch.nn.Linear(len(mean), n_hidden),
        torch.nn.Linear(n_hidden, len(units), False),
    )
    layers = torch.nn.ModuleList([linear, first, second])
    optimiser = torch.optim.AdamW(layers.parameters(), 0.01, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for batch in torch.randint(len(inputs), (steps, 256)):
        optimiser.zero_grad()
        outputs = linear(inputs[batch]) + second(torch.tanh(first(inputs[batch])))
        loss(outputs, targets[batch]).backward()
        optimiser.step()
        schedule.step()

    def of_raw_cues(layer: torch.nn.Linear) -> tuple[NDArray, NDArray]:
        weights = layer.weight.detach().numpy().T / spread[:, None]
        return weights, layer.bias.detach().numpy() - mean @ weights

    arrays = (
        *np.quantile(cues, (0.0005, 0.9995), axis=0),
        *(each * units for each in of_raw_cues(linear)),
        *of_raw_cues(first),
        second.weight.detach().numpy().T * units,
    )
    return Regression(*(each.astype(np.float32) for each in arrays))


def fit_both(examples: list[Example]) -> tuple[Regression, Regression]:
    cues, truth, _, _ = zip(*examples, strict=True)
    window = fit(np.stack(cues), np.stack(truth), window_loss, [UNIT_DB] * 3 + [1], 32)
    spoken = [each for each in examples if each.frame_truth.any()]
    cues = np.concatenate([each.frame_cues[::4] for each in spoken])
    truth = np.concatenate([each.frame_truth[::4] for each in spoken])
    return window, fit(cues, truth, frame_loss, [1], 12, 0.01)


def describe(window: Regression, frame: Regression, examples: list[Example]) -> str:
    estimates = window.predict(np.stack([each.window_cues for each in examples]))
    truth = np.stack([each.window_truth for each in examples])
    shares = np.array([np.mean(frame.predict(each.frame_cues) > 0) for each in examples])
    errors = abs(shares * (estimates[:, 3] > 0) - [each.frame_truth.mean() for each in examples])
    has_speech = truth[:, 3] > 0
    is_usual = has_speech & (truth[:, 0] > -5) & (truth[:, 0] < 30)
    in_room = is_usual & (truth[:, 2] < DRIEST_DB)
    return (
        f"SNR, median error {np.median(abs(estimates - truth)[is_usual, 0]):.2f} dB. "
        f"SI-SDR, rank correlation {spearmanr(estimates[is_usual, 1], truth[is_usual, 1])[0]:.3f}. "
        f"C50, rank correlation {spearmanr(estimates[in_room, 2], truth[in_room, 2])[0]:.3f}. "
        f"Speech share within 0.1: {np.mean(errors[is_usual] < 0.1):.1%}. "
        f"Under 0.05 for noise alone: {np.mean(errors[~has_speech] < 0.05):.1%}."
    )
