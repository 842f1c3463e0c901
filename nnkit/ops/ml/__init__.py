"""The classical models of `ai.onnx.ml`, and the operators that their exporters add.

A core operator `ml.NAME` keeps the attributes that the file gives it. Where the standard leaves a
result open, it is onnxruntime's.
"""
