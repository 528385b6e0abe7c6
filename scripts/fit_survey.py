"""Fit the regressions of `dsense survey`, and save them as dsense/data/survey.npz.

    python scripts/fit_survey.py SOUNDS WORK

SOUNDS is the folder that the stage `gather` of rebuild_models.py fills. WORK keeps the mixtures,
so that a second run only enhances and fits. Run this whenever `fast` changes. It needs PyTorch,
and takes about five minutes on one core.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import spearmanr
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from dsense.dsp.stft import Stft, power
from dsense.evaluation.cues import LOWEST_HZ, Cues, spectra
from dsense.evaluation.estimator import BUNDLED, DRIEST_DB, Estimator, Regression
from dsense.fs.content import read_arrays
from dsense.model import Model
from dsense.simulate.labelled import Labelled, draw_labelled, speech_frames
from dsense.training.fresh_examples import read_scenes

COUNTS = {"training": 6_000, "held_out": 600}
STFT = Stft()
RATIOS_DB = (-15, 45)  # the clean speech has noise of its own, so no higher ratio is known
N_HIDDEN, STEPS, BATCH = 12, 3_000, 256


class Example(NamedTuple):
    """`decibels` are as `Estimator.decibels` gives them, and `is_speech` is (frame,)."""

    window_cues: NDArray
    frame_cues: NDArray
    decibels: NDArray
    is_speech: NDArray


def mixtures(sounds: Path, work: Path, split: str) -> list[Path]:
    paths = [work / split / f"{number:04}.npz" for number in range(COUNTS[split])]
    if not paths[-1].exists():
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        scenes = read_scenes(sounds, STFT.sample_rate_hz, is_held_out := split == "held_out")
        for number, path in enumerate(paths):
            mixture = draw_labelled(scenes, np.random.default_rng([is_held_out, number]))
            np.savez(path, **{name: np.float16(x) for name, x in mixture._asdict().items()})
    return paths


def example(path: Path, model: Model) -> Example:
    mixture = Labelled(**{name: np.float32(x) for name, x in read_arrays(path).items()})
    noisy, enhanced = spectra(model, mixture.noisy - mixture.noisy.mean(), STFT.sample_rate_hz)
    clean, cues, decibels = STFT.analyse(mixture.clean), Cues(noisy, enhanced), np.zeros(3)
    above_hum = STFT.analyse(mixture.dry)[:, STFT.frequencies_hz >= 100]
    is_speech = speech_frames(power(above_hum).sum(axis=1), STFT.hop_seconds)
    if is_speech.any():
        heard = STFT.frequencies_hz > LOWEST_HZ
        target = clean * np.vdot(clean, enhanced).real / power(clean).sum()
        pairs = (clean[:, heard], (noisy - clean)[:, heard]), (target, enhanced - target)
        ratios_db = [10 * np.log10(power(a).sum() / power(b).sum()) for a, b in pairs]
        decibels[:] = *np.clip(ratios_db, *RATIOS_DB), min(mixture.c50_db, DRIEST_DB)
    return Example(cues.of_window, np.float32(cues.of_frames()), decibels, is_speech)


def fit(cues: NDArray, truth: NDArray, loss: Callable, decay: float, unit: float = 1) -> Regression:
    """Fit (example, cue) to (example,), with weight `decay`. Weights are learned in `unit`s."""
    torch.manual_seed(0)
    mean, spread = cues.mean(axis=0, dtype=float), cues.std(axis=0, dtype=float) + 1e-3
    inputs, targets = torch.tensor((cues - mean) / spread).float(), torch.tensor(truth).float()
    sizes = (len(mean), 1), (len(mean), N_HIDDEN), (N_HIDDEN, 1, False)
    linear, first, second = layers = torch.nn.ModuleList(torch.nn.Linear(*x) for x in sizes)
    weights = {"params": [each.weight for each in layers], "weight_decay": decay}
    optimiser = torch.optim.AdamW([weights, {"params": [linear.bias, first.bias]}], 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for batch in torch.randint(len(inputs), (STEPS, BATCH)):
        optimiser.zero_grad()
        outputs = linear(inputs[batch]) + second(torch.tanh(first(inputs[batch])))
        loss(unit * outputs[:, 0], targets[batch]).backward()
        optimiser.step()
        schedule.step()

    def for_raw_cues(layer: torch.nn.Linear) -> tuple[NDArray, NDArray]:
        weight = layer.weight.detach().numpy().T / spread[:, None]
        return weight, layer.bias.detach().numpy() - mean @ weight

    arrays = (
        *np.quantile(cues, (0.0005, 0.9995), axis=0),
        *(unit * each[..., 0] for each in for_raw_cues(linear)),
        *for_raw_cues(first),
        unit * second.weight.detach().numpy()[0],
    )
    return Regression(*map(np.float32, arrays))


def fitted(examples: list[Example]) -> Estimator:
    cues = np.stack([each.window_cues for each in examples])
    decibels = np.stack([each.decibels for each in examples])
    has_speech = np.array([each.is_speech.any() for each in examples])
    spoken = [each for each in examples if each.is_speech.any()]
    frame_cues = np.concatenate([each.frame_cues[::4] for each in spoken])
    is_speech = np.concatenate([each.is_speech[::4] for each in spoken])
    return Estimator(
        *(fit(cues[has_speech], x, smooth_l1_loss, 0.5, 10) for x in decibels[has_speech].T),
        fit(cues, has_speech, binary_cross_entropy_with_logits, 0.3),
        fit(frame_cues, is_speech, binary_cross_entropy_with_logits, 0.01),
    )


def describe(estimator: Estimator, examples: list[Example]) -> str:
    found = np.array([estimator.decibels(each.window_cues) for each in examples])
    true = np.array([each.decibels for each in examples])
    shares = np.array([estimator.is_speech(*each[:2]).mean() for each in examples])
    true_shares = np.array([each.is_speech.mean() for each in examples])
    usual = (true_shares > 0) & (true[:, 0] > -5) & (true[:, 0] < 30)
    in_room = usual & (true[:, 2] < DRIEST_DB)
    return (
        f"SNR: median error {np.median(abs(found - true)[usual, 0]):.2f} dB\n"
        f"SI-SDR: rank correlation {spearmanr(found[usual, 1], true[usual, 1])[0]:.3f}\n"
        f"C50: rank correlation {spearmanr(found[in_room, 2], true[in_room, 2])[0]:.3f}\n"
        f"Speech share: {np.mean(abs(shares - true_shares)[usual] <= 0.1):.1%} within 0.1\n"
        f"Noise or babble alone: {np.mean(shares[true_shares == 0] < 0.05):.1%} under 0.05"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sounds", type=Path)
    parser.add_argument("work", type=Path)
    args, model = parser.parse_args(), Model.load("fast")
    training, held_out = (
        [example(path, model) for path in mixtures(args.sounds, args.work, x)] for x in COUNTS
    )
    np.savez(BUNDLED, **(estimator := fitted(training)).arrays())
    print(f"On speakers, noises and rooms that were held out:\n{describe(estimator, held_out)}")


if __name__ == "__main__":
    main()
