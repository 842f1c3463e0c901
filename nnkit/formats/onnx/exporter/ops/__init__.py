"""Rules for core operators that ONNX lacks or has in another form, in files named as in ops/."""
