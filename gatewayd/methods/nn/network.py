"""A fully connected network in NumPy, small enough to train on a Raspberry Pi."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.graph import INPUT_NAME, OnnxGraph

CENTRING_ROWS = 500


class Network:
    """ReLU layers and a linear last one, of the given `sizes` from input to output.

    Weights and biases are views of one vector, `parameters`, so an optimiser's step is a few
    whole-vector operations. A `shortcut` is a fixed linear map whose result is added to the output.
    """

    def __init__(
        self, sizes: Sequence[int], rng: np.random.Generator, *, biased: bool = True
    ) -> None:
        self.sizes = tuple(sizes)
        self.biased = biased
        self.shortcut: Floats | None = None
        parameter_count = sum((inputs + biased) * outputs for inputs, outputs in pairwise(sizes))
        self.parameters = np.zeros(parameter_count, np.float32)
        self.weights, self.biases = self._create_views(self.parameters)
        self._gradient = np.zeros(parameter_count, np.float32)
        self._weight_gradients, self._bias_gradients = self._create_views(self._gradient)
        for weights in self.weights:  # He initialisation
            weights[:] = rng.normal(0, (2 / len(weights)) ** 0.5, weights.shape)

    def _create_views(self, vector: Floats) -> tuple[list[Floats], list[Floats]]:
        weights, biases = [], []
        for inputs, outputs in pairwise(self.sizes):
            layer, vector = np.split(vector, [(inputs + self.biased) * outputs])
            weights.append(layer[: inputs * outputs].reshape(inputs, outputs))
            biases.append(layer[inputs * outputs :])
        return weights, biases

    def centre_layer(self, layer: int, rows: Floats, mean: Floats | float) -> None:
        """Set the biases of `layer` so that its pre-activations over `rows` average `mean`.

        A ReLU unit that starts dead stays dead, which a narrow layer cannot afford.
        """
        inputs = self.compute_activations(rows[:CENTRING_ROWS])[:-1][layer]
        self.biases[layer][:] = mean - inputs.mean(axis=0) @ self.weights[layer]

    def compute_activations(self, rows: Floats) -> list[Floats]:
        """Return the input, followed by the output of each layer."""
        values = [np.asarray(rows, np.float32)]
        for layer, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True), 1):
            value = values[-1] @ weights
            if self.biased:
                value += biases
            if layer < len(self.weights):
                np.maximum(value, 0, out=value)
            values.append(value)
        if self.shortcut is not None:
            values[-1] += values[0] @ self.shortcut
        return values

    def predict(self, rows: Floats) -> Floats:
        return self.compute_activations(rows)[-1]

    def compute_gradient(self, activations: list[Floats], output_gradient: Floats) -> Floats:
        """Backpropagate `output_gradient`. The result is valid until the next call."""
        for layer in reversed(range(len(self.weights))):
            np.matmul(activations[layer].T, output_gradient, out=self._weight_gradients[layer])
            if self.biased:
                np.add.reduce(output_gradient, out=self._bias_gradients[layer])
            if layer:
                output_gradient = output_gradient @ self.weights[layer].T
                output_gradient *= activations[layer] > 0
        return self._gradient

    def add_to_graph(self, graph: OnnxGraph, rows: str) -> list[str]:
        """As `compute_activations`, in an ONNX graph."""
        values = [rows]
        for layer, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True), 1):
            value = graph.add_node("Gemm", values[-1], weights, *([biases] if self.biased else []))
            values.append(graph.add_node("Relu", value) if layer < len(self.weights) else value)
        if self.shortcut is not None:
            values[-1] = graph.add_node("Gemm", rows, self.shortcut, values[-1])
        return values

    def to_onnx(self) -> bytes:
        graph = OnnxGraph(self.sizes[0])
        return graph.export(output=(self.add_to_graph(graph, INPUT_NAME)[-1], self.sizes[-1]))
