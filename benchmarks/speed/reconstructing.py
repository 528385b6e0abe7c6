"""The GMM reconstruction of rvm-2006 against the same equations in plain NumPy and SciPy."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from race import Result, compared, in_turns, read_pairs
from scipy.special import log_ndtr, ndtr, softmax

from dsense.dsp.gmm import POWER_FLOOR, Gmm, expectation, log_spectra, refine
from dsense.dsp.stft import Stft, power
from dsense.pipeline import Pipeline
from dsense.synthesis.reconstruction import hidden_speech

FITTED_UTTERANCES, TIMED_UTTERANCES = 40, 4
EM_PASSES = 10
NEGLIGIBLE = 1e-5  # of a frame's posterior
TOLERANCE_DB = -60


def plain_hidden_speech(observed: NDArray, reliability: NDArray, speech: Gmm) -> NDArray:
    """`hidden_speech`, in magnitude. Like it, this skips the negligible components' means.

    A frame at a time, since (component, frequency) arrays fit in the cache and larger ones do not.
    """
    weights, spreads = speech.weights, np.sqrt(speech.variances)
    hidden = np.empty(observed.shape)
    for frame, (seen, trust) in enumerate(zip(observed, reliability, strict=True)):
        z = (seen - speech.means) / spreads
        densities, below = np.exp(-0.5 * z * z) / spreads, ndtr(z)
        cells = trust / (weights @ densities) * densities + (1 - trust) / (weights @ below) * below
        with np.errstate(divide="ignore"):
            posterior = softmax(np.log(weights) + np.log(cells).sum(axis=1))
        kept = posterior > NEGLIGIBLE
        z, half = z[kept], spreads[kept] / 2
        means = np.exp(half * (half / 2 - z) + log_ndtr(z - half) - log_ndtr(z))
        hidden[frame] = posterior[kept] @ means
    return hidden


def fitted_mixture(frames: NDArray, components: int) -> Gmm:
    seeds = np.random.default_rng(0).choice(frames, components)
    passes = refine(seeds, lambda mixture: expectation(frames, mixture))
    return next(itertools.islice(passes, EM_PASSES - 1, None))[0]


def observed_and_reliability(noisy: NDArray, clean: NDArray, stft: Stft) -> tuple[NDArray, NDArray]:
    """The reliability is soft, as an RVM's is: the speech's share of each cell's power."""
    cells, speech, noise = (power(stft.analyse(x)) + 1e-12 for x in (noisy, clean, noisy - clean))
    return np.log(np.maximum(cells / speech.mean(), POWER_FLOOR)), speech / (speech + noise)


def races(folder: Path) -> Iterator[Result]:
    pipeline = Pipeline.load("rvm-2006")
    stft = pipeline.stft
    pairs = read_pairs(folder, FITTED_UTTERANCES + TIMED_UTTERANCES, stft.sample_rate_hz)
    frames = np.concatenate([log_spectra(clean, stft) for _, clean in pairs[-FITTED_UTTERANCES:]])
    speech = fitted_mixture(frames, pipeline.synthesis.components)
    inputs = [observed_and_reliability(*pair, stft) for pair in pairs[:TIMED_UTTERANCES]]
    ours, peer = in_turns(
        lambda cells: hidden_speech(*cells, speech, "magnitude"),
        lambda cells: plain_hidden_speech(*cells, speech),
        inputs,
    )
    found, expected = np.concatenate(ours.outputs), np.concatenate(peer.outputs)
    error_db = 10 * np.log10(np.sum((found - expected) ** 2) / np.sum(expected**2))
    speed = len(found) * stft.hop_seconds / ours.seconds
    remark = f"{speed:.0f}x real time; the same to {-error_db:.0f} dB"
    is_same = error_db <= TOLERANCE_DB
    yield compared("GMM reconstruction", "NumPy and SciPy", ours, peer, 10, remark, is_same)
