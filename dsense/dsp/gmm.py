"""A Gaussian mixture model (GMM) of clean log spectra, with diagonal covariances."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft, power
from dsense.errors import DsenseError
from dsense.fs.content import UNREADABLE, read_arrays

FORMAT_VERSION = 1
BUNDLED = Path(__file__).parent.parent / "data" / "speech-prior.npz"
POWER_FLOOR = 1e-8  # relative to the mean power; keeps the logarithm of an empty band finite
VARIANCE_FLOOR = 0.05  # about 1 dB squared
_FRAMES_AT_ONCE = 1_024
_NEGLIGIBLE_NATS = 50  # smaller odds would give subnormal products, which are slow

Statistics = tuple[NDArray, NDArray, NDArray, float]


@dataclass(frozen=True)
class Gmm:
    """`weights` is (component,); `means` and `variances` are (component, frequency)."""

    weights: NDArray
    means: NDArray
    variances: NDArray


@dataclass(frozen=True)
class SpeechPrior:
    """A GMM of `log_spectra`, and the STFT that it was trained with."""

    mixture: Gmm
    stft: Stft

    def as_bytes(self) -> bytes:
        """Return the content of a .npz file for `load`."""
        archive = io.BytesIO()
        np.savez(
            archive,
            format_version=FORMAT_VERSION,
            stft=self.stft.model_dump_json(),
            **{name: array.astype(np.float32) for name, array in vars(self.mixture).items()},
        )
        return archive.getvalue()

    @classmethod
    def load(cls, path: Path) -> "SpeechPrior":
        """Read a file that `dsense prior` wrote."""
        try:
            saved = read_arrays(path)
            if saved["format_version"] > FORMAT_VERSION:
                raise DsenseError(f"{path}: written by a newer dsense. Upgrade dsense.")
            mixture = Gmm(saved["weights"], saved["means"], saved["variances"])
            return cls(mixture, Stft.model_validate_json(str(saved["stft"])))
        except UNREADABLE as error:
            raise DsenseError(
                f"{path}: not a speech prior ({error}). Make one with `dsense prior`."
            ) from None


def log_spectra(speech: NDArray, stft: Stft) -> NDArray:
    """Map (sample,) to (frame, frequency) natural-log power, scaled to a mean power of 1.

    Frames of digital silence are left out.
    """
    powers = power(stft.analyse(speech.astype(np.float64)))
    powers = powers[powers.any(axis=1)]
    level = powers.mean() if powers.size else 1.0
    return np.log(np.maximum(powers / level, POWER_FLOOR)).astype(np.float32)


def expectation(frames: NDArray, mixture: Gmm) -> Statistics:
    """Run the E step of EM on (frame, frequency) data. Results for parts of the data add up.

    Returns the (component,) counts, the (component, frequency) sums and sums of squares, and the
    log-likelihood of all frames in nats.
    """
    # The frames may be float32. Centring them first keeps the rounding error of the products low.
    centre = (mixture.weights @ mixture.means).astype(frames.dtype)
    means, precisions = mixture.means - centre, 1 / mixture.variances
    offsets = np.log(mixture.weights) - 0.5 * np.sum(
        np.log(2 * np.pi * mixture.variances) + means**2 * precisions, axis=1
    )
    slopes = np.column_stack([means * precisions, -0.5 * precisions, offsets]).astype(frames.dtype)
    moments, log_likelihood = np.zeros(slopes.shape), 0.0
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        block = frames[start : start + _FRAMES_AT_ONCE] - centre
        terms = np.hstack([block, block**2, np.ones_like(block[:, :1])])
        joint = terms @ slopes.T
        highest = joint.max(axis=1, keepdims=True)
        joint -= highest
        odds = np.exp(np.maximum(joint, -_NEGLIGIBLE_NATS, out=joint), out=joint)
        totals = odds.sum(axis=1, keepdims=True)
        log_likelihood += float(np.sum(highest + np.log(totals), dtype=np.float64))
        moments += odds.T @ (terms / totals)
    (sums, squares), counts = np.hsplit(moments[:, :-1], 2), moments[:, -1]
    shifted = sums + counts[:, None] * centre
    return counts, shifted, squares + (sums + shifted) * centre, log_likelihood


def maximisation(statistics: Statistics) -> Gmm:
    """Run the M step of EM: return the GMM that best fits the results of `expectation`."""
    counts, sums, squares, _ = statistics
    counts = np.maximum(counts, 1e-10)
    means = sums / counts[:, None]
    variances = np.maximum(squares / counts[:, None] - means**2, VARIANCE_FLOOR)
    return Gmm(counts / counts.sum(), means, variances)


def refine(
    seeds: NDArray, statistics_of: Callable[[Gmm], Statistics]
) -> Iterator[tuple[Gmm, float]]:
    """Run EM from (component, frequency) initial means, for as long as the caller iterates.

    Yields each new GMM, and the mean log-likelihood per frame of the GMM before it.
    """
    means = seeds.astype(np.float64)
    # Broad, equal components make the first pass a soft k-means step.
    variances = np.full(means.shape, 100.0)
    mixture = Gmm(np.full(len(means), 1 / len(means)), means, variances)
    while True:
        statistics = statistics_of(mixture)
        mixture = maximisation(statistics)
        yield mixture, statistics[3] / statistics[0].sum()
