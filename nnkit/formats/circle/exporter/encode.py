"""Export a typed core graph as a Circle or TFLite file."""

from dataclasses import replace

from nnkit.formats.circle.attachments import with_attachments
from nnkit.formats.circle.exporter.cleanup import needed_for
from nnkit.formats.circle.exporter.copy import note_unknown
from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.litert_support import SCHEMA_TYPES
from nnkit.formats.circle.exporter.registry import CircleExport
from nnkit.formats.circle.exporter.serialize import pack
from nnkit.formats.circle.exporter.variables import (
    assign,
    changing_variables,
    read_state,
    run_initializers,
)
from nnkit.formats.circle.exporter.writer import with_fresh_dimensions
from nnkit.formats.encoded import Encoded
from nnkit.formats.metadata import metadata_for_flatbuffer
from nnkit.graph.dtypes import type_name
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import MAP_SEQUENCES, Unknown
from nnkit.ops.core.errors import by_kind
from nnkit.support.errors import Fault, NotSupported, Unsupported
from nnkit.support.log import note
from nnkit.support.modules import import_all
from nnkit.support.text import quote, series
from nnkit.targets.target import Target

_NO_ZIP_MAP = "export the model with zipmap=False, or end it at the tensor that its ZipMap reads"

import_all("nnkit.formats.circle.exporter.ops")
import_all("nnkit.formats.circle.exporter.fallbacks")


def encode_circle(
    graph: Graph, source: Model, *, tflite: bool, target: Target | None = None
) -> Encoded:
    """Export the graph. Raises Unsupported, with every operator that the format cannot express."""
    job = CircleExport(tflite, target)
    _check_interface(graph, job)
    w = CircleExporter(job)
    given = {x: w.enter(with_fresh_dimensions(x)) for x in graph.inputs if x not in graph.state}
    graph, first = run_initializers(graph)
    values = {**given, **read_state(w, graph, first)}
    last = [graph.state[x] for x in changing_variables(graph)]
    with_state = replace(graph, outputs=[*graph.outputs, *last])
    results = w.inline(with_state, [values[x] for x in graph.inputs])
    try:
        for number, value in enumerate(results[len(graph.outputs) :]):
            assign(w, number, value)
        main = w.finish([*given.values()], results[: len(graph.outputs)])
    except (NotSupported, Unknown) as error:
        _raise_refusals(job)
        summary = getattr(
            error, "summary", f"can be written {job.destination} only with fixed sizes"
        )
        raise Unsupported.of("unsupported", f"an output {summary}") from None
    _raise_refusals(job)
    for old, new in zip(graph.outputs, main.outputs, strict=True):
        new.name = old.name
    for (old_type, new_type), kinds in job.narrowed.items():
        note(f"{job.runtime} has no {old_type} kernel for {series(kinds)}, so {new_type} is used")
    if job.widened:
        note(f"{job.runtime} takes no {series(job.widened)} weights, so they are stored as float32")
    note_unknown(source)
    signature = next((s for s in source.signatures if s.graph == 0), None)
    ends = [*signature.inputs.items(), *signature.outputs.items()] if signature else []
    key = signature.key if signature else "serving_default"
    metadata, attached = metadata_for_flatbuffer(source, main)
    pieces = pack(main, key, {x.name: name for name, x in ends}, metadata, tflite)
    return Encoded(pieces if attached is None else with_attachments(pieces, attached))


def export_alone(graph: Graph, *, tflite: bool, target: Target | None) -> list[Node] | None:
    """The builtin operators that a part of a graph becomes, or None if it is refused."""
    w = CircleExporter(CircleExport(tflite, target))
    inputs = [w.enter(with_fresh_dimensions(x)) for x in graph.inputs]
    results = w.inline(graph, inputs)
    return None if w.job.refused else needed_for(results, w.nodes)


def _raise_refusals(job: CircleExport) -> None:
    if faults := by_kind("unsupported", job.refused):
        raise Unsupported(*(replace(f, hint=job.hints.get(f.operator, "")) for f in faults))


def _check_interface(graph: Graph, job: CircleExport) -> None:
    """Raise Unsupported if the format cannot hold an input, an output or a variable."""
    faults = []
    # A type stays unknown after an operator that nnkit lacks, which is reported in its turn.
    unknown = [type_name(None)] if any(node.op == "Opaque" for node in graph.walk()) else []
    for x in dict.fromkeys([*graph.inputs, *graph.outputs]):
        if x in graph.state and x.shape is not None and not x.is_static:
            message = f"{quote(x.name)} has no fixed size, so it cannot be written anew"
            faults.append(Fault("unsupported", message))
        elif x.is_container or type_name(x.dtype) not in (*SCHEMA_TYPES, *unknown):
            message = f"{quote(x.name)} is {x.type_text}, a type that {job.format} lacks"
            hint = _NO_ZIP_MAP if x.kind in MAP_SEQUENCES else ""
            faults.append(Fault("unsupported", message, hint))
    if faults:
        raise Unsupported(*faults)
