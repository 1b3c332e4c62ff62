"""Compares single operators with onnxruntime, on generated attributes and edge values."""
