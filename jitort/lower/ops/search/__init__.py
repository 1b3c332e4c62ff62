"""Searches for text: the internal operators that graph/search/ writes them with, and related ones.

Sequences are (prompts, beams, length), and scores (prompts, beams, vocabulary). A decoder has a row for each beam.
"""
