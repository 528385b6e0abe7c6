"""What all figures share."""

import io
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Drawing(NamedTuple):
    png: bytes
    caption: str


def new_figure(width_inches: float, height_inches: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and no worker needs it

    return Figure(figsize=(width_inches, height_inches), layout="constrained")


def png(figure: "Figure") -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=160, metadata={"Software": None})
    return image.getvalue()


def writable(text: str) -> str:
    """A user's text as a label: valid Unicode, and never read as a formula."""
    return text.encode(errors="replace").decode().replace("$", r"\$")
