"""Import SOFTMAX, the normalisations and ROPE."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin, same_as
from nnkit.graph.tensor import Tensor

same_as("LOG_SOFTMAX", "LogSoftmax", "input")
same_as("L2_NORMALIZATION", "circle.L2Normalization", "input", "L2NormOptions")
same_as("ROPE", "circle.RoPE", "input sine cosine", "RoPEOptions")


@builtin("SOFTMAX", "input", "SoftmaxOptions")
def _softmax(e: CircleImporter, x: Tensor, *, beta: float) -> Tensor:
    return e.op("circle.Softmax", x, beta=beta)


@builtin("LOCAL_RESPONSE_NORMALIZATION", "input", "LocalResponseNormalizationOptions")
def _local_response(
    e: CircleImporter, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    return e.op(
        "circle.LocalResponseNormalization", x, radius=radius, bias=bias, alpha=alpha, beta=beta
    )


@builtin("INSTANCE_NORM", "input gamma beta", "InstanceNormOptions")
def _instance_norm(e: CircleImporter, *operands: Tensor, epsilon: float) -> Tensor:
    return e.op("circle.InstanceNorm", *operands, epsilon=epsilon)


@builtin("RMS_NORM", "input gamma", "RmsNormOptions")
def _rms_norm(e: CircleImporter, *operands: Tensor, epsilon: float) -> Tensor:
    return e.op("circle.RmsNorm", *operands, epsilon=epsilon)
