"""Choose the lowering for a model's format."""

from nnkit.formats.lowering import Lowering
from nnkit.graph.model import Model


def lowering_for(model: Model) -> Lowering:
    if model.format == "onnx":
        from nnkit.formats.onnx.lower import OnnxLowering

        return OnnxLowering(model)
    if model.format == "nnkit":
        from nnkit.formats.built import BuiltLowering

        return BuiltLowering(model)
    from nnkit.formats.circle.lower import CircleLowering

    return CircleLowering(model)
