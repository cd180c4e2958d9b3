"""Turns a Detector into one ONNX graph with the two custom ops."""
