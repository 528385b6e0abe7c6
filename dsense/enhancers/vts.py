"""Vector Taylor series enhancement (Moreno 1996) and its indirect form (Le Roux & Hershey 2012).

In log power, noisy = logaddexp(speech, noise). Speech is a Gaussian mixture, noise one Gaussian per
time-frequency bin, and the sum is linearised at each component's mean.
"""

import functools
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsense.dsp import gmm
from dsense.dsp.compiling import inline, kernel
from dsense.dsp.fast_math import ONE, log
from dsense.dsp.gmm import Gmm, SpeechPrior
from dsense.dsp.stft import Stft
from dsense.enhancers.base import GainEnhancer, Segment
from dsense.enhancers.noise import track_noise
from dsense.fs.content import file_digest
from dsense.fs.paths import PathSetting, stamp

# Noise power is exponential: these are the bias and the variance of its logarithm.
_LOG_NOISE_BIAS = -np.euler_gamma
_LOG_NOISE_VARIANCE = np.float32(np.pi**2 / 6)
_NEGLIGIBLE_NATS = 12.0
_BINS_PER_LOG = 12  # the product of this many variances fits float32, and needs only one logarithm


class Vts(GainEnhancer):
    """Estimates the speech with a GMM of clean speech.

    `prior` is a file from `dsense prior` that replaces the bundled GMM. `error_variance` is the
    variance of the linearisation error, in squared nats.
    """

    version: ClassVar[int] = 1

    prior: PathSetting | None = None
    error_variance: float = Field(default=0.01, gt=0, le=10)

    @property
    def stft(self) -> Stft:
        return self._loaded()[0].stft

    def check(self) -> None:
        self._loaded()

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"prior": self._loaded()[1]}

    def gain(self, noisy_power: NDArray, segment: Segment) -> NDArray:
        speech, _ = self._estimates(noisy_power, segment)
        return np.exp(np.minimum(speech, 0) / 2)

    def _estimates(self, noisy_power: NDArray, segment: Segment) -> tuple[NDArray, NDArray]:
        prior, content = self._loaded()

        def estimate() -> tuple[NDArray, NDArray]:
            noise = track_noise(noisy_power, prior.stft.hop_seconds)
            # The prior's speech has a mean power of 1, as the input has here. Taking the
            # noise out of that level first scored no better.
            return log_power_ratios(
                np.maximum(noisy_power, gmm.POWER_FLOOR),
                np.maximum(noise, gmm.POWER_FLOOR),
                prior.mixture,
                self.error_variance,
            )

        return segment.shared((log_power_ratios, content, self.error_variance), estimate)

    def _loaded(self) -> tuple[SpeechPrior, str]:
        path = self.prior or gmm.BUNDLED
        return _load_prior(path, stamp(path) if path.exists() else "")


class IndirectVts(Vts):
    """Estimates the noise and subtracts it. Each bin keeps at least `min_power_ratio`."""

    min_power_ratio: float = Field(default=0.003, ge=0, le=1)

    def gain(self, noisy_power: NDArray, segment: Segment) -> NDArray:
        _, noise = self._estimates(noisy_power, segment)
        return np.sqrt(np.maximum(1 - np.exp(np.minimum(noise, 0)), self.min_power_ratio))


@functools.lru_cache(maxsize=4)
def _load_prior(path: Path, _stamp: str) -> tuple[SpeechPrior, str]:
    return SpeechPrior.load(path), file_digest(path)


def log_power_ratios(
    noisy_power: NDArray, noise_power: NDArray, speech: Gmm, error_variance: float
) -> tuple[NDArray, NDArray]:
    """Return the posterior means of ln(speech / noisy) and ln(noise / noisy).

    All four arrays are (frame, frequency). The powers are positive, and scaled as the GMM's data.
    """
    observed = np.log(noisy_power).astype(np.float32)
    noise_means = (np.log(noise_power) + _LOG_NOISE_BIAS).astype(np.float32)
    means, variances = speech.means.astype(np.float32), speech.variances.astype(np.float32)
    error = np.float32(error_variance)
    speech_levels, noise_levels = np.exp(means), np.exp(noise_means)
    scores = _log_likelihoods(
        observed, noise_levels, speech_levels.T.copy(), variances.T.copy(), error
    ) + np.log(speech.weights)
    scores -= scores.max(axis=1, keepdims=True)
    posterior = np.where(scores > -_NEGLIGIBLE_NATS, np.exp(scores), 0).astype(np.float32)
    posterior /= posterior.sum(axis=1, keepdims=True)
    speech_steps, noise_steps = _corrections(
        observed, noise_levels, speech_levels, variances, error, posterior
    )
    return posterior @ means + speech_steps - observed, noise_means + noise_steps - observed


@inline
def _linearise(
    observed: np.float32,
    speech: np.float32,
    noise: np.float32,
    variance: np.float32,
    error: np.float32,
) -> tuple[np.float32, np.float32, np.float32]:
    """The slope towards speech, and the observation's residual and variance."""
    slope = speech / (speech + noise)
    spread = slope * slope * variance + (ONE - slope) * (ONE - slope) * _LOG_NOISE_VARIANCE
    return slope, observed - log(speech + noise), spread + error


@kernel
def _log_likelihoods(
    observed: NDArray, noise: NDArray, speech: NDArray, variances: NDArray, error: np.float32
) -> NDArray:
    """(frame, component), less a constant; `speech` and `variances` are (frequency, component)."""
    scores = np.zeros((len(observed), speech.shape[1]), np.float32)
    (n_bins, n_components), half = speech.shape, np.float32(0.5)
    spreads = np.ones(n_components, np.float32)
    for first in range(0, n_bins, _BINS_PER_LOG):
        for frame in range(len(observed)):
            score = scores[frame]
            for k in range(first, min(first + _BINS_PER_LOG, n_bins)):
                seen, level = observed[frame, k], noise[frame, k]
                for c in range(n_components):
                    _, residual, spread = _linearise(
                        seen, speech[k, c], level, variances[k, c], error
                    )
                    score[c] -= half * residual * residual / spread
                    spreads[c] *= spread
            for c in range(n_components):
                score[c] -= half * log(spreads[c])
                spreads[c] = ONE
    return scores


@kernel
def _corrections(
    observed: NDArray,
    noise: NDArray,
    speech: NDArray,
    variances: NDArray,
    error: np.float32,
    posterior: NDArray,
) -> tuple[NDArray, NDArray]:
    """How far the observation moves speech and noise from their means: two (frame, frequency)."""
    speech_steps = np.zeros(observed.shape, np.float32)
    noise_steps = np.zeros(observed.shape, np.float32)
    for frame in range(len(observed)):
        for c in range(len(speech)):
            weight = posterior[frame, c]
            if weight == 0:
                continue
            for k in range(observed.shape[1]):
                slope, residual, spread = _linearise(
                    observed[frame, k], speech[c, k], noise[frame, k], variances[c, k], error
                )
                pull = weight * residual / spread
                speech_steps[frame, k] += pull * slope * variances[c, k]
                noise_steps[frame, k] += pull * (ONE - slope) * _LOG_NOISE_VARIANCE
    return speech_steps, noise_steps
