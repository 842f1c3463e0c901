"""Export a typed core graph as an ONNX model, at the opset that is asked for or that it needs."""

import onnx

from nnkit.formats.encoded import Encoded
from nnkit.formats.metadata import metadata_for_onnx
from nnkit.formats.onnx.exporter.files import to_files
from nnkit.formats.onnx.exporter.for_onnxruntime import FALLBACK_OPSETS, OnnxRuntimeExporter
from nnkit.formats.onnx.exporter.protos import ProtoWriter
from nnkit.formats.onnx.exporter.qdq import QdqExporter
from nnkit.formats.onnx.exporter.registry import NEWEST_OPSET, OnnxExport
from nnkit.formats.onnx.read import OnnxModel
from nnkit.formats.onnx.tensors import text
from nnkit.graph.model import Graph, Model
from nnkit.ops import CORE_OPSET
from nnkit.ops.core.errors import by_kind
from nnkit.support.errors import Unsupported
from nnkit.support.hints import option
from nnkit.support.log import note
from nnkit.support.modules import import_all
from nnkit.support.text import count, quote

OLDEST_OPSET, USUAL_OPSET = 13, 17

import_all("nnkit.formats.onnx.exporter.ops")


def encode_onnx(
    graph: Graph,
    source: Model,
    *,
    name: str,
    form: str = "protobuf",
    opset: int | None = None,
    external: bool = False,
    for_onnxruntime: bool = False,
) -> Encoded:
    """Export to a file called `name`. Raises Unsupported with all that ONNX cannot express."""
    target, exported = _export(graph, source, opset, for_onnxruntime)
    if graph.state:
        first = quote(next(iter(graph.state)).name)
        note(
            f"ONNX has no variables, so the model no longer carries state between calls: each call "
            f"starts as the first one did ({count(len(graph.state), 'variable')}, from {first})"
        )
    model = onnx.ModelProto(producer_name="nnkit")
    model.opset_import.add(domain="", version=target.opset)
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    for domain in sorted({node.domain for node in exported.walk()} - {""}):
        model.opset_import.add(domain=domain, version=source.opsets.get(domain, 1))
    _copy_metadata(model, source)
    writer = ProtoWriter(exported, target.opset, model.graph)
    return to_files(model, writer.write(), name=name, form=form, external=external)


def _copy_metadata(model: onnx.ModelProto, source: Model) -> None:
    for name, value in source.about.items() if isinstance(source, OnnxModel) else ():
        setattr(model, name, text(value) if isinstance(value, bytes) else value)
    for key, value in metadata_for_onnx(source).items():
        model.metadata_props.add(key=key, value=value)


def _export(
    graph: Graph, source: Model, opset: int | None, for_onnxruntime: bool
) -> tuple[OnnxExport, Graph]:
    if opset is not None and not OLDEST_OPSET <= opset <= CORE_OPSET:
        message = f"nnkit writes opsets {OLDEST_OPSET} to {CORE_OPSET}, and not {opset}"
        raise Unsupported.of("unsupported", message, f"choose one of those with {option('opset')}")
    if opset is not None and opset >= NEWEST_OPSET:
        note(f"onnxruntime 1.32 lacks kernels for opset {NEWEST_OPSET}, and loads no later one")
    exporter = OnnxRuntimeExporter if for_onnxruntime else QdqExporter
    target = OnnxExport(opset or USUAL_OPSET, opset is not None, source)
    exported = exporter(target).main(graph)
    while target.wanted > target.opset:
        target = OnnxExport(target.wanted, False, source)
        exported = exporter(target).main(graph)
    for lower in FALLBACK_OPSETS if for_onnxruntime and opset is None else ():
        if target.refused and lower < target.opset:
            attempt = OnnxExport(lower, True, source)
            result = exporter(attempt).main(graph)
            target, exported = (target, exported) if attempt.refused else (attempt, result)
    if target.refused:
        raise Unsupported(*by_kind("unsupported", target.refused))
    return target, exported
