"""Measuring a compiled model: its accuracy and its latency."""
