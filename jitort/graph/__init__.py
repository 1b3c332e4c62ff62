"""Reads and validates ONNX, and gives the compiler a graph of plain Python objects."""
