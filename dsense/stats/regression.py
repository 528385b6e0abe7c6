"""A small, smooth regression: a linear term and one layer of tanh units."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Regression(NamedTuple):
    """Inputs are held between `low` and `high`, the range of the fit, so nothing extrapolates."""

    low: NDArray  # (input,)
    high: NDArray
    linear: NDArray  # (input, output)
    bias: NDArray  # (output,)
    to_hidden: NDArray  # (input, hidden)
    hidden_bias: NDArray
    from_hidden: NDArray  # (hidden, output)

    @classmethod
    def named(cls, name: str, arrays: Mapping[str, NDArray]) -> "Regression":
        return cls(*(arrays[f"{name}.{field}"] for field in cls._fields))

    def arrays(self, name: str) -> dict[str, NDArray]:
        """As `named` takes them."""
        return {f"{name}.{field}": array for field, array in self._asdict().items()}

    def predict(self, inputs: NDArray) -> NDArray:
        """Map (..., input) to (..., output)."""
        inputs = np.clip(inputs, self.low, self.high)
        hidden = np.tanh(inputs @ self.to_hidden + self.hidden_bias)
        return inputs @ self.linear + self.bias + hidden @ self.from_hidden
