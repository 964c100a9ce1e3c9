"""Exports a trained model to ONNX."""

import numpy as np

from gatewayd.methods.nn.arrays import Floats

INPUT_NAME = "rows"

# By default onnx writes its newest versions, which onnxruntime may not support yet.
OPSET = 17
IR_VERSION = 8


class OnnxGraph:
    """A graph with one float32 input, INPUT_NAME. `add_node` returns the node's output name."""

    def __init__(self, feature_count: int) -> None:
        self._feature_count = feature_count
        self._nodes: list[tuple[str, list[str], str, dict[str, int | list[int]]]] = []
        self._constants: dict[str, Floats] = {}

    def add_node(self, operator: str, *inputs: str | Floats, **attributes: int | list[int]) -> str:
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        result = f"{operator.lower()}_{len(self._nodes)}"
        self._nodes.append((operator, names, result, attributes))
        return result

    def _add_constant(self, value: Floats) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(value, np.float32)
        return name

    def export(self, **outputs: tuple[str, int]) -> bytes:
        """Serialise the graph. Each of `outputs` is a (node output name, column count) pair."""
        from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

        def describe_table(name: str, columns: int) -> ValueInfoProto:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", columns])

        output_names = {node_name: name for name, (node_name, _) in outputs.items()}
        nodes = []
        for operator, inputs, result, attributes in self._nodes:
            node = helper.make_node(
                operator,
                [output_names.get(name, name) for name in inputs],
                [output_names.get(result, result)],
            )
            node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
            nodes.append(node)
        graph = helper.make_graph(
            nodes,
            "gatewayd",
            [describe_table(INPUT_NAME, self._feature_count)],
            [describe_table(name, columns) for name, (_, columns) in outputs.items()],
            [numpy_helper.from_array(value, name) for name, value in self._constants.items()],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return bytes(model.SerializeToString())
