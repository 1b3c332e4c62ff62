"""Finding the compiled stage for some values, and calling the driver on it."""
