"""A diagonal Gaussian mixture over clean log spectra, fitted from sums over partitions."""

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
POWER_FLOOR = 1e-8  # of the mean cell; keeps the logarithm of an empty band finite
VARIANCE_FLOOR = 0.05  # about 1 dB squared
_FRAMES_AT_ONCE = 1_024
_NEGLIGIBLE_NATS = 50  # any further, and products would be subnormal, which is slow

Statistics = tuple[NDArray, NDArray, NDArray, float]


@dataclass(frozen=True)
class Gmm:
    """`weights` is (component,); `means` and `variances` are (component, frequency)."""

    weights: NDArray
    means: NDArray
    variances: NDArray


@dataclass(frozen=True)
class SpeechPrior:
    """A mixture over `log_spectra`, with the framing that it holds for."""

    mixture: Gmm
    stft: Stft

    def as_bytes(self) -> bytes:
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
    """Map (sample,) to (frame, frequency) natural-log power, scaled to a mean cell power of 1.

    Frames of digital silence are left out.
    """
    cells = power(stft.analyse(speech.astype(np.float64)))
    cells = cells[cells.any(axis=1)]
    level = cells.mean() if cells.size else 1.0
    return np.log(np.maximum(cells / level, POWER_FLOOR)).astype(np.float32)


def expectation(frames: NDArray, mixture: Gmm) -> Statistics:
    """EM's sufficient statistics for (frame, frequency); those of partitions add up.

    Returns
    -------
    counts : (component,)
    sums, squares : (component, frequency)
    log_likelihood
        Summed over frames, in nats.
    """
    # Products are in the frames' precision, so they are taken about the middle, where less cancels.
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
    counts, sums, squares, _ = statistics
    counts = np.maximum(counts, 1e-10)
    means = sums / counts[:, None]
    variances = np.maximum(squares / counts[:, None] - means**2, VARIANCE_FLOOR)
    return Gmm(counts / counts.sum(), means, variances)


def refine(
    seeds: NDArray, statistics_of: Callable[[Gmm], Statistics]
) -> Iterator[tuple[Gmm, float]]:
    """Run EM from (component, frequency) seed frames, for as long as the caller iterates.

    Yields each new mixture, and the mean log-likelihood per frame of the one before it.
    """
    means = seeds.astype(np.float64)
    # Broad, equal components make the first pass a soft k-means step.
    variances = np.full(means.shape, 100.0)
    mixture = Gmm(np.full(len(means), 1 / len(means)), means, variances)
    while True:
        statistics = statistics_of(mixture)
        mixture = maximisation(statistics)
        yield mixture, statistics[3] / statistics[0].sum()
