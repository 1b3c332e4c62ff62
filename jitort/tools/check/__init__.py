"""Finding the first node whose result differs from another engine's."""
