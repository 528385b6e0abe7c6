"""The SVMs of ensemble-2013: a pass against its two matrix products, and all against LinearSVC."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from race import Result, compared, in_turns, read_pairs, timed
from sklearn.svm import LinearSVC

from dsense.dsp.masks import PowerRatio, power_ratio, unpack
from dsense.enhancers import Segment
from dsense.pipeline import Pipeline
from dsense.stackers.linear import LinearSvm
from dsense.stackers.svm_solver import Curvature, Examples, hinge, moments, solve

UTTERANCES = 100
PASSES = 10
SAMPLED_BINS = (10, 85, 160, 235, 310)
C = 1e-3
OBJECTIVE_TOLERANCE = 1e-3


class Block(NamedTuple):
    """As much of `Spectra` as a linear SVM trains on."""

    noisy: NDArray
    present: NDArray
    masks: PowerRatio
    oracle: PowerRatio


def extracted(pipeline: Pipeline, noisy: NDArray, clean: NDArray) -> Block:
    segment, analyse = Segment(noisy), pipeline.stft.analyse
    outputs = [analyse(each.enhance(segment)) for each in pipeline.enhancers.values()]
    spectrum = analyse(noisy)
    masks, oracle = (power_ratio(each, spectrum) for each in (np.array(outputs), analyse(clean)))
    return Block(spectrum, np.ones(len(outputs), bool), masks, oracle)


def one_pass(examples: Examples) -> Result:
    """The peer has its float32 features ready, and does nothing between the products."""
    features, outputs = unpack(examples.features), np.arange(examples.targets.shape[1])
    shape = (PASSES, len(outputs), features.shape[1])
    trials = np.random.default_rng(0).normal(0, 0.05, shape).astype(np.float32)
    margins = np.empty(examples.targets.shape, np.float32)

    def products(weights: NDArray) -> NDArray:
        return np.matmul(features, weights.T, out=margins).T @ features

    ours, peer = in_turns(partial(hinge, examples, outputs), products, trials)
    gigaflops = 4e-9 * PASSES * features.size * len(outputs) / peer.seconds
    remark = f"{len(features):,} frames; the products run at {gigaflops:.0f} GFLOP/s"
    return compared(f"SVM, {PASSES} passes", "float32 matrix products", ours, peer, 0.7, remark)


def all_bins(examples: Examples, work: str) -> Result:
    """LinearSVC is timed on a few bins, and its mean stands for the rest."""

    def sum_over(function: Callable[..., tuple], *args: object) -> tuple:
        return function(examples, *args)

    solution, ours = timed(lambda: solve(sum_over, Curvature.of(*moments(examples)), C))
    features, targets = (unpack(array).astype(float) for array in examples)
    seconds, excesses = [], []
    for bin in SAMPLED_BINS:
        labels, costs = np.sign(targets[:, bin]), np.abs(targets[:, bin])
        peer, taken = timed(LinearSVC(C=C).fit, features[:, :-1].copy(), labels > 0, costs)
        mine, theirs = (
            w @ w / 2 + C * costs @ np.maximum(1 - labels * (features @ w), 0) ** 2
            for w in (solution.weights[bin], np.r_[peer.coef_[0], peer.intercept_])
        )
        seconds.append(taken)
        excesses.append(abs(mine / theirs - 1))
    return Result(
        work,
        f"LinearSVC, from {len(SAMPLED_BINS)} bins",
        ours,
        np.mean(seconds) * targets.shape[1],
        target=300,
        remark=f"{solution.passes} passes; objectives within {max(excesses):.3%}",
        is_same=max(excesses) <= OBJECTIVE_TOLERANCE,
    )


def races(folder: Path) -> Iterator[Result]:
    pipeline = Pipeline.load("ensemble-2013")
    blocks = [extracted(pipeline, *pair) for pair in read_pairs(folder, UTTERANCES)]
    yield one_pass(pipeline.stacker.partition(blocks))
    for exponent in (0.5, 0):
        examples = LinearSvm(cost_exponent=exponent).partition(blocks)
        yield all_bins(examples, f"SVMs, cost_exponent {exponent}")
