"""Runs exported models with onnxruntime."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.graph import INPUT_NAME

# Small enough for a layer's activations to stay in the CPU cache.
BLOCK_ROWS = 512


class OnnxSession:
    """One model, on one thread. Raises ValueError if the bytes are not a model."""

    def __init__(self, model: bytes) -> None:
        # Official wheels report to Microsoft unless this is set before the import.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # additional threads busy-wait between calls
        options.log_severity_level = 4  # errors are raised, so they need no logging
        try:
            self._session: Any = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors have no narrower base class
            raise ValueError(f"not a usable ONNX model: {error}") from error
        self.feature_count: int = self._session.get_inputs()[0].shape[1]
        self.output_widths: dict[str, int] = {
            output.name: output.shape[1] for output in self._session.get_outputs()
        }

    def run(self, rows: Floats) -> list[Floats]:
        """Return one table per model output."""
        rows = np.ascontiguousarray(rows, np.float32)
        names = list(self.output_widths)
        tables = [np.empty((len(rows), width), np.float32) for width in self.output_widths.values()]
        for start in range(0, len(rows), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            parts = self._session.run(names, {INPUT_NAME: rows[block]})
            for table, part in zip(tables, parts, strict=True):
                table[block] = part
        return tables

    def create_row_predictor(self) -> Callable[[Sequence[float]], list[float]]:
        """Return a low-latency function from one row to the first output. Not thread-safe."""
        from onnxruntime import OrtValue

        name, width = next(iter(self.output_widths.items()))
        row = np.zeros((1, self.feature_count), np.float32)
        result = np.zeros((1, width), np.float32)
        binding = self._session.io_binding()
        # These share the arrays' memory, so that a call converts and allocates nothing.
        binding.bind_ortvalue_input(INPUT_NAME, OrtValue.ortvalue_from_numpy(row))
        binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(result))
        run = partial(self._session.run_with_iobinding, binding)
        inputs = row[0]
        outputs: Callable[[], list[float]] = result[0].tolist

        def predict(values: Sequence[float]) -> list[float]:
            inputs[:] = values
            run()
            return outputs()

        predict([0.0] * self.feature_count)  # the first call plans memory, and is slow
        return predict
