"""The operators that onnxruntime's optimiser, quantiser and model builder write, composed of the standard's."""
