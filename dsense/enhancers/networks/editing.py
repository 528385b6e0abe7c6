"""Building a new ONNX graph from an old one, node by node."""

from typing import Any

import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from dsense.dsp.onnx_graph import Graph


class GraphEditor(Graph):
    """`shapes` and `producers` give each old tensor's shape and node. A size of 0 may vary."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__()
        self.old = old = onnx.shape_inference.infer_shapes(model).graph
        self._opset = model.opset_import[0].version
        self.constants.update((each.name, numpy_helper.to_array(each)) for each in old.initializer)
        self.producers = {node.output[0]: node for node in old.node}
        self.shapes = {
            each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            for each in (*old.input, *old.value_info, *old.output)
        } | {name: list(value.shape) for name, value in self.constants.items()}

    def chain(self, name: str, *kinds: str) -> list[NodeProto]:
        """Follow first inputs back from a tensor. Return the nodes if they are of these kinds."""
        nodes = []
        for kind in kinds:
            if not (node := self.producers.get(name)) or node.op_type != kind:
                return []
            nodes.append(node)
            name = node.input[0]
        return nodes

    def replace(self, new: str, old: str) -> None:
        """Use the tensor `new` wherever the old graph uses the tensor `old`."""
        self.nodes.append(helper.make_node("Identity", [new], [old]))

    def finished(self) -> ModelProto:
        """Return the new model, with the inputs and outputs of the old one."""
        return self.model(self.old.input, self.old.output, self._opset)


def attributes_of(node: NodeProto) -> dict[str, Any]:
    """Return a node's attributes as Python values."""
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}
