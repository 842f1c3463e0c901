"""The operators that Circle and TFLite have and ONNX lacks."""
