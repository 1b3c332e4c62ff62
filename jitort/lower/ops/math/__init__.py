"""Arithmetic: elementwise functions, products, reductions, transforms and random numbers."""
