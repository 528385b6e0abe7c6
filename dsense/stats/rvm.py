"""The relevance vector machine, by fast marginal likelihood maximisation (Tipping & Faul 2003).

A move adds, re-estimates or deletes one vector. The paper scores every candidate and finds the
posterior's mode again for each move. This solver makes many moves in a round, on a shortlist of
candidates, under one Laplace approximation. If a round lowers the evidence, it tries fewer moves.

A weight's prior `variance` is the paper's 1 / alpha; it is 0 for an unused vector. `sparsity` and
`quality` are the paper's s and q. The candidates are the kernel's columns and a constant.
"""

from typing import NamedTuple

import numpy as np
import scipy  # which loads linalg only at first use
from numpy.typing import NDArray
from scipy.special import expit

from dsense.dsp.compiling import compiled

LEAST_GAIN = 0.02
"""In nats of evidence. A move that gains less is not made."""

_SHORTLIST, _PROBES = 48, 31
_MOST_MOVES, _MOST_ROUNDS = 64, 200
_NEWTON_STEPS = 25


class _Posterior(NamedTuple):
    """The posterior at its mode. `basis` is (vector, frame) and the log-`odds` are (frame,).
    `factor` is the Hessian's lower Cholesky factor. The other arrays are (vector,)."""

    vectors: NDArray
    basis: NDArray
    variances: NDArray
    weights: NDArray
    odds: NDArray
    factor: NDArray
    evidence: float


def fit_rvm(
    kernel: NDArray, labels: NDArray, vector_cost: float = 0.0, max_variance: float = np.inf
) -> NDArray:
    """Return sparse (frame + 1,) weights that give the log-odds. The last is the intercept.

    Parameters
    ----------
    kernel : (frame, frame) float32, symmetric
    labels : (frame,) bool
    vector_cost
        The nats of evidence that a vector must add to be used.
    max_variance
        The largest prior variance of a weight. With both defaults, this is Tipping's machine.
    """
    rng, n_moves, none = np.random.default_rng(0), _MOST_MOVES, np.empty(0)
    now = _mode(none.astype(int), np.empty((0, len(labels))), none, none, labels)
    for _ in range(_MOST_ROUNDS):
        listed = np.r_[now.vectors, _shortlist(kernel, labels, now, rng)]
        columns = _columns(kernel, listed)
        factors = _sparsity_and_quality(columns, labels, now)
        while n_moves:
            sparsity, quality, floors = (each.copy() for each in factors)
            variances = np.pad(now.variances, (0, len(listed) - len(now.vectors)))
            made = _move(sparsity, quality, floors, variances, n_moves, vector_cost, max_variance)
            kept = variances > 0
            weights = (variances * quality)[kept]
            tried = _mode(listed[kept], columns[kept], variances[kept], weights, labels)
            added = len(tried.vectors) - len(now.vectors)
            if made and tried.evidence - vector_cost * added > now.evidence:
                break
            n_moves = made // 2
        else:
            break
        now, n_moves = tried, min(2 * n_moves, _MOST_MOVES)
    result = np.zeros(len(labels) + 1)
    result[now.vectors] = now.weights
    return result


def _columns(kernel: NDArray, candidates: NDArray) -> NDArray:
    """The candidates' basis functions, as float64 (candidate, frame)."""
    columns = kernel[np.minimum(candidates, len(kernel) - 1)].astype(np.float64)
    columns[candidates == len(kernel)] = 1
    return columns


def _shortlist(
    kernel: NDArray, labels: NDArray, now: _Posterior, rng: np.random.Generator
) -> NDArray:
    """The unused candidates that seem to have the highest quality² / sparsity.

    Exact sparsities take a pass over the kernel for each vector in use. But a sparsity is the
    variance of a candidate's product with a draw from N(0, C⁻¹), and a few draws take one pass.
    """
    probs = expit(now.odds)
    spreads = probs * (1 - probs)
    draws = rng.standard_normal((_PROBES, len(labels))) * np.sqrt(spreads)
    priors = rng.standard_normal((_PROBES, len(now.vectors))) / np.sqrt(now.variances)
    probes = np.vstack([labels - probs, draws])
    gradients = probes @ now.basis.T - np.vstack([now.weights / now.variances, priors])
    probes -= (scipy.linalg.cho_solve((now.factor, True), gradients.T).T @ now.basis) * spreads
    squares = np.column_stack([probes.astype(np.float32) @ kernel, probes.sum(axis=1)]) ** 2
    ranked = np.argsort(-squares[0] / np.maximum(squares[1:].mean(axis=0), 1e-100))
    return ranked[~np.isin(ranked, now.vectors)][:_SHORTLIST]


