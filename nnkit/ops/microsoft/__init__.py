"""The fused operators that onnxruntime adds to ONNX."""
