import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from dsense.dsp.masks import pack, unpack
from dsense.stackers.linear import logistic_curves, margin_histograms
from dsense.stackers.svm_solver import Curvature, Examples, moments, solve


def problem(weighted, n_frames=1_500):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(n_frames, 8))
    features = 1 / (
        1 + np.exp(-hidden @ rng.normal(size=(8, 40)) - rng.normal(size=(n_frames, 40)))
    )
    labels = np.sign(hidden[:, :6] + 0.3 * rng.normal(size=(n_frames, 6)) - np.linspace(0, 2, 6))
    costs = rng.lognormal(size=labels.shape) * np.logspace(-2, 1, 6) if weighted else 1
    return Examples(pack(np.c_[features, np.ones(n_frames)]), pack(labels * costs))


def fit(examples, c, **options):
    parts = [Examples(*(array[start::3] for array in examples)) for start in range(3)]

    def sum_over(function, *args):
        return tuple(map(sum, zip(*(function(part, *args) for part in parts), strict=True)))

    return solve(sum_over, Curvature.of(*sum_over(moments)), c, **options)


def objective(weights, features, targets, c):
    slack = np.maximum(1 - np.sign(targets) * (features @ weights), 0)
    return weights @ weights / 2 + c * np.abs(targets) @ slack**2


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("c", [1e-4, 0.01, 1])
def test_every_output_reaches_liblinears_objective(weighted, c):
    examples = problem(weighted)
    features, targets = (unpack(array).astype(float) for array in examples)
    solution = fit(examples, c)
    assert not solution.unconverged
    for weights, target in zip(solution.weights, targets.T, strict=True):
        peer = LinearSVC(C=c, tol=1e-9).fit(features[:, :-1], target > 0, np.abs(target))
        best = objective(np.r_[peer.coef_[0], peer.intercept_], features, target, c)
        assert objective(weights, features, target, c) == pytest.approx(best, rel=1e-3)


def test_an_output_with_one_class_or_no_cost_is_solved_too():
    features, _ = problem(False, 200)
    targets = np.tile([1.0, -1.0, 0.0], (200, 1))
    solution = fit(Examples(features, pack(targets)), 1)
    assert not solution.unconverged
    np.testing.assert_array_equal(np.sign(unpack(features) @ solution.weights.T), targets)


def test_running_out_of_passes_is_reported():
    solution = fit(problem(True), 10, max_passes=3)
    assert (solution.passes, solution.unconverged) == (3, 6)


def test_calibration_is_logistic_regression_on_the_margins():
    examples = problem(True, 6_000)
    features, targets = map(unpack, examples)
    weights = fit(examples, 1e-3).weights.astype(np.float32)
    curves = logistic_curves(*margin_histograms(examples, weights))
    for output in (3, 4):  # those with costs enough to outweigh the prior
        margins, target = (features @ weights[output])[:, None], targets[:, output]
        peer = LogisticRegression(C=1e9, tol=1e-8).fit(margins, target > 0, np.abs(target))
        ours = expit(curves[output, 0] * margins[:, 0] + curves[output, 1])
        np.testing.assert_allclose(ours, peer.predict_proba(margins)[:, 1], atol=0.01)


def test_calibration_survives_one_class_and_no_data():
    histograms = np.zeros((2, 2, 161))
    histograms[0, 0, 60] = 1e6  # all negative, at a margin of -1
    one_class, no_data = logistic_curves(histograms)
    assert expit(one_class @ [-1, 1]) < 1e-4
    np.testing.assert_allclose(no_data, [2, 0], atol=1e-6)
