"""Loops, and the sequences, optionals and strings that pass through them."""
