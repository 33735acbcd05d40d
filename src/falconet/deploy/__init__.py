"""Exports: a C library, a web bundle or an ONNX file, each checked against Python's answers."""
