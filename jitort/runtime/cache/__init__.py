"""The cache on disk. docs/cache.md describes it."""
