"""Choose the lowering for a model's format."""

from nnkit.formats.importer import Lowering
from nnkit.graph.model import Model


def lowering_for(model: Model) -> Lowering:
    if model.format == "onnx":
        from nnkit.formats.onnx.importer.importer import OnnxLowering

        return OnnxLowering(model)
    if model.format == "nnkit":
        from nnkit.formats.builder_importer import BuiltLowering

        return BuiltLowering(model)
    from nnkit.formats.circle.importer.importer import CircleLowering

    return CircleLowering(model)
