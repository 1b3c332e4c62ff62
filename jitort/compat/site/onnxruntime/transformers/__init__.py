"""Of onnxruntime's tools for transformers, the one that inference needs."""
