"""jitort: a JIT compiler and runtime for ONNX models on CPUs."""
