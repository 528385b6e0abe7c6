"""Weiss & Ellis's measures of a mask, as sums that add up over recordings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from dsense.dsp.masks import speech_exceeds_noise
from dsense.dsp.stft import power

_LOWEST_RATIO = 1e-10  # so that a perfect estimate scores 100 dB


def magnitude_snr(clean: NDArray, estimate: NDArray) -> float:
    """In dB, for two spectra of the same shape. Phase plays no part."""
    error = np.sum((np.abs(clean) - np.abs(estimate)) ** 2, dtype=np.float64)
    return -10 * float(np.log10(max(error / power(clean).sum(dtype=np.float64), _LOWEST_RATIO)))


def mutual_information(counts: NDArray) -> float:
    """In bits, between the rows and the columns of a table of counts."""
    joint = counts / counts.sum()
    return float(rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum() / np.log(2))


@dataclass(frozen=True)
class MaskErrors:
    """The errors of a binary mask, which can be added up over blocks.

    `counts` is a (frequency, truth, mask, other mask) table of time-frequency bins.
    """

    n_blocks: int
    counts: NDArray
    sums: Mapping[str, float]

    @classmethod
    def of(
        cls,
        clean: NDArray,
        noisy: NDArray,
        mask: NDArray,
        other: NDArray,
        snrs: Mapping[str, float],
    ) -> Self:
        """For two complex spectra and two bool masks, all (frame, frequency)."""
        truth = speech_exceeds_noise(clean, noisy)
        kinds = 8 * np.arange(truth.shape[1]) + 4 * truth + 2 * mask + other
        counts = np.bincount(kinds.ravel(), minlength=8 * truth.shape[1]).reshape(-1, 2, 2, 2)
        noise, speech = power(noisy - clean), power(clean)
        shares = {
            "noise_added": float(noise[mask & ~truth].sum() / (noise.sum() or 1)),
            "speech_deleted": float(speech[truth & ~mask].sum() / speech.sum()),
        }
        return cls(1, counts, {**shares, **snrs})

    def __add__(self, other: "MaskErrors") -> "MaskErrors":
        sums = {name: value + other.sums[name] for name, value in self.sums.items()}
        return MaskErrors(self.n_blocks + other.n_blocks, self.counts + other.counts, sums)

    def accuracy_by_frequency(self) -> NDArray:
        table = self.counts.sum(axis=3)
        return np.trace(table, axis1=1, axis2=2) / table.sum(axis=(1, 2))

    def speech_by_frequency(self) -> NDArray:
        """(frequency,) share of bins that hold speech: the accuracy of keeping every bin."""
        return self.counts[:, 1].sum(axis=(1, 2)) / self.counts.sum(axis=(1, 2, 3))

    def measures(self) -> dict[str, float]:
        """False accepts are a share of the noise bins, and false rejects of the speech bins.
        Energies and SNRs are means over blocks."""
        both = self.counts.sum(axis=0)
        table = both.sum(axis=2)
        return {
            "accuracy": float(np.trace(table) / table.sum()),
            "false_accepts": float(table[0, 1] / max(table[0].sum(), 1)),
            "false_rejects": float(table[1, 0] / max(table[1].sum(), 1)),
            "information_bits": mutual_information(table),
            "joint_information_bits": mutual_information(both.reshape(2, 4)),
            **{name: total / self.n_blocks for name, total in self.sums.items()},
        }
