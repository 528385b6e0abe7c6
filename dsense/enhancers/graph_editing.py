"""Making a new ONNX graph of an old one, node by node."""

from typing import Any

import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from dsense.dsp.onnx_graph import Graph


class Editor(Graph):
    """`shapes` and `makers` are by tensor of the old graph; a size that varies is 0."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__()
        self.old = old = onnx.shape_inference.infer_shapes(model).graph
        self._opset = model.opset_import[0].version
        self.constants.update((each.name, numpy_helper.to_array(each)) for each in old.initializer)
        self.makers = {node.output[0]: node for node in old.node}
        self.shapes = {
            each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            for each in (*old.input, *old.value_info, *old.output)
        }

    def lineage(self, name: str, *kinds: str) -> list[NodeProto]:
        """The tensor's maker, that of its first input and so on, if they are of those kinds."""
        nodes = []
        for kind in kinds:
            if not (node := self.makers.get(name)) or node.op_type != kind:
                return []
            nodes.append(node)
            name = node.input[0]
        return nodes

    def stand_in(self, new: str, old: str) -> None:
        """Use a new tensor wherever the old graph uses one of its own."""
        self.nodes.append(helper.make_node("Identity", [new], [old]))

    def finished(self) -> ModelProto:
        return self.model(self.old.input, self.old.output, self._opset)


def settings_of(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}
