"""How core operators that ONNX lacks, or has in another form, are written."""
