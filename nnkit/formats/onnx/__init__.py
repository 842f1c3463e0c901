"""Read, check, import and export ONNX models."""
