"""Translate ONNX's operators, of any opset, into core ones."""
