"""The file that a runtime loads for a model: the model's own, or else an excerpt of it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from nnkit.formats.encoded import Encoded
from nnkit.formats.excerpt.source_file import SourceFile
from nnkit.formats.importer import topological_order
from nnkit.formats.signatures import find_signature
from nnkit.graph.model import Model, Node
from nnkit.runtime.external.adapters import SignatureCall
from nnkit.runtime.external.runtimes import Runtime
from nnkit.support.files import map_file, partial_path, writing


class ModelFile:
    """A model as a runtime is to load it.

    is_original  Whether that is its file, unchanged.
    wiring       How the model's inputs and outputs lie among the file's.
    signature    What to call in it, unless that is its first graph.
    """

    def __init__(self, model: Model, runtime: Runtime) -> None:
        source, self._name = SourceFile(model), f"model.{model.format}"
        self._model, self._source = model, source
        self._excerpt: Encoded | None = None
        self.signature = _signature_call(source) if runtime.has_signatures else None
        wiring = source.wiring(model) if source.number == 0 or self.signature else None
        if wiring is None:
            self._excerpt, wiring = source.excerpt(_pruned(model), self._name)
            self.signature = None
        self.wiring, self.is_original = wiring, self._excerpt is None

    @contextmanager
    def path(self) -> Iterator[Path]:
        """Where the file is, during the block."""
        if self.is_original and (path := self._own_path()):
            yield path
            return
        with partial_path(Path(tempfile.gettempdir())) as folder:
            with writing(folder):
                folder.mkdir(0o700)
                encoded = self._excerpt or self._source.whole(self._name)
                for name, pieces in {self._name: encoded.main, **encoded.beside}.items():
                    with (folder / name).open("xb") as file:
                        file.writelines(pieces)
            yield folder / self._name

    def _own_path(self) -> Path | None:
        """The model's path, if that still holds it. Some runtimes go by the suffix."""
        path, model = self._model.path, self._model
        if path is None or path.suffix != f".{model.format}":
            return None
        if model.format == "onnx":
            from nnkit.formats.onnx.parse import is_binary

            if not is_binary(self._source.data):
                return None
        with suppress(OSError):
            if path.is_file() and map_file(path) == self._source.data:
                return path.absolute()
        return None


def _signature_call(source: SourceFile) -> SignatureCall | None:
    """None for the first graph, and for a signature that leaves an input or output unnamed."""
    if source.number == 0 or source.signature is None:
        return None
    signature = find_signature(source.stored, source.signature)
    inputs = {x: name for name, x in signature.inputs.items()}
    outputs = {y: name for name, y in signature.outputs.items()}
    graph = source.graph
    if inputs.keys() != set(graph.inputs) or not outputs.keys() >= set(graph.outputs):
        return None
    names = [inputs[x] for x in graph.inputs], [outputs[y] for y in graph.outputs]
    return SignatureCall(signature.key, *names)


def changes_state(node: Node) -> bool:
    return not node.outputs or any(x.variable for x in node.operands)


def _pruned(model: Model) -> Model:
    """The model without the nodes that neither an output nor its state needs."""
    needed, kept = set(model.outputs), []
    for node in reversed(topological_order(model.graph.nodes)):
        if changes_state(node) or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.reads())
    return replace(model, graphs=[replace(model.graph, nodes=kept[::-1]), *model.graphs[1:]])
