"""What the well-known custom operators are, and what a user can do about a model that has one."""

from typing import NamedTuple

from nnkit.graph.model import Node
from nnkit.support.text import quote


class Description(NamedTuple):
    summary: str  # it continues a sentence that starts with the operator's name
    hint: str


_CUT = "nnkit convert --until TENSOR writes the part before it, which nnkit can run"
_USE_THE_SOURCE = "give nnkit the model as it was before {} compiled it"

_COMPILED = {
    "ethos-u": Description(
        "is a program that Vela compiled for an Arm Ethos-U NPU, and only that can run it",
        _USE_THE_SOURCE.format("Vela"),
    ),
    "edgetpu-custom-op": Description(
        "is a program compiled for a Coral Edge TPU, and only that can run it",
        _USE_THE_SOURCE.format("edgetpu_compiler"),
    ),
    "NeutronGraph": Description(
        "is a program compiled for an NXP Neutron NPU, and only that can run it",
        _USE_THE_SOURCE.format("the Neutron converter"),
    ),
    "DISPATCH_OP": Description(
        "is a program that a LiteRT plugin compiled for one NPU, and only that can run it",
        _USE_THE_SOURCE.format("the plugin"),
    ),
}
_MEDIAPIPE = {
    *("MaxPoolingWithArgmax2D", "MaxUnpooling2D", "Resampler", "TransformTensorBilinear"),
    *("TransformLandmarks", "Landmarks2TransformMatrix", "RoIToTransformMatrix"),
    *("TransformTensor", "AlignmentPointsToTransformMatrix", "FusedBatchNormV3"),
    *("KmeansEmbeddingLookup", "NGramHash"),
}


def is_compiled_program(node: Node) -> bool:
    return node.op in _COMPILED


def describe_custom(node: Node) -> Description:
    """Describe an operator that nnkit does not know: a custom one, or a later schema's builtin."""
    if node.op in _COMPILED:
        return _COMPILED[node.op]
    if node.op.startswith("Flex"):
        name = quote(node.op.removeprefix("Flex"))
        return Description(
            f"is TensorFlow's own operator {name} (Select TF ops), which needs the Flex delegate",
            _flex_hint(node.op),
        )
    if node.op in _MEDIAPIPE:
        return Description(
            "is one of MediaPipe's custom operators, which nnkit lacks",
            f"run the model with MediaPipe, which has the kernel; {_CUT}",
        )
    cure = "run the model in the program that registers this operator"
    if not node.domain:
        cure = "it is from a later schema, so run the model with a runtime as new as its converter"
    return Description("is not an operator that nnkit knows", f"{cure}; {_CUT}")


def _flex_hint(op: str) -> str:
    cure = "rewrite that step of the TensorFlow model in operators that TFLite has"
    if op.startswith("FlexTensorList"):
        cure = "give the TensorFlow model a fixed batch size and length, so that it needs no lists"
    return f"{cure}, and convert it again without SELECT_TF_OPS; {_CUT}"
