"""Write ONNX: a typed core graph with `encode_onnx`, or a file's own content with `copy_onnx`."""

from nnkit.formats.onnx.exporter.copy import copy_onnx
from nnkit.formats.onnx.exporter.encode import encode_onnx

__all__ = ["copy_onnx", "encode_onnx"]
