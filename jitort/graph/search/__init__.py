"""onnxruntime's searches for text, such as BeamSearch, as function bodies: a Loop around calls of their subgraphs."""
