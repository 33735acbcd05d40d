"""A model as an ONNX file: whole, from pixels to the answer, or as the bare network."""
