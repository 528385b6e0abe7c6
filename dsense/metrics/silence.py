"""What the metrics count as silent or muted."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MUTED_POWER = 1e-6  # audio 60 dB below what it is compared with counts as muted
_SILENT_POWER = 1e-8  # -80 dBFS, which dither stays under
_FRAME_SECONDS, _GAP_FRAMES = 0.02, 25


def is_silent(samples: NDArray) -> bool:
    """Whether (sample,) audio with a full scale of 1 is below -80 dBFS."""
    return bool(samples.var(dtype=np.float64) < _SILENT_POWER)


def are_in_use(powers: ArrayLike) -> NDArray:
    """Which parts of a recording, such as its channels, are within 60 dB of the loudest part.

    >>> are_in_use([0.01, 1e-10, 0.001]).tolist()
    [True, False, True]
    """
    return np.asarray(powers) >= MUTED_POWER * np.max(powers)


def in_gaps(samples: NDArray, rate_hz: int) -> NDArray:
    """Mark each (sample,) that lies in 0.5 s or more of audio 60 dB below the mean power."""
    from scipy.ndimage import binary_opening  # slow to import

    size = round(_FRAME_SECONDS * rate_hz)
    frames = np.pad(samples, (0, -len(samples) % size), "edge").reshape(-1, size)
    is_muted = frames.var(axis=1) < MUTED_POWER * samples.var()
    return binary_opening(is_muted, np.ones(_GAP_FRAMES)).repeat(size)[: len(samples)]
