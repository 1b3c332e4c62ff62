"""Runs compiled stages: sessions, values, memory, threads and linking."""
