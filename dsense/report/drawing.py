"""What all figures share."""

import io
import warnings
from collections.abc import Mapping, Sequence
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


def finish(axes: "Axes", across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, axisbelow=True)
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)


def saved(figure: "Figure", kind: str, metadata: Mapping[str, str | None]) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not")  # a user's script
        figure.savefig(image, format=kind, dpi=160, metadata=dict(metadata))
    return image.getvalue()


def png(figure: "Figure") -> bytes:
    return saved(figure, "png", {"Software": None})


def levels_db(spectra: Sequence[NDArray]) -> list[NDArray]:
    """Each spectrum's cells, from -`RANGE_DB` to 0 for the loudest of them all."""
    top = max(max(float(np.abs(each).max()) for each in spectra), 1e-30)
    return [20 * np.log10(np.maximum(np.abs(x) / top, 10 ** (-RANGE_DB / 20))) for x in spectra]


def writable(text: str) -> str:
    """A user's text as a label: short, valid Unicode, and never read as a formula."""
    short = text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"
    printable = "".join(each if each.isprintable() else "?" for each in short)
    # A legend leaves out a label that starts with an underscore.
    return f"{' ' * printable.startswith('_')}{printable}".replace("$", r"\$")
