"""Operators that turn numbers into codes of a few bits, and that compute on such codes."""
