"""ONNX Runtime and OpenVINO: the graph that they run, and the choice among them."""
