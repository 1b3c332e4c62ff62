"""Bytes in and out: protobuf, external data, and the names of file formats."""
