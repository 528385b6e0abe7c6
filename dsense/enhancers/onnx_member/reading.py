"""Reading a user's ONNX file as data. It can load no code, and no file outside its own folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto, NodeProto, TensorProto, external_data_helper

from dsense.errors import MemberError

_BUILT_IN_DOMAINS = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft"}


def read_graph(path: Path) -> ModelProto:
    """Return the model without its external data."""
    if not path.is_file():
        raise MemberError("no such file. Correct the path.")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise MemberError(f"it cannot be read ({error.strerror}).") from None
    except Exception:  # protobuf's errors share no public base class
        model = ModelProto()
    if not (model.graph.input and model.graph.output):
        raise MemberError(
            "it is not a whole ONNX model. Export the network again. If it came from Git, check "
            "that it is not a Git LFS pointer."
        )
    domains = _BUILT_IN_DOMAINS | {each.domain for each in model.functions}
    for node in _all_within(model, NodeProto):
        if node.domain not in domains:
            raise MemberError(
                f"it needs the custom operator {node.domain}.{node.op_type}, and dsense loads no "
                f"operator libraries. Export it with standard operators, or run it as a function."
            )
    return model


def data_files(model: ModelProto, path: Path) -> list[Path]:
    """Return the files of external data that the model at `path` names."""
    entries = (entry for tensor in _external(model) for entry in tensor.external_data)
    names = sorted({entry.value for entry in entries if entry.key == "location"})
    for name in names:
        if not (path.parent / name).resolve().is_relative_to(path.parent.resolve()):
            raise MemberError(
                f"its external data {name} is outside its folder, or is a link that leads out of "
                f"it. Save the model with its data in one folder."
            )
        if not (path.parent / name).is_file():
            raise MemberError(f"its external data {name} is missing. Copy it beside the model.")
    return [path.parent / name for name in names]


def read_model(path: Path) -> ModelProto:
    """Return the model with all its data in memory, so that ONNX Runtime opens no file."""
    data_files(model := read_graph(path), path)
    for tensor in _external(model):
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise MemberError(f"its external data cannot be read ({error}).") from None
        tensor.data_location = TensorProto.DEFAULT  # older releases of onnx leave these two
        del tensor.external_data[:]
    return model


def _external(model: ModelProto) -> list[TensorProto]:
    return list(filter(external_data_helper.uses_external_data, _all_within(model, TensorProto)))


def _all_within(message: Any, kind: type) -> Iterator[Any]:
    """Each message of this kind at any depth, so also in subgraphs, attributes and functions."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, TensorProto):  # listing its fields would copy its data
        for field, value in message.ListFields():
            if field.message_type:
                for each in [value] if hasattr(value, "ListFields") else value:
                    yield from _all_within(each, kind)
