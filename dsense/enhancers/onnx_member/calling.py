"""Calling a user's graph on a signal of any length, in the way that its time axis allows."""

import copy
import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from dsense.dsp.onnx_graph import open_session
from dsense.enhancers.networks import Stage
from dsense.enhancers.networks.frames import FRAMES_PER_CALL, dtype_of, run_frames
from dsense.enhancers.networks.optimising import optimise
from dsense.enhancers.networks.unrolling import unroll
from dsense.enhancers.onnx_member.layout import Layout, audio_output, state_outputs
from dsense.enhancers.onnx_member.settings import Wiring
from dsense.errors import MemberError
from dsense.settings import unknown
from dsense.tasks.devices import current_device, on_device

# A network with strides may take only some lengths. The last fits all the usual hops and strides.
_MULTIPLES = (1, 16, 64, 256, 1_024, 15_360)
_PROBE_SAMPLES, _PROBE_FRAMES = 8_000, 50
_SHORT_CALL_FRAMES, _TRIAL_FRAMES = 8, 288
_ROUNDING = 1e-3  # of each value plus the mean size; the usual error is far less
# A test input could miss a branch, so a graph that has one is not rewritten.
_CONTROL_FLOW = {"If", "Loop", "Scan"}


def stage_of(model: ModelProto, layout: Layout, wiring: Wiring, example: NDArray) -> Stage:
    """Return a function that runs the graph on any length. `example` is a typical input."""
    axis = layout.time_axis
    if wiring.call_length and layout.call_length not in (0, wiring.call_length):
        raise MemberError(
            f"its input has a fixed length of {layout.call_length}. Remove call_length."
        )
    if wiring.call_length:
        layout = replace(layout, shape=tuple(layout.shape_for(wiring.call_length)))
    with on_device("cpu"):
        multiple, shape = _wire(model, layout, wiring)
    length = layout.call_length
    with on_device("cpu" if length == 1 else current_device()):  # one frame is too little for a GPU
        session = open_session(model)

    def in_calls(session: Any, per_call: int, multiple: int) -> Stage:
        return functools.partial(run_frames, session, axis, per_call, multiple, output_shape=shape)

    if not length:
        whole = in_calls(session, sys.maxsize, multiple)
        piece = max(example.shape[axis] // 3 // multiple, 1) * multiple
        if layout.states and not _agrees(
            in_calls(session, piece, multiple), example, whole(example)
        ):
            raise MemberError(
                "it has states, and its output depends on the length of each call. Set "
                "call_length to the number of samples or frames that it expects in one call."
            )
        return whole
    plain = in_calls(session, length, length)
    if length > 1:
        return plain if layout.states else functools.partial(_cross_faded, plain, axis, length)
    trial = _varied(example, axis)
    expected = plain(trial)
    for rewritten in _rewrites(model, axis):
        # Short calls test the states that pass between them, and long calls are what will run.
        stages = [in_calls(rewritten, x, 1) for x in (_SHORT_CALL_FRAMES, FRAMES_PER_CALL)]
        if all(_agrees(each, trial, expected) for each in stages):
            return stages[-1]
    return plain


def _wire(model: ModelProto, layout: Layout, wiring: Wiring) -> tuple[int, list[int]]:
    """Fix the graph's sizes, and put its inputs and outputs in the order that `run_frames` needs.

    Return the number that lengths must be a multiple of, and the shape of the audio output.
    """
    graph, shapes = model.graph, {layout.name: layout.shape, **layout.states}
    multiple, length, outputs = _probe(open_session(model), layout)
    if wiring.output and wiring.output not in outputs:
        raise MemberError(unknown("output", wiring.output, outputs))
    others = {name: shape for name, shape in outputs.items() if name != wiring.output}
    sources = list(state_outputs(layout.states, others, wiring.states).values())
    names = [wiring.output] if wiring.output else [x for x in outputs if x not in sources]
    audio, shape = audio_output(layout, length, {name: outputs[name] for name in names})
    inputs, ends = (
        {x.name: copy.deepcopy(x) for x in side} for side in (graph.input, graph.output)
    )
    for name, sizes in shapes.items():
        for dim, size in zip(inputs[name].type.tensor_type.shape.dim, sizes, strict=True):
            if size:
                dim.dim_value = size
    del graph.input[:], graph.output[:]
    graph.input.extend(inputs[name] for name in {**shapes, **inputs})
    graph.output.extend(ends[name] for name in [audio, *sources])
    return multiple, shape


def _probe(session: Any, layout: Layout) -> tuple[int, int, dict[str, list[int]]]:
    """Find lengths that the graph takes. Return their step, one of them, and its output shapes."""
    dtypes = {each.name: dtype_of(each) for each in session.get_inputs()}
    if dtypes[layout.name].kind != "f":
        raise MemberError(
            f"its input {layout.name} is {dtypes[layout.name]}. Export it to take floats."
        )

    def output_shapes(length: int) -> dict[str, list[int]]:
        shapes = {layout.name: layout.shape_for(length), **layout.states}
        outputs = session.run(None, {x: np.zeros(shapes[x], dtypes[x]) for x in shapes})
        names = (each.name for each in session.get_outputs())
        return {name: list(np.shape(x)) for name, x in zip(names, outputs, strict=True)}

    if length := layout.call_length:
        return length, length, output_shapes(length)
    usual = _PROBE_SAMPLES if layout.takes == "waveform" else _PROBE_FRAMES
    for multiple in _MULTIPLES:
        length = (usual // multiple + 1) * multiple
        try:
            output_shapes(length + multiple)
            return multiple, length, output_shapes(length)
        except Exception as error:  # ONNX Runtime's errors have no common base class
            cause = " ".join(str(error).split())
    raise MemberError(
        f"it fails on each length that dsense tried. If it takes only one length, set "
        f"call_length to that number of samples or frames. ONNX Runtime says: {cause}"
    )


def _rewrites(model: ModelProto, time_axis: int) -> Iterator[Any]:
    """Sessions that may equal the graph, and take many frames in a call. The fastest is first."""
    if model.functions or any(node.op_type in _CONTROL_FLOW for node in model.graph.node):
        return
    for prepare in (optimise, lambda same: same):
        with suppress(Exception):  # the rules do not fit this graph
            yield open_session(unroll(prepare(model), time_axis))


def _varied(example: NDArray, axis: int) -> NDArray:
    """The example, followed by silence and by parts of it at other levels."""
    start = example.take(range(_TRIAL_FRAMES // 9), axis, mode="wrap")
    most = example.take(range(_TRIAL_FRAMES * 2 // 3), axis, mode="wrap")
    return np.concatenate([most, 0 * start, start / 30, 10 * start], axis)


def _agrees(stage: Stage, given: NDArray, expected: NDArray) -> bool:
    """Whether the stage gives the `expected` output, apart from rounding."""
    try:
        output = stage(given)
    except Exception:
        return False
    if output.shape != expected.shape:
        return False
    rounding = max(_ROUNDING, 10 * float(np.finfo(expected.dtype).eps))
    sizes = np.abs(expected.astype(float))
    return bool(np.all(np.abs(output - expected) <= rounding * (sizes + sizes.mean())))


def _cross_faded(stage: Stage, axis: int, length: int, given: NDArray) -> NDArray:
    """Run pieces that overlap by half. With no state, a network has no context at their ends."""
    half, n_given = length // 2, given.shape[axis]
    # The second pass starts half a piece late, and covers each joint of the first.
    first = stage(given)
    if n_given <= length:
        return first
    second = stage(np.split(given, [half], axis)[1])
    weights = np.cos(np.pi * (np.arange(half, n_given) + 0.5) / length) ** 2
    np.moveaxis(first, axis, -1)[..., half:] *= 1 - weights
    np.moveaxis(first, axis, -1)[..., half:] += weights * np.moveaxis(second, axis, -1)
    return first
