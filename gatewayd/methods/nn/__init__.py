"""Neural network training, ONNX export and inference."""
