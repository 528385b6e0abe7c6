"""On one thread: an EM pass against scikit-learn, the RVM against fastrvm, and its cost by frames.

Usage: kernel_machines.py STORE, for the training store of a run of rvm-2006.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from fastrvm import RVC
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from dsense.dsp.gmm import VARIANCE_FLOOR, expectation, log_spectra, maximisation, refine
from dsense.inference.signals import Signals
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.stackers.kernel_stackers import draw_frames
from dsense.stats.kernels import kernel_matrix, median_distance
from dsense.stats.rvm import fit_rvm
from dsense.store.catalogue import Store

BINS = [8, 36, 64, 92, 120]
SIZES = [500, 1_000, 2_000, 5_000, 10_000]
COMPONENTS, PASSES = 512, 10


def timed(function, *args):
    started = time.process_time()
    return function(*args), time.process_time() - started


def peer_rvm(kernel, labels):
    peer = RVC(kernel="precomputed", fit_intercept=True)
    peer.fit(kernel.astype(float), labels)
    weights = np.zeros(len(labels) + 1)
    weights[peer.relevance_], weights[-1] = peer.dual_coef_.ravel(), np.ravel(peer.intercept_)[0]
    return weights


def rvms(blocks, stacker):
    [sample] = draw_frames(blocks, stacker.features, stacker.context_frames, 20_000, 0)
    points = (sample.points - sample.points.mean(axis=0)) / sample.points.std(axis=0)
    is_held, length = sample.folds(3) == 0, median_distance(points)
    solvers = {
        "dsense": lambda *args: fit_rvm(*args, stacker.vector_cost, stacker.max_variance),
        "dsense, plain": fit_rvm,
        "fastrvm": peer_rvm,
    }
    fit_rvm(np.eye(2, dtype=np.float32), np.array([True, False]))  # compiles
    print("frames  solver          seconds a bin  vectors  accuracy  times dsense's")
    for size in SIZES:
        fitted, labels = points[~is_held][:size], sample.labels[~is_held][:size]
        kernel, shared = timed(kernel_matrix, "cauchy", length, fitted, fitted)
        across, ours = kernel_matrix("cauchy", length, points[is_held], fitted), None
        for name in solvers if size == SIZES[0] else ["dsense"]:
            results = []
            for bin in BINS:
                weights, seconds = timed(solvers[name], kernel, labels[:, bin])
                right = (across @ weights[:-1] + weights[-1] >= 0) == sample.labels[is_held, bin]
                results.append([seconds, np.count_nonzero(weights[:-1]), right.mean()])
            seconds, vectors, accuracy = np.mean(results, axis=0)
            ours = ours or seconds
            print(
                f"{len(fitted):6}  {name:14}  {seconds:13.3f}  {vectors:7.0f}  {accuracy:8.1%}  "
                f"{seconds / ours:14.1f}  (the shared kernel: {shared:.2f} s)",
                flush=True,
            )


def gmms(blocks):
    distinct = {block.origin[2]: block for block in blocks}.values()
    frames = np.concatenate([log_spectra(block.clean_waveform, block.stft) for block in distinct])
    seeds = frames[np.random.default_rng(0).choice(len(frames), COMPONENTS, replace=False)]
    start, _ = next(refine(seeds, lambda gmm: expectation(frames, gmm)))

    def ours(passes):
        gmm = start
        for _ in range(passes):
            gmm = maximisation(expectation(frames, gmm))
        return gmm

    def peer(passes, dtype):
        return GaussianMixture(
            COMPONENTS,
            covariance_type="diag",
            reg_covar=VARIANCE_FLOOR,
            tol=0,
            max_iter=passes,
            init_params="random_from_data",
            weights_init=start.weights / start.weights.sum(),
            means_init=start.means.astype(dtype),
            precisions_init=(1 / start.variances).astype(dtype),
        ).fit(frames.astype(dtype))

    print(
        f"\nEM on {len(frames):,} frames   seconds a pass  log-likelihood a frame  times dsense's"
    )
    gmm, seconds = timed(ours, PASSES)
    likelihood = expectation(frames, gmm)[3] / len(frames)
    print(f"{'dsense':22} {seconds / PASSES:14.3f}  {likelihood:22.2f}")
    for dtype in (np.float32, np.float64):
        # The difference leaves out scikit-learn's set-up and its last labelling.
        (model, longer), (_, shorter) = (timed(peer, count, dtype) for count in (PASSES, 1))
        each, name = (longer - shorter) / (PASSES - 1), f"scikit-learn, {dtype.__name__}"
        print(
            f"{name:22} {each:14.3f}  {model.score(frames):22.2f}  {each * PASSES / seconds:14.1f}"
        )


def main(path: Path) -> None:
    warnings.filterwarnings("ignore", "Best performing initialization did not converge")
    store, pipeline = Store(path), Pipeline.load("rvm-2006")
    blocks = [Signals(Model(pipeline), stored=x) for x in store.stored_blocks()]
    with threadpool_limits(1):
        gmms(blocks)
        rvms(blocks, pipeline.stacker)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
