"""Colours, labels and saving, for all the figures."""

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#2a7fb8", "#d9822b", "#3a9d6e", "#7a848d"
RANGE_DB = 70
_LONGEST_LABEL = 40


class Drawing(NamedTuple):
    png: bytes
    caption: str


def new_figure(width_inches: float, height_inches: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and no worker needs it

    return Figure(figsize=(width_inches, height_inches), layout="constrained")


def label_axes(axes: "Axes", across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, axisbelow=True)
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)


def image_bytes(figure: "Figure", kind: str = "png") -> bytes:
    image, metadata = io.BytesIO(), {"Software": None} if kind == "png" else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not")  # a user's script
        figure.savefig(image, format=kind, dpi=160, metadata=metadata)
    return image.getvalue()


def levels_db(spectra: Sequence[NDArray]) -> list[NDArray]:
    """Each spectrum in dB, from -`RANGE_DB` up to 0 for the loudest bin of all the spectra."""
    top = max(max(float(np.abs(each).max()) for each in spectra), 1e-30)
    return [20 * np.log10(np.maximum(np.abs(x) / top, 10 ** (-RANGE_DB / 20))) for x in spectra]


def safe_label(text: str) -> str:
    """A user's text as a label: short, valid Unicode, and never read as a formula."""
    short = text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"
    printable = "".join(each if each.isprintable() else "?" for each in short)
    # A legend leaves out a label that starts with an underscore.
    return f"{' ' * printable.startswith('_')}{printable}".replace("$", r"\$")
