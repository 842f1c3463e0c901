"""Choose the importer for a model's format."""

from nnkit.formats.importer import Importer
from nnkit.graph.model import Model


def importer_for(model: Model) -> Importer:
    # Importing from a package waits for another thread that is still loading the package's rules.
    # Importing from one of its modules does not.
    if model.format == "onnx":
        from nnkit.formats.onnx.importer import importer as of_onnx

        return of_onnx.OnnxImporter(model)
    if model.format == "nnkit":
        from nnkit.formats.builder_importer import BuilderImporter

        return BuilderImporter(model)
    from nnkit.formats.circle.importer import importer as of_circle

    return of_circle.CircleImporter(model)
