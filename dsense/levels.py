"""The level around each frame, so that one talker or passage does not set another's."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

_WINDOW_SECONDS = 4


def local_mean(values: NDArray, counts: NDArray, hop_seconds: float) -> NDArray:
    """(frame,) mean of the nearby (frame,) `values`, of which bool `counts` says which count;
    0 where none does."""
    window = np.ones(2 * round(_WINDOW_SECONDS / 2 / hop_seconds) + 1)
    # Not a running sum, in which a loud passage would leave rounding error for a quiet one.
    sums, sizes = convolve1d([values * counts, counts], window, mode="constant")
    return sums / np.maximum(sizes, 1)
