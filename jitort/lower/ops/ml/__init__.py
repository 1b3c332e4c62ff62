"""Classical machine learning: the operators of ai.onnx.ml, and those that turn text into features.

The standard leaves much of their meaning open. Converters are tested on onnxruntime, so its reading is followed.
"""
