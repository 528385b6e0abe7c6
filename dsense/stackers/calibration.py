"""Turning SVM margins into probabilities, by a logistic curve for each output (Platt scaling)."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from dsense.stackers.svm_solver import Examples, blocks

_MARGINS = np.linspace(-4, 4, 161)
# Where the evidence is thin, the curve leans towards one with the squared hinge's own slope at 0.
_PRIOR_CURVE, _PRIOR_FRAMES = expit(2 * _MARGINS), 2.0
_NEWTON_STEPS = 50


def margin_histograms(examples: Examples, weights: NDArray) -> tuple[NDArray]:
    """(label, output, margin) total cost, for (output, feature) weights; label 1 is positive."""
    outputs, shape = np.arange(len(weights)), (2, len(weights), len(_MARGINS))
    totals, step = np.zeros(np.prod(shape)), _MARGINS[1] - _MARGINS[0]
    for features, targets in blocks(examples, outputs):
        nearest = np.rint((features @ weights.T - _MARGINS[0]) / step).astype(int)
        places = np.ravel_multi_index(((targets > 0).astype(int), outputs, nearest), shape, "clip")
        totals += np.bincount(places.ravel(), np.abs(targets).ravel(), len(totals))
    return (totals.reshape(shape),)


def logistic_curves(histograms: NDArray) -> NDArray:
    """(output, 2) slope and intercept of the log-odds, from `margin_histograms`."""
    prior = _PRIOR_FRAMES / len(_MARGINS)
    positives, totals = histograms[1] + prior * _PRIOR_CURVE, histograms.sum(axis=0) + prior
    terms = np.stack([_MARGINS, np.ones_like(_MARGINS)], axis=1)
    curves = np.zeros((len(totals), 2))
    for _ in range(_NEWTON_STEPS):
        chances = expit(curves @ terms.T)
        gradients = (totals * chances - positives) @ terms
        hessians = np.einsum("om,mi,mj->oij", totals * chances * (1 - chances), terms, terms)
        curves -= np.clip(np.linalg.solve(hessians, gradients[..., None])[..., 0], -1, 1)
    return curves
