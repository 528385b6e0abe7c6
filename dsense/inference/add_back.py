"""Mixing some of the input back into the output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.levels import rms
from dsense.errors import DsenseError
from dsense.settings import unknown

_PURPOSES = ("listening", "asr")
# An enhancer's artefacts harm a recogniser more than light noise does, and some of the input hides
# them (Iwamoto et al. 2022). These points come from `benchmarks/recognisers.py tune`.
_ASR_SNRS_DB = (-6, 0, 9, 20)
_ASR_SHARES = (0.15, 0.22, 0.45, 1.0)


@dataclass(frozen=True)
class AddBack:
    """`floor` is the least share of the input's amplitude that the output has.

    `for_asr` raises the share with the input's SNR, until nearly clean audio is left as it is.
    """

    floor: float = 0.0
    for_asr: bool = False

    @classmethod
    def of(cls, max_attenuation_db: float | None, purpose: str = "listening") -> "AddBack":
        """From the user's options."""
        if (name := str(purpose).lower()) not in _PURPOSES:
            raise DsenseError(f"--for: {unknown('purpose', purpose, _PURPOSES)}")
        if max_attenuation_db is not None and not max_attenuation_db >= 0:
            raise DsenseError(
                f"The maximum attenuation must be 0 dB or more, such as 15; "
                f"not {max_attenuation_db:g}."
            )
        floor = 0.0 if max_attenuation_db is None else 10 ** (-max_attenuation_db / 20)
        return cls(floor, for_asr=name == "asr")

    @property
    def key(self) -> object:
        """Its part of an output's key, as a JSON value."""
        return [self.floor, _ASR_SNRS_DB, _ASR_SHARES] if self.for_asr else self.floor

    def share(self, enhanced: Sequence[NDArray], noisy: Sequence[NDArray]) -> float:
        """The input's share for one block, from the (sample,) channels that hear the same speech.

        The SNR is estimated as what the enhancer kept over what it removed.
        """
        if not self.for_asr:
            return self.floor
        kept = np.array(enhanced)
        removed = np.array(noisy) - kept
        removed -= removed.mean(axis=1, keepdims=True)  # a recogniser does not hear a DC offset
        snr_db = 20 * np.log10(rms(kept) / rms(removed))
        return max(self.floor, float(np.interp(snr_db, _ASR_SNRS_DB, _ASR_SHARES)))
