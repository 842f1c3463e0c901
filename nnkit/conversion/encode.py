"""Produce an output's bytes: copy the model as it is, or rebuild it from a typed graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nnkit.conversion.custom_ops import refuse_numpy_functions
from nnkit.conversion.edits.apply import edited_graph
from nnkit.conversion.edits.plan import Edits
from nnkit.conversion.edits.preprocessing import with_scaling
from nnkit.conversion.edits.reference import Reference
from nnkit.conversion.output import ONNX_FORMS, OutputFile
from nnkit.conversion.prepare import clean_up, with_int32_indices
from nnkit.conversion.quantize.halve import MIN_HALVED, halve_weights
from nnkit.conversion.quantize.precision import Precision, require_choice
from nnkit.conversion.quantize.qdq_to_circle import to_quantized_tensors
from nnkit.conversion.quantize.widen import has_narrow_floats, widen_floats
from nnkit.conversion.verify import Orders
from nnkit.formats.encoded import Encoded
from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT16, FLOAT32, DType
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.passes.channel_axes import with_image_layout
from nnkit.support.errors import UsageError
from nnkit.support.hints import advise, join_hints, option
from nnkit.support.log import note, note_no_effect
from nnkit.support.text import quote, series
from nnkit.targets.target import Target
from nnkit.validation.validate import Checked


@dataclass(frozen=True)
class Changes:
    """What the caller wants to be different, besides the format."""

    layout: str | None = None
    opset: int | None = None
    precision: Precision = field(default_factory=Precision)
    external_data: bool = False
    shapes: Mapping[Tensor, Shape] = field(default_factory=dict)
    lenient: bool = False
    is_cut: bool = False  # a part gets a signature of its own
    target: Target | None = None  # the runtime that must run the result
    edits: Edits = field(default_factory=Edits)

    def check(self, output: OutputFile, has_samples: bool) -> None:
        """Raise UsageError for an option that is invalid, or that would be ignored."""
        require_choice("layout", self.layout, ("nhwc", "nchw"))
        self.precision.check(has_samples)
        if output.family != "onnx" and (self.opset is not None or self.external_data):
            name = option("external_data" if self.external_data else "opset")
            raise UsageError.of("usage", f"{name} is for ONNX, not for {output.format}")
        if self.target and output.family not in self.target.formats:
            formats = series(self.target.formats, "or")
            message = f"{self.target.title} loads {formats} files, not {output.format}"
            raise UsageError.of("usage", message, f"write a .{self.target.formats[0]} file")


def copy_model(model: Model, output: OutputFile, changes: Changes) -> Encoded | None:
    """Copy the model with all that it holds. None if the format or the changes need more."""
    if (
        changes.layout
        or changes.precision.dtype
        or changes.shapes
        or changes.edits.change_the_graph
    ):
        return None
    renaming = changes.edits.renaming
    if model.format == output.family == "onnx" and changes.opset in (None, model.opsets.get("")):
        from nnkit.formats.onnx.exporter import copy_onnx

        form = ONNX_FORMS[output.format]
        return copy_onnx(
            model,
            name=output.name,
            form=form,
            external=changes.external_data,
            tensor_names={x.name: name for x, name in renaming.tensors.items()},
            dimension_names=renaming.dimensions,
        )
    if {model.format, output.family} <= {"circle", "tflite"}:
        from nnkit.formats.circle.exporter import copy_circle

        return copy_circle(model, tflite=output.family == "tflite", names=renaming.tensors)
    return None


def rebuild_model(
    checked: Checked, output: OutputFile, changes: Changes
) -> tuple[Encoded, Reference]:
    """Import, transform and export a model that is not to be quantised.

    Also returns what to verify it against.
    """
    graph, reference = prepare_model(checked, output, changes)
    asked = changes.precision.dtype
    if asked == "float32":
        if not any(map(has_narrow_floats, (checked.graph, graph))):
            note_no_effect("the model has no float16 weights to widen", dtype=True)
        graph = widen_floats(graph)
    elif asked == "float16" or _had_half_weights(checked.graph, graph):
        before = len([*graph.walk()])
        graph = halve_weights(graph)
        if len([*graph.walk()]) == before:  # each halved weight has a Cast
            note_no_effect("the model has no float32 weights to halve", dtype=asked)
    graph = changes.edits.finish(graph, output.family)
    return export_graph(graph, reference.model, output, changes), reference


def prepare_model(
    checked: Checked, output: OutputFile, changes: Changes
) -> tuple[Graph, Reference]:
    """The model as a clean, typed graph in the output's layout, and what to verify it against."""
    model = checked.model
    checked.require_runnable()
    if others := [quote(s.key) for s in model.signatures if s.graph != 0]:
        fact = f"one signature is converted, and not {series(others)}"
        note(join_hints(fact, advise("signature", "choose with {}")))
    graph, reference = edited_graph(model, changes.edits, changes.shapes, changes.lenient)
    refuse_numpy_functions(graph)
    if is_circle := output.family != "onnx":
        graph = to_quantized_tensors(graph, output.family == "tflite", changes.target)
        gives_int64 = not changes.target or "int64" in changes.target.kernels["CAST"]
        if changes.precision.is_static and not gives_int64:
            graph = with_int32_indices(graph)
    layouts: Orders = {}
    if changes.layout:
        graph, layouts = with_image_layout(graph, last=changes.layout == "nhwc")
        if not layouts:
            note_no_effect("no input or output is an image in the other layout", layout=True)
    graph = with_scaling(graph, changes.edits.images, layouts)
    return clean_up(graph, channels_last=is_circle), replace(reference, layouts=layouts)


def _had_half_weights(source: Graph, graph: Graph) -> bool:
    """Whether the source stores its weights in float16, and folding has left them all that."""

    def constants(nodes: Iterable[Node], dtype: DType) -> list[Tensor]:
        operands = (x for node in nodes for x in node.operands)
        return [x for x in operands if x.constant and x.dtype == dtype and x.size >= MIN_HALVED]

    if not constants((n for n in source.walk() if n.op in ("Cast", "Requantize")), FLOAT16):
        return False
    with np.errstate(over="ignore"):
        return all(
            (x.data.astype(FLOAT16) == x.data).all() for x in constants(graph.walk(), FLOAT32)
        )


def export_graph(graph: Graph, source: Model, output: OutputFile, changes: Changes) -> Encoded:
    """Write a typed graph in the output's format, with the source's signature and metadata."""
    if changes.is_cut:
        source = replace(source, signatures=[])
    if output.family == "onnx":
        from nnkit.formats.onnx.exporter import encode_onnx

        form, opset, external = ONNX_FORMS[output.format], changes.opset, changes.external_data
        return encode_onnx(
            graph,
            source,
            name=output.name,
            form=form,
            opset=opset,
            external=external,
            for_onnxruntime=changes.target is not None,
        )
    from nnkit.formats.circle.exporter import encode_circle

    return encode_circle(graph, source, tflite=output.family == "tflite", target=changes.target)
