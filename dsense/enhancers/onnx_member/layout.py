"""Working out which tensors of a graph hold audio and states, and what their axes mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import ModelProto

from dsense.enhancers.onnx_member.settings import Signal, Wiring
from dsense.errors import MemberError
from dsense.settings import unknown

Shapes = Mapping[str, Sequence[int]]
"""By the tensor's name. A size of 0 is free."""

_STATE_NAME = re.compile(r"state|cache|hidden|cell|mem|buf|hist|(\b|_)[hc][nx\d]?(\b|_)", re.I)
_BATCH_NAME = re.compile("batch|b$", re.I)
_DIRECTION = {"in", "input", "out", "output", "prev", "past", "old", "next", "new", "present"}
_FEWEST_BINS = 33


@dataclass(frozen=True)
class Layout:
    """The audio input `name`. Its `shape` is that of one call; only `time_axis` can be free (0).

    A complex spectrum has its real and imaginary parts on `part_axis`. `states` are the other
    inputs.
    """

    name: str
    takes: Signal
    shape: tuple[int, ...]
    time_axis: int
    bin_axis: int | None
    part_axis: int | None
    states: Shapes

    @property
    def frame_samples(self) -> int:
        """The size of the FFT, or 0 for a waveform."""
        return 0 if self.bin_axis is None else 2 * (self.shape[self.bin_axis] - 1)

    @property
    def call_length(self) -> int:
        """The samples or frames in one call, or 0 for any number."""
        return self.shape[self.time_axis]

    def shape_for(self, length: int) -> list[int]:
        """Return the input's shape for this many samples or frames."""
        return [length if axis == self.time_axis else x for axis, x in enumerate(self.shape)]


def layout_of(model: ModelProto, wiring: Wiring) -> Layout:
    """Read the layout from the graph's inputs."""
    name, fed = wiring.input, wiring.states
    weights = {each.name for each in model.graph.initializer}
    inputs = {
        each.name: [max(dim.dim_value, 0) for dim in each.type.tensor_type.shape.dim]
        for each in model.graph.input
        if each.name not in weights
    }
    for each in filter(None, [name, *fed]):
        if each not in inputs:
            raise MemberError(unknown("input", each, inputs))
    others = [each for each in inputs if each not in fed]
    if not (name or others):
        raise MemberError("it has no input for audio.")
    name = name or next((each for each in others if not _STATE_NAME.search(each)), others[0])
    shape = inputs.pop(name)
    for each in inputs:
        if inputs[each] == shape and each not in fed and not _STATE_NAME.search(each):
            raise MemberError(
                f"its inputs {name} and {each} both look like audio, and dsense gives a network "
                f'only one. If {each} is a state, set states = {{ "{each}" = "ITS_OUTPUT" }}.'
            )
    states = {each: [size or 1 for size in sizes] for each, sizes in inputs.items()}
    [audio] = (each for each in model.graph.input if each.name == name)
    for axis, dim in enumerate(audio.type.tensor_type.shape.dim):
        if _BATCH_NAME.match(dim.dim_param) and shape.count(0) > 1:
            shape[axis] = 1
    layout = _with_axes(name, shape, states, wiring.takes == "waveform")
    if wiring.takes not in (None, layout.takes):
        raise MemberError(
            f"its input {_listed({name: shape})} holds a {layout.takes}, not a {wiring.takes}. "
            f"A spectrum has an axis of size 2, and both it and magnitudes have all the FFT's bins."
        )
    return layout


def _with_axes(name: str, shape: list[int], states: Shapes, is_waveform: bool) -> Layout:
    # An FFT of even size has an odd number of bins, and a piece of a waveform has an even length.
    bins = [axis for axis, size in enumerate(shape) if size >= _FEWEST_BINS and size % 2]
    bins = [] if is_waveform else bins
    parts = [axis for axis, size in enumerate(shape) if size == 2 and bins]
    rest = [axis for axis in range(len(shape)) if axis not in bins + parts]
    long, free = [x for x in rest if shape[x] > 1], [x for x in rest if not shape[x]]
    if states and free == [0] and len(rest) > 1:  # the batch
        free = []
    time_axis = (long or free or rest or [0])[-1]
    # Beside a fixed length, only the batch can be free. Anything else is a feature or a channel.
    is_unclear = len(long) + len([axis for axis in free if axis]) > 1
    is_too_short = not bins and rest and 0 < shape[time_axis] < 16
    if not rest or len(bins) > 1 or len(parts) > 1 or is_unclear or is_too_short:
        raise MemberError(
            f"its input {_listed({name: shape})} is not a mono waveform, such as [1, samples], a "
            f"spectrum, such as [1, 257, frames, 2], or magnitudes, such as [1, frames, 257]. If "
            f"another input takes the audio, set `input`. If not, export the network with its "
            f"features inside the graph and a fixed number of bins, or run it as a function."
        )
    sizes = tuple(
        x if axis == time_axis and axis in free else x or 1 for axis, x in enumerate(shape)
    )
    takes: Signal = "spectrum" if parts else "magnitude" if bins else "waveform"
    bin_axis, part_axis = next(iter(bins), None), next(iter(parts), None)
    return Layout(name, takes, sizes, time_axis, bin_axis, part_axis, states)


