"""Bytes in and out: protobuf, onnxruntime's own format, external data, and the names of file formats."""
