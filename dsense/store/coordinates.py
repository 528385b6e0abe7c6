"""The coordinates that follow from a store's rows and its description."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dsense.store import columns
from dsense.store.description import Description
from dsense.store.layout import Row


def derived_coordinates(
    rows: Sequence[Row], described: Description
) -> dict[str, tuple[str, NDArray, dict[str, str]]]:
    """Each coordinate's dimension, values and attributes."""
    stft = described.stft
    by_row = {
        "start_frame": np.array([row.start_sample // stft.hop_samples for row in rows]),
        "n_frames": np.array([stft.count_frames(row.n_samples) for row in rows]),
    } | {
        name: columns.typed([row.columns.get(column, "") for row in rows])
        for column, name in described.columns.items()
    }
    times = stft.times_seconds(stft.count_frames(described.longest_samples))
    return {
        **{axis: (axis, columns.text_array(x), {}) for axis, x in described.labels.items()},
        "frequency": ("frequency", stft.frequencies_hz, {"units": "Hz"}),
        "time": ("frame", times, {"units": "s"}),
        **{name: ("utterance", values, {}) for name, values in by_row.items()},
    }
