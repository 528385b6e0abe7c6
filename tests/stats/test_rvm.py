import numpy as np
import pytest
from scipy import optimize, spatial
from scipy.special import expit
from sklearn.metrics import pairwise
from sklearn.svm import SVC

from dsense.stats.kernels import KERNELS, kernel_matrix
from dsense.stats.rvm import fit_rvm


def rings(count, seed):
    """Points, labels drawn at known odds, and those odds."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count, 2)).astype(np.float32)
    chances = expit(4 * (np.linalg.norm(points, axis=1) - 1.2))
    return points, rng.random(count) < chances, chances


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_match_their_definitions(name):
    a, b = (np.random.default_rng(n).normal(size=(n, 7)).astype(np.float32) for n in (600, 30))
    distances = spatial.distance.cdist(a, b) / 2.5
    expected = {
        "linear": pairwise.linear_kernel(a, b) / 2.5**2,
        "quadratic": pairwise.polynomial_kernel(a, b, 2, 2.5**-2),
        "cubic": pairwise.polynomial_kernel(a, b, 3, 2.5**-2),
        "gaussian": pairwise.rbf_kernel(a, b, 2.5**-2),
        "laplace": np.exp(-distances),
        "cauchy": 1 / (1 + distances**2),
    }[name]
    np.testing.assert_allclose(kernel_matrix(name, 2.5, a, b), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["gaussian", "cauchy", "laplace"])
def test_it_finds_the_true_odds_with_far_fewer_vectors_than_an_svm(name):
    (points, labels, _), (others, _, chances) = rings(600, 0), rings(2_000, 1)
    kernel = kernel_matrix(name, 1.5, points, points)
    weights = fit_rvm(kernel, labels, 0.2, 32)
    found = expit(kernel_matrix(name, 1.5, others, points) @ weights[:-1] + weights[-1])
    assert np.abs(found - chances).mean() < 0.05
    assert np.count_nonzero(weights) < 0.15 * len(
        SVC(kernel="precomputed").fit(kernel, labels).support_
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_candidate_would_add_much_evidence(seed):
    """By Tipping & Faul's own equations, with C written out and inverted."""
    points, labels, _ = rings(200, seed)
    kernel = kernel_matrix("gaussian", 1.0, points, points)
    weights = fit_rvm(kernel, labels)
    candidates, used = np.column_stack([kernel, np.ones(200)]), weights != 0
    odds = candidates @ weights
    errors, spreads = labels - expit(odds), expit(odds) * expit(-odds)
    variances = weights[used] / (errors @ candidates[:, used])  # at the mode, the gradient is 0
    assert (variances > 0).all()
    c = np.diag(1 / spreads) + candidates[:, used] * variances @ candidates[:, used].T
    solved = np.linalg.solve(c, candidates[:, ~used])
    ratios = ((odds + errors / spreads) @ solved) ** 2 / np.sum(solved * candidates[:, ~used], 0)
    assert optimize.brentq(lambda x: (x - 1 - np.log(x)) / 2 - 0.3, 1, 9) > ratios.max() > 0.5


@pytest.mark.parametrize("length", [1e-3, 1, 1e3])
def test_separable_repeated_and_identical_points_give_finite_weights(length):
    points = np.repeat(rings(40, 0)[0], 3, axis=0)
    for each, labels in (points, points[:, 0] > 0), (0 * points, np.arange(120) % 4 == 0):
        for name in KERNELS:
            assert np.isfinite(fit_rvm(kernel_matrix(name, length, each, each), labels)).all()
