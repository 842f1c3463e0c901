"""Translate ONNX's operators, of any opset, into core ones."""

from nnkit.support.modules import import_all

import_all("nnkit.formats.onnx.importer.ops")
