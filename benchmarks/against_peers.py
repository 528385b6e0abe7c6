"""dsense against LinearSVC, PyPI's logmmse and mir_eval: same run, same data, one thread each.

    python benchmarks/against_peers.py STORE

STORE is a paired store of the ensemble-2013 pipeline; its first 100 rows are used. The exit status
is 1 if a target is missed.
"""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pypi_logmmse
from mir_eval.separation import bss_eval_sources
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from dsense.batch.signals import Setup, Signals
from dsense.enhancers import ENHANCERS, Segment
from dsense.masks import unpack
from dsense.pipeline import Pipeline
from dsense.scores.distortion import sdr
from dsense.stackers.linear_svm import LinearSvm
from dsense.stackers.svm_solver import Curvature, Examples, hinge, moments, solve
from dsense.store.catalogue import Store
from dsense.store.layout import CLEAN_WAVEFORM, NOISY_WAVEFORM, Layer

UTTERANCES = 100
SAMPLED_BINS = (10, 85, 160, 235, 310)
C = 1e-3
RATE_HZ = 16_000


def timed(work: Callable[..., Any], *args: object) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(*args), time.perf_counter() - started


def verdict(line: str, is_met: bool) -> bool:
    print(f"{line}: {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def svm(rows: list[Signals], cost_exponent: float) -> bool:
    examples = LinearSvm(cost_exponent=cost_exponent).partition(rows)

    def sum_over(function: Callable[..., tuple], *args: object) -> tuple:
        return function(examples, *args)

    warm_up = Examples(*(array[:1] for array in examples))
    hinge(warm_up, np.arange(1), unpack(warm_up.features))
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
        excesses.append(mine / theirs - 1)
    ratio, worst = np.mean(seconds) * targets.shape[1] / ours, max(excesses, key=abs)
    return verdict(
        f"SVM, cost_exponent {cost_exponent}, {len(features)} frames: all bins in {ours:.1f} s "
        f"({solution.passes} passes), LinearSVC {np.mean(seconds):.1f} s a bin; {ratio:.0f}x "
        f"(target 300x); objectives differ by at most {worst:+.4%} (target 0.1%)",
        ratio >= 300 and abs(worst) <= 1e-3,
    )


def logmmse(rows: list[Signals]) -> bool:
    enhancer, inputs = ENHANCERS["logmmse"](), [row[NOISY_WAVEFORM] for row in rows]
    enhancer.enhance([Segment("warm-up", 0, 0, inputs[0])])
    ours = sum(timed(enhancer.enhance, [Segment("", 0, 0, noisy)])[1] for noisy in inputs)
    theirs = sum(timed(pypi_logmmse.enhance, noisy, RATE_HZ)[1] for noisy in inputs)
    audio = sum(map(len, inputs)) / RATE_HZ
    return verdict(
        f"logMMSE: {audio / ours:.0f}x real time, PyPI's {audio / theirs:.0f}x; "
        f"{theirs / ours:.1f}x (target 10x)",
        theirs / ours >= 10,
    )


def distortion(rows: list[Signals]) -> bool:
    ours = theirs = worst = 0.0
    for row in rows:
        clean, estimate = (
            row[layer].astype(float) for layer in (CLEAN_WAVEFORM, Layer("waveform", "vts"))
        )
        mine, my_seconds = timed(sdr, clean, estimate[None])
        peer, its_seconds = timed(bss_eval_sources, clean[None], estimate[None])
        ours, theirs = ours + my_seconds, theirs + its_seconds
        worst = max(worst, abs(mine[0] - peer[0][0]))
    return verdict(
        f"SDR: {theirs / ours:.1f}x mir_eval; differs by at most {worst:.1e} dB (target 0.001)",
        worst <= 1e-3,
    )


def main(path: Path) -> int:
    warnings.simplefilter("ignore", FutureWarning)
    store = Store(path)
    setup = Setup(Pipeline.load("ensemble-2013"), cells=store.cells())
    rows = [Signals(setup, None, stored) for stored in store.stored_rows()[:UTTERANCES]]
    with threadpool_limits(1):
        results = [logmmse(rows), distortion(rows), svm(rows, 0.5), svm(rows, 0)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
