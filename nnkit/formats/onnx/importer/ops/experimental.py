"""Import the experimental operators of early ONNX, which onnxruntime still runs."""

from nnkit.formats.onnx.importer.contrib import core, extension
from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.registry import EXPERIMENTAL
from nnkit.graph.dtypes import FLOAT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, has_length

_END = 2**63 - 1

extension("DynamicSlice", "data starts ends axes? -> output")(core("Slice"))
extension(EXPERIMENTAL + "ThresholdedRelu", "X -> Y", FLOAT="alpha")(core("ThresholdedRelu"))


def _with_constant(
    e: OnnxImporter, op: str, x: Tensor, value: float | list[list[list[float]]]
) -> Tensor:
    """`op` of x and an attribute's value."""
    return e.op(op, x, e.op("CastLike", Tensor.of(value, FLOAT32), x))


@extension("Scale", "input -> output", FLOAT="scale")
def _scale(e: OnnxImporter, x: Tensor, scale: float = 1.0) -> Tensor:
    return _with_constant(e, "Mul", x, scale)


@extension("Affine", "X -> Y", FLOAT="alpha beta")
def _affine(e: OnnxImporter, x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return _with_constant(e, "Add", _with_constant(e, "Mul", x, alpha), beta)


@extension("ScaledTanh", "input -> output", FLOAT="alpha! beta!")
def _scaled_tanh(e: OnnxImporter, x: Tensor, alpha: float, beta: float) -> Tensor:
    return _with_constant(e, "Mul", e.op("Tanh", _with_constant(e, "Mul", x, beta)), alpha)


@extension("ParametricSoftplus", "X -> Y", FLOAT="alpha! beta!")
def _parametric_softplus(e: OnnxImporter, x: Tensor, alpha: float, beta: float) -> Tensor:
    return _with_constant(e, "Mul", e.op("Softplus", _with_constant(e, "Mul", x, beta)), alpha)


@extension("ImageScaler", "input -> output", FLOAT="scale", FLOATS="bias")
def _image_scaler(
    e: OnnxImporter, x: Tensor, scale: float = 1.0, bias: tuple[float, ...] = ()
) -> Tensor:
    scaled = _with_constant(e, "Mul", x, scale)
    return _with_constant(e, "Add", scaled, [[[value]] for value in bias]) if bias else scaled


@extension("Crop", "input -> output", INTS="border! scale")
def _crop(
    e: OnnxImporter, x: Tensor, border: tuple[int, ...], scale: tuple[int, ...] = ()
) -> Tensor:
    """`scale` is the result's height and width. Without it, all four borders are cut off."""
    has_length("border", border, 4)
    at_least("border", border, 0)
    left, top, right, bottom = border
    ends = [-bottom or _END, -right or _END]
    if scale:
        has_length("scale", scale, 2)
        at_least("scale", scale, 0)
        ends = [top + scale[0], left + scale[1]]
    return e.op("Slice", x, e.ints([top, left]), e.ints(ends), e.ints([2, 3]))


@extension(
    EXPERIMENTAL + "MeanVarianceNormalization",
    "input -> output",
    INT="across_channels normalize_variance",
)
def _mean_variance(
    e: OnnxImporter, x: Tensor, across_channels: int = 0, normalize_variance: int = 1
) -> Tensor:
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    if normalize_variance:
        return e.op("MeanVarianceNormalization", x, axes=axes)
    return e.op("Sub", x, e.op("ReduceMean", x, e.ints(axes)))
