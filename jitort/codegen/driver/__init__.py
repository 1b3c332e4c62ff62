"""The native runtime: a stage's script and memory plan, their interpreter, and the thread pool."""
