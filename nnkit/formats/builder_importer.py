"""Import `GraphBuilder` models, whose operators are the core ones already."""

from nnkit.formats.builder import emit_built
from nnkit.formats.custom_importer import import_custom
from nnkit.formats.custom_ops import definition_of
from nnkit.formats.importer import Importer
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor


class BuilderImporter(Importer):
    def translate(self, node: Node) -> list[Tensor]:
        if op := definition_of(self.model, node):
            return import_custom(self, node, op, node.attrs)
        return emit_built(self, node)