def _sparsity_and_quality(
    columns: NDArray, labels: NDArray, now: _Posterior
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the paper's (candidate, candidate) S and (candidate,) Q, and the (candidate,) floors
    under which a sparsity is rounding error. `columns` starts with the vectors in use."""
    probs, n_vectors = expit(now.odds), len(now.vectors)
    weighted = columns * np.sqrt(probs * (1 - probs))
    gram, slopes = weighted @ weighted.T, columns @ (labels - probs)
    explained = scipy.linalg.solve_triangular(now.factor, gram[:n_vectors], lower=True)
    # The gradient would be 0 at an exact mode. With a wide kernel, what is left of it matters.
    gradient = slopes[:n_vectors] - now.weights / now.variances
    quality = slopes - scipy.linalg.solve_triangular(now.factor, gradient, lower=True) @ explained
    return gram - explained.T @ explained, quality, 1e-10 * np.diag(gram)


@compiled(nogil=True, error_model="numpy")
def _move(
    sparsity: NDArray,
    quality: NDArray,
    floors: NDArray,
    variances: NDArray,
    most: int,
    vector_cost: float,
    max_variance: float,
) -> int:
    """Make the best move, in place, up to `most` times. Return the number of moves made."""
    for count in range(most):
        best, best_gain, best_variance = -1, LEAST_GAIN, 0.0
        for i, now in enumerate(variances):
            rest = max(1 - now * sparsity[i, i], 1e-12)
            s, q = sparsity[i, i] / rest, quality[i] / rest
            if s <= floors[i]:
                continue
            wanted = min(max(q * q - s, 0.0) / (s * s), max_variance)
            worth = _evidence(s, q, wanted) - vector_cost
            gain = max(worth, 0.0) - (_evidence(s, q, now) - vector_cost if now else 0.0)
            if gain > best_gain:
                best, best_gain, best_variance = i, gain, wanted if worth > 0 else 0.0
        if best < 0:
            return count
        # Any move adds a multiple of the candidate's outer product to C.
        change = best_variance - variances[best]
        row = sparsity[best].copy()
        scaled = row * (change / (1 + change * row[best]))
        quality -= scaled * quality[best]
        for i in range(len(row)):
            for j in range(len(row)):
                sparsity[i, j] -= scaled[i] * row[j]
        variances[best] = best_variance
    return most


@compiled(inline="always")
def _evidence(s: float, q: float, variance: float) -> float:
    return 0.5 * (q * q * variance / (1 + variance * s) - np.log1p(variance * s))


def _mode(
    vectors: NDArray, basis: NDArray, variances: NDArray, weights: NDArray, labels: NDArray
) -> _Posterior:
    """Find the posterior's mode by Newton's method, starting from `weights`."""

    def loss(weights: NDArray, odds: NDArray) -> float:
        return np.logaddexp(0, odds).sum() - odds @ labels + 0.5 * weights @ (weights / variances)

    odds = weights @ basis
    for steps in range(_NEWTON_STEPS + 1):
        probs, before = expit(odds), loss(weights, odds)
        weighted = basis * np.sqrt(probs * (1 - probs))
        factor = np.linalg.cholesky(weighted @ weighted.T + np.diag(1 / variances))
        gradient = basis @ (labels - probs) - weights / variances
        step = scipy.linalg.cho_solve((factor, True), gradient)
        if step @ gradient < 1e-4 or steps == _NEWTON_STEPS:
            break
        shift = step @ basis
        while loss(weights + step, odds + shift) > before:
            step, shift = step / 2, shift / 2
        weights, odds = weights + step, odds + shift
    evidence = -before - np.log(np.diag(factor) * np.sqrt(variances)).sum()
    return _Posterior(vectors, basis, variances, weights, odds, factor, evidence)
