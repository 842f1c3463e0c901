"""Warnings for constructs on which runtimes disagree. nnkit follows the format's specification."""

from collections.abc import Iterator, Mapping

from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Fault, RuleError

Types = Mapping[Tensor, Tensor]
Finding = tuple[str, str, str]  # what the operator does, who disagrees, and the cure

_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")
BIAS_SCALE_SLACK = 0.01  # relative


def disagreements(model: Model, sound: list[Node], types: Types) -> Iterator[Fault]:
    """`sound` has the file's operators that passed their checks."""
    if model.format == "nnkit":
        return
    for node in sound:
        found = _in_onnx(node, types, model) if model.format == "onnx" else _in_circle(node, types)
        for summary, detail, hint in found:
            yield node.fault(
                RuleError("runtimes-disagree", summary, detail, hint), types, "warning"
            )


def _rank(tensor: Tensor, types: Types) -> int:
    return len(types.get(tensor, tensor).shape or ())


def _in_onnx(node: Node, types: Types, model: Model) -> Iterator[Finding]:
    if node.kind in ("Softmax", "LogSoftmax", "Hardmax") and model.opsets.get("", 13) < 13:
        shape, axis = types.get(node.operands[0], node.operands[0]).shape, node.attrs.get("axis", 1)
        if shape and any(size != 1 for size in shape[axis:][1:]):
            yield (
                f"works on all the axes from {axis} on as one, as opsets before 13 define it",
                "onnx.reference and some converters use that one axis alone",
                "export with opset 13 or later",
            )


def _in_circle(node: Node, types: Types) -> Iterator[Finding]:
    from nnkit.formats.circle.rules import LAYERS, bias_scales, layer_operands

    if node.kind == "SELECT" and _rank(node.operands[0], types) == 1 < _rank(
        node.operands[1], types
    ):
        yield (
            "has a vector condition, which chooses along the first axis",
            "LiteRT does so, but onert broadcasts it along the last",
            "use SELECT_V2, with the condition reshaped",
        )
    if node.kind in _ARITHMETIC:
        if node.attrs.get("fused_activation_function") == "TANH":
            yield (
                "has a fused TANH",
                "LiteRT ignores it and onert refuses it",
                "add a TANH operator",
            )
        if not node.attrs:
            yield "has no options table", "onert crashes without one", "write one, even if empty"
        if (rank := _rank(node.outputs[0], types)) > 6:
            yield f"works at rank {rank}", "onert crashes above rank 6", "reshape to fewer axes"
    if node.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and layer_operands(node)[2] is None:
        yield "has no bias", "LiteRT and onert refuse that", "give it a bias of zeros"
    if node.kind in LAYERS.split():
        for found, wanted in bias_scales(node):
            if abs(found - wanted) > BIAS_SCALE_SLACK * wanted:
                yield (
                    f"has a bias whose scale is {found:.6g}, where {wanted:.6g} is implied",
                    "integer kernels use the implied scale, and dequantising the stated one",
                    "quantise the bias with the input's scale times the weights'",
                )
                break
