"""Runs a stored AM-DDAE with onnxruntime."""

from collections.abc import Callable, Sequence


class OnnxRepairNetwork:
    """Starts onnxruntime on first use, since most replays repair nothing."""

    def __init__(self, onnx: bytes) -> None:
        self.onnx = onnx
        self._predict: Callable[[Sequence[float]], list[float]] | None = None

    def start(self) -> Callable[[Sequence[float]], list[float]]:
        from gatewayd.methods.nn.runtime import OnnxSession

        self._predict = OnnxSession(self.onnx).create_row_predictor()
        return self._predict

    def __call__(self, changes: Sequence[float], /) -> list[float]:
        return (self._predict or self.start())(changes)
