"""Reconstruct the time-frequency bins that a mask hides, from a GMM of clean log spectra.

A bin's `reliability` is the probability that speech dominates it. Where noise dominates, the
observed power is an upper bound on the speech, so the estimate is a truncated Gaussian's mean.
"""

from typing import Annotated, Literal

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from scipy.special import erfcx, softmax

from dsense.dsp.compiling import inline, kernel
from dsense.dsp.fast_math import ONE, decay, log
from dsense.dsp.gmm import POWER_FLOOR, Gmm
from dsense.dsp.levels import local_mean
from dsense.dsp.stft import power
from dsense.settings import ANY_CASE
from dsense.stackers.base import Prediction
from dsense.synthesis.base import Synthesis

Estimate = Literal["magnitude", "log", "unbounded"]

_NEGLIGIBLE = 1e-5  # components with a smaller posterior are skipped
_LOWEST_LEVEL = 0.03  # relative to the chunk's level, so that a pause is not a quiet talker
_FRAMES_AT_ONCE = 2_048
_DENSITY = np.float32(1 / np.sqrt(2 * np.pi))
_NATS_PER_DB = np.float32(np.log(10) / 10)
_ZERO, _HALF = np.float32(0), np.float32(0.5)


class Reconstruction(Synthesis):
    """Fills in hidden bins. The `estimate` minimises the error in "magnitude" or "log" power.

    "unbounded" is like "log", but ignores the upper bounds, so a hidden bin may become louder.
    """

    components: int = Field(default=512, ge=1, le=4_096)
    passes: PositiveInt = 20
    seed: int = Field(default=0, ge=0)
    estimate: Annotated[Estimate, ANY_CASE] = "magnitude"

    def spectrum(self, prediction: Prediction, speech: Gmm | None) -> NDArray:
        assert speech
        noisy, stft = prediction.spectra.noisy, prediction.spectra.stft
        return noisy * self.gain(noisy, prediction.reliability, speech, stft.hop_seconds)

    def gain(
        self, noisy: NDArray, reliability: NDArray, speech: Gmm, hop_seconds: float
    ) -> NDArray:
        """Map complex `noisy` and `reliability`, both (frame, frequency), to an amplitude gain.

        The GMM's speech has a mean power of 1, so the input is scaled by its nearby reliable bins.
        """
        powers = power(noisy).astype(np.float64)
        kept, sounding = np.mean(reliability * powers, axis=1), powers.max(axis=1) > 0
        if not kept.any():
            return np.zeros(noisy.shape, np.float32)
        lowest = _LOWEST_LEVEL * kept[sounding].mean()
        levels = np.maximum(local_mean(kept, sounding, hop_seconds), lowest)
        observed = np.log(np.maximum(powers / levels[:, None], POWER_FLOOR))
        hidden = hidden_speech(observed, reliability, speech, self.estimate)
        if self.estimate == "magnitude":
            return reliability + (1 - reliability) * hidden
        return np.exp((1 - reliability) * hidden / 2)


def hidden_speech(
    observed: NDArray, reliability: NDArray, speech: Gmm, estimate: Estimate
) -> NDArray:
    """Estimate the speech in each time-frequency bin, assuming that noise hides it.

    Parameters
    ----------
    observed : (frame, frequency)
        Natural-log power, on the GMM's scale.
    reliability : (frame, frequency)

    Returns
    -------
    (frame, frequency) float32
        For "magnitude", the expected ratio of the speech's magnitude to the observed magnitude.
        Otherwise, the expected natural log of the ratio of their powers.
    """
    means, spreads = speech.means.astype(np.float32), np.sqrt(speech.variances, dtype=np.float32)
    weights, bounded = speech.weights.astype(np.float32), estimate != "unbounded"
    by_bin = means.T.copy(), (1 / spreads).T.copy()
    estimates = np.empty(observed.shape, np.float32)
    for start in range(0, len(observed), _FRAMES_AT_ONCE):
        chunk = slice(start, start + _FRAMES_AT_ONCE)
        seen, reliable = observed[chunk].astype(np.float32), reliability[chunk].astype(np.float32)
        scores = _log_likelihoods(seen, reliable, weights, *by_bin, bounded)
        posterior = softmax(scores + np.log(speech.weights), axis=1).astype(np.float32)
        if bounded:
            estimates[chunk] = _truncated(seen, posterior, means, spreads, estimate == "log")
        else:
            estimates[chunk] = posterior @ means - seen
    return estimates


def _mills_ratio_over_t(t: NDArray) -> NDArray:
    return np.sqrt(np.pi / 2) * erfcx(4 * (1 / t - 1) / np.sqrt(2)) / t