def state_outputs(states: Shapes, outputs: Shapes, given: Mapping[str, str]) -> dict[str, str]:
    """Return the output that feeds each state: as `given`, by its name, or by a unique shape.

    The order of the outputs is never used. Two states that are swapped can sound nearly right.
    """
    found = dict(given)
    for name, source in given.items():
        if source not in outputs:
            raise MemberError(unknown("output", source, outputs))
        if outputs[source] != states[name]:
            raise MemberError(
                f"its output {_listed({source: outputs[source]})} cannot feed "
                f"{_listed({name: states[name]})}. Correct `states`."
            )
    for key in (_stem, _lstm_part, lambda _: ""):
        waiting = {x: (key(x), shape) for x, shape in states.items() if x not in found}
        unused = {x: (key(x), shape) for x, shape in outputs.items() if x not in found.values()}
        for name, wanted in waiting.items():
            matches = [each for each in unused if unused[each] == wanted]
            if len(matches) == list(waiting.values()).count(wanted) == 1:
                found[name] = matches[0]
    for name in (each for each in states if each not in found):
        if states[name] in (outputs[each] for each in outputs if each not in found.values()):
            raise MemberError(
                f"the names do not show which output feeds its input {name}. Set states = "
                f'{{ "{name}" = "ITS_OUTPUT", ... }}. Its outputs are {_listed(outputs)}.'
            )
        raise MemberError(
            f"its input {_listed({name: states[name]})} is not a state, because no output has "
            f"that shape. dsense supplies only audio and states. If this input takes the audio, "
            f"set `input`. If not, make it a constant when you export the network."
        )
    return {name: found[name] for name in states}


def audio_output(layout: Layout, length: int, outputs: Shapes) -> tuple[str, list[int]]:
    """Choose the audio among the `outputs` for an input of `length` samples or frames.

    Return its name, and its shape on the input's axes with -1 for time.
    """
    shape = layout.shape_for(length)
    real = [1 if axis == layout.part_axis else size for axis, size in enumerate(shape)]
    found = {}
    for name, sizes in outputs.items():
        fitting = [each for each in (shape, real) if _squeezed(each) == _squeezed(sizes)]
        if layout.takes == "waveform" and not layout.call_length:  # its ends may be cut or padded
            is_near = len(_squeezed(sizes)) == 1 and 0.8 < max(sizes) / length < 1.2
            fitting = [shape] * is_near
        if fitting:
            found[name] = [-1 if i == layout.time_axis else x for i, x in enumerate(fitting[0])]
    if len(found) > 1:
        raise MemberError(f"the audio could be any of {', '.join(found)}. Set `output` to one.")
    if not found:
        raise MemberError(
            f"for the input {_listed({layout.name: shape})} it returns "
            f"{_listed(outputs) or 'only states'}. dsense needs one signal or mask with the "
            f"input's shape. Export the network so, or run it as a function."
        )
    return found.popitem()


def _stem(name: str) -> str:
    """The name without the words that tell an input from an output.

    >>> _stem("cache_in_0") == _stem("newCache0")
    True
    """
    words = (each.lower() for each in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name))
    stem = [each for each in words if each not in _DIRECTION]
    # Exporters number tensors as they like, so input_1 need not belong to output_1.
    return name if all(map(str.isdigit, stem)) else " ".join(stem)


def _lstm_part(name: str) -> str:
    """PyTorch's LSTM takes h_0 and c_0, and returns h_n and c_n."""
    return re.sub(r"^([hc])_?[0n]$", r"\1", name)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _listed(shapes: Shapes) -> str:
    sizes = {name: ", ".join(str(x or "any") for x in shape) for name, shape in shapes.items()}
    return ", ".join(f"{name} [{each}]" for name, each in sizes.items())
