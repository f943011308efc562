"""A trained model to a SavedModel, to ONNX or to another tool's folder, each checked against it."""
