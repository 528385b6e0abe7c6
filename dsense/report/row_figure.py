"""One row's masks, side by side."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft
from dsense.report.drawing import RANGE_DB, levels_db, new_figure, saved, writable

"""In each file's metadata, so that it can be told from the user's own."""
SUFFIXES = (".png", ".svg", ".pdf")


def draw(
    label: str, masks: Mapping[str, NDArray], noisy: NDArray | None, stft: Stft, suffix: str
) -> bytes:
    """(frame, frequency) power ratios by title, after the spectrogram of (sample,) `noisy`."""
    panels = [(title, mask, "Greys", (0, 1)) for title, mask in masks.items()]
    if noisy is not None:
        [levels] = levels_db([stft.analyse(noisy)])
        panels.insert(0, (f"input, over {RANGE_DB} dB", levels, "magma", (-RANGE_DB, 0)))
    n_columns = min(len(panels), 2)
    n_rows = -(-len(panels) // n_columns)
    figure = new_figure(1 + 5 * n_columns, 0.8 + 2 * n_rows)
    grid = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False)
    extent = (0, len(panels[0][1]) * stft.hop_seconds, 0, stft.sample_rate_hz / 2_000)
    for axes, (title, values, colours, limits) in zip(grid.flat, panels, strict=False):
        image = axes.imshow(values.T, colours, origin="lower", aspect="auto", extent=extent)
        image.set_clim(*limits)
        axes.set_title(writable(title), fontsize="medium")
    for axes in np.ravel(grid)[len(panels) :]:
        axes.set_axis_off()
    figure.colorbar(image, ax=grid, label="Share of the power that is kept", shrink=0.6, pad=0.02)
    figure.suptitle(writable(label))
    figure.supxlabel("Time (s)", fontsize="medium")
    figure.supylabel("Frequency (kHz)", fontsize="medium")
    return saved(figure, suffix.lower().removeprefix("."), {})
