"""Work that is done ahead of time: warming the cache."""
