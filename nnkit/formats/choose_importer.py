"""Choose the importer for a model's format."""

from nnkit.formats.importer import Importer
from nnkit.graph.model import Model


def importer_for(model: Model) -> Importer:
    if model.format == "onnx":
        from nnkit.formats.onnx.importer.importer import OnnxImporter

        return OnnxImporter(model)
    if model.format == "nnkit":
        from nnkit.formats.builder_importer import BuilderImporter

        return BuilderImporter(model)
    from nnkit.formats.circle.importer.importer import CircleImporter

    return CircleImporter(model)
