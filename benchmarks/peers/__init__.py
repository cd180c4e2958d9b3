"""Tubelet against torchvision and its ONNX export: same weights, same frames, one run."""
