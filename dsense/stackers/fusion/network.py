"""The fusion's network, written once for both the framework that trains it and the one that
applies it."""

from typing import Protocol, TypeVar

from dsense.stackers.fusion.weights import Size

T = TypeVar("T")


class Layers(Protocol[T]):
    """Operations on tensors of (frame, ..., item, channel). A `name` selects the weights.

    Tensors of cells are large and have few channels, so each framework lays them out as it likes.
    """

    def patches(self, name: str, features: T) -> T:
        """From (..., feature, frame, cell): each band, with a little of its surroundings."""

    def cells(self, name: str, bands: T, skip_name: str, features: T) -> T:
        """The sum of two dense layers: from a band to all its cells, and from a cell's features."""

    def offset(self, name: str, x: T) -> T: ...
    def dense(self, name: str, x: T) -> T: ...
    def norm(self, name: str, x: T) -> T: ...
    def lstm(self, name: str, x: T) -> T: ...
    def silu(self, x: T) -> T: ...
    def add(self, x: T, y: T) -> T: ...
    def join(self, x: T, y: T) -> T: ...

    def regroup(self, x: T, n_items: int) -> T:
        """The same numbers, dealt to `n_items`."""

    def outputs(self, name: str, cells: T) -> T:
        """A dense layer to (output, ..., frame, cell): two through tanh, the rest a softmax."""


def network(layers: Layers[T], features: T, size: Size) -> T:
    x = layers.offset("bands", layers.patches("patch", features))
    for block in range(size.n_blocks):
        x = layers.add(x, _across_bands(layers, f"across{block}", x, size.n_bands))
        x = layers.add(x, _along_time(layers, f"along{block}", x))
    cells = layers.cells("cells", layers.norm("last", x), "skip", features)
    return layers.outputs("output", layers.silu(cells))


def _across_bands(layers: Layers[T], name: str, x: T, n_bands: int) -> T:
    """Each band learns of the whole frame, such as its pitch."""
    x = layers.norm(name, x)
    frame = layers.regroup(layers.dense(f"{name}.summary", x), 1)
    frame = layers.dense(f"{name}.spread", layers.silu(layers.dense(f"{name}.gather", frame)))
    informed = layers.dense(f"{name}.widen", layers.join(x, layers.regroup(frame, n_bands)))
    return layers.dense(f"{name}.narrow", layers.silu(informed))


def _along_time(layers: Layers[T], name: str, x: T) -> T:
    """Each band learns of its own past and future."""
    return layers.dense(f"{name}.narrow", layers.lstm(name, layers.norm(name, x)))
