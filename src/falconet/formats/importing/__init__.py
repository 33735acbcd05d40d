"""What the ONNX and TFLite readers share: from a list of foreign operations to a Graph.

A reader parses its file into `program.Operation`s and gives a rule for each kind. The rules call
`arrange`, `arithmetic` and `layers`, which fold constants and add nodes to a `network.Network`.
`simplify` then recovers the compact forms that exporters spell out.
"""
