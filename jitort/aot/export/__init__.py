"""Writes a model as a native library, a C header and a file of weights."""
