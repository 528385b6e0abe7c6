"""Mixing some of the input back into the output."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import NDArray

from dsense.errors import DsenseError


@dataclass(frozen=True)
class AddBack:
    """`floor` is the least share of the input's amplitude that the output has."""

    floor: float = 0.0

    @classmethod
    def of(cls, max_attenuation_db: float | None, purpose: str = "listening") -> "AddBack":
        """From the user's options."""
        if max_attenuation_db is None:
            return cls()
        if not max_attenuation_db >= 0:
            raise DsenseError(
                f"The maximum attenuation must be 0 dB or more, such as 15; "
                f"not {max_attenuation_db:g}."
            )
        return cls(10 ** (-max_attenuation_db / 20))

    @property
    def key(self) -> object:
        """Its part of an output's key, as a JSON value."""
        return self.floor

    def share(self, enhanced: Sequence[NDArray], noisy: Sequence[NDArray], rate_hz: int) -> float:
        """The input's share for one block, from its channels, each (sample,)."""
        return self.floor
