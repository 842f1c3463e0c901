"""Warnings for constructs on which runtimes disagree. nnkit follows the format's specification."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Fault, RuleError

Types = Mapping[Tensor, Tensor]
Finding = tuple[str, str, str]  # what the operator does, who disagrees, and the hint

TFLITE_VERSION = 3

_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")
_IGNORE_TANH = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "AVERAGE_POOL_2D", "MAX_POOL_2D")


def check_portability(model: Model, nodes: list[Node], types: Types) -> Iterator[Fault]:
    """Warn where runtimes would disagree. `nodes` are the file's operators that have no error."""
    if model.format == "nnkit":
        return
    if model.format == "tflite" and model.version != TFLITE_VERSION:
        message = f"the model has version {model.version}, and LiteRT loads only {TFLITE_VERSION}"
        yield Fault("runtimes-disagree", message, "export the model again", "warning")
    checks = _checks_for(model)
    for node in nodes:
        for check in checks:
            for summary, detail, hint in check(node, types):
                error = RuleError("runtimes-disagree", summary, detail, hint)
                yield node.fault(error, types, "warning")


def _checks_for(model: Model) -> list[Callable[[Node, Types], Iterator[Finding]]]:
    if model.format == "onnx":
        return [partial(_check_onnx, model.opsets.get("", 13)), _check_classical]
    if model.format == "circle":
        return [_check_circle]
    from nnkit.targets.litert_limits import LIMITS
    from nnkit.targets.target import with_types

    def check_litert(node: Node, types: Types) -> Iterator[Finding]:
        if node.kind in LIMITS.node_rules:
            for found in LIMITS.check_node(with_types(node, types)):
                yield found.summary, f"{LIMITS.title} {found.outcome.value}", found.hint

    return [_check_circle, check_litert]


def _check_classical(node: Node, types: Types) -> Iterator[Finding]:
    if node.domain != "ai.onnx.ml":
        return
    attrs, scores = node.attrs, types.get(node.outputs[-1], Tensor()).shape
    if node.op == "TreeEnsembleClassifier":
        classes = len(attrs.get("classlabels_int64s") or attrs["classlabels_strings"])
        has_base = attrs.get("base_values") or "base_values_as_tensor" in attrs
        voted = set(attrs.get("class_ids", ()))
        if classes == 1 or (classes == 2 and 1 in voted and (0 in voted or has_base)):
            yield (
                "has one class only"
                if classes == 1
                else "has two classes, and votes for the second",
                "onnxruntime then picks the label by one score's sign, and may misuse base_values",
                "trust nnkit's results, or check onnxruntime's against the trained model",
            )
    transform = attrs.get("post_transform")
    if node.op == "TreeEnsemble" and transform in (1, 2) and (scores or ())[1:] != (1,):
        yield (
            f"has the post_transform {'SOFTMAX' if transform == 1 else 'LOGISTIC'}",
            "onnxruntime takes either of SOFTMAX and LOGISTIC for the other",
            "apply it with a Softmax or a Sigmoid of its own",
        )
    is_idle = transform not in (None, 0, "NONE") and (
        node.op == "SVMRegressor" or transform not in (4, "PROBIT")
    )
    if is_idle and scores and scores[1:] == (1,):
        yield (
            "has a post_transform for a single score",
            "nnkit and onnxruntime leave it out, and other runtimes apply it",
            "apply it with an operator of its own, such as Sigmoid",
        )


def _has_vector_condition(select: Node, types: Types) -> bool:
    condition, values = select.operands[:2]
    return _rank(condition, types) == 1 and _rank(values, types) > 1


def _rank(tensor: Tensor, types: Types) -> int:
    return len(types.get(tensor, tensor).shape or ())


def _check_onnx(opset: int, node: Node, types: Types) -> Iterator[Finding]:
    if node.kind in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        shape, axis = types.get(node.operands[0], node.operands[0]).shape, node.attrs.get("axis", 1)
        if shape and any(size != 1 for size in shape[axis:][1:]):
            yield (
                f"works on all the axes from {axis} on as one, as opsets before 13 define it",
                "onnx.reference and some converters use that one axis alone",
                "export with opset 13 or later",
            )
    if node.kind == "Pad" and _reflects_too_far(node, types):
        yield (
            "reflects more than its input has",
            "onnx.reference reflects again and again, and onnxruntime refuses it",
            "pad by less, or in several steps",
        )


def _reflects_too_far(node: Node, types: Types) -> bool:
    if node.attrs.get("mode") != "reflect":
        return False
    from nnkit.targets.onnxruntime.rules import reflects_too_far
    from nnkit.targets.target import with_types

    return reflects_too_far(with_types(node, types))


def _check_circle(node: Node, types: Types) -> Iterator[Finding]:
    if node.kind == "SELECT" and _has_vector_condition(node, types):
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
    if node.kind in _IGNORE_TANH and node.attrs.get("fused_activation_function") == "TANH":
        yield "has a fused TANH", "LiteRT ignores it", "add a TANH operator"
    if node.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and node.input(2) is None:
        yield "has no bias", "LiteRT and onert refuse that", "give it a bias of zeros"
    if any(x and x.quant for x in node.inputs):
        yield from _check_bias_scale(node)


def _check_bias_scale(node: Node) -> Iterator[Finding]:
    from nnkit.formats.circle.checks import BIAS_SCALE_SLACK, LAYERS, bias_scales

    if node.kind not in LAYERS.split():
        return
    for found, wanted in bias_scales(node):
        if abs(found - wanted) > BIAS_SCALE_SLACK * abs(wanted):
            yield (
                f"has a bias whose scale is {found:.6g}, where {wanted:.6g} is implied",
                "integer kernels use the implied scale, and dequantising the stated one",
                "quantise the bias with the input's scale times the weights'",
            )
            return
