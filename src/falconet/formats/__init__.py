"""Model files: our own, ONNX, TFLite, and the checkpoints of pretrained weights."""
