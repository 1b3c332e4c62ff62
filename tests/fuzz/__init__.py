"""Seeded random graphs, run in several ways that must agree. `python -m tests.fuzz --help` starts a long run."""