# Compiled code evaluates this polynomial in t = 4 / (4 + |z|), because it cannot call SciPy.
_POLYNOMIAL = Chebyshev.interpolate(_mills_ratio_over_t, 8, [0, 1]).convert(kind=Polynomial)
_MILLS = tuple(_POLYNOMIAL.coef.astype(np.float32)[::-1])


@inline
def _mills_ratio(z: np.float32) -> np.float32:
    """The standard normal's tail beyond |z|, over its density at z; within a relative 2e-5."""
    t, total = np.float32(4) / (np.float32(4) + abs(z)), _ZERO
    for coefficient in _MILLS:
        total = total * t + coefficient
    return total * t


@kernel
def _log_likelihoods(
    observed: NDArray,
    reliability: NDArray,
    weights: NDArray,
    means: NDArray,
    precisions: NDArray,
    bounded: bool,
) -> NDArray:
    """The (frame, component) log-likelihoods, up to a constant for each frame.

    `means` and `precisions` (1 / standard deviation) are (frequency, component). Densities are
    relative to that of the bin's nearest component, and are at least exp(-50) of it.
    """
    scores = np.zeros((len(observed), len(weights)), np.float32)
    densities, cdf = np.empty(len(weights), np.float32), np.empty(len(weights), np.float32)
    for k in range(len(means)):
        mean, precision = means[k], precisions[k]
        for frame in range(len(observed)):
            seen, reliable, score = observed[frame, k], reliability[frame, k], scores[frame]
            nearest, above = np.int32(2**31 - 1), np.int32(0)
            for c in range(len(weights)):
                z = (seen - mean[c]) * precision[c]
                # Positive floats sort as their bits do, and a minimum of integers vectorises.
                nearest = np.int32(min(nearest, np.float32(_HALF * z * z).view(np.int32)))
                above = np.int32(above | np.int32(z > 0))
            least = np.int32(nearest).view(np.float32)
            scale = decay(least) if above else ONE  # under every mean, the tails stay relative
            mean_density = mean_cdf = _ZERO
            for c in range(len(weights)):
                z = (seen - mean[c]) * precision[c]
                height = decay(_HALF * z * z - least)
                tail = _DENSITY * scale * height * _mills_ratio(z)
                densities[c], cdf[c] = height * precision[c], ONE - tail if z > 0 else tail
                mean_density += weights[c] * densities[c]
                mean_cdf += weights[c] * cdf[c]
            if bounded:  # each is divided by its mean, since one is a density and one is not
                present, hidden, rest = reliable / mean_density, (ONE - reliable) / mean_cdf, 0.0
            else:  # the density is per dB
                absolute = decay(least) * _DENSITY * _NATS_PER_DB
                present, hidden, rest = (
                    reliable * absolute if reliable < 1 else ONE,
                    _ZERO,
                    1 - reliable,
                )
            floor = np.float32(rest + 1e-36)
            for c in range(len(weights)):
                score[c] += log(present * densities[c] + hidden * cdf[c] + floor)
    return scores


@inline
def _scaled_cdf(z: np.float32) -> np.float32:
    """The standard normal's distribution function, times exp(z² / 2) where z is negative."""
    tail = _DENSITY * _mills_ratio(z)
    return ONE - tail * decay(_HALF * z * z) if z > 0 else tail


@inline
def _excess(z: np.float32) -> np.float32:
    """z² / 2 where z is positive: the part of the density's exponent that is not scaled away."""
    return _HALF * z * max(z, _ZERO)


@kernel
def _truncated(
    observed: NDArray, posterior: NDArray, means: NDArray, spreads: NDArray, in_log: bool
) -> NDArray:
    """`hidden_speech`, for (frame, component) `posterior` and (component, frequency) Gaussians."""
    totals = np.zeros(observed.shape, np.float32)
    for frame in range(len(observed)):
        seen, total = observed[frame], totals[frame]
        for c in range(len(means)):
            weight = posterior[frame, c]
            if weight <= _NEGLIGIBLE:
                continue
            mean, spread = means[c], spreads[c]
            for k in range(len(seen)):
                z = (seen[k] - mean[k]) / spread[k]
                cdf = _scaled_cdf(z)
                if in_log:
                    value = -spread[k] * (z + _DENSITY * decay(_excess(z)) / cdf)
                else:  # a log-normal's partial mean
                    shifted = z - _HALF * spread[k]
                    value = decay(_excess(z) - _excess(shifted)) * _scaled_cdf(shifted) / cdf
                total[k] += weight * value
    return totals
