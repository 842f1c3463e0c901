"""Samples that between them run every body of the CPU's, on sizes that leave a partial vector."""

import numpy as np

from nnkit.analysis.kernel_test.sample import (
    Net,
    Quantized,
    Sample,
    Stored,
    floats,
    integers,
    restart_random,
    single,
    stored,
)
from nnkit.analysis.kernel_test.shared_samples import (
    PADS,
    attention,
    packed_matmul,
    shared_samples,
)
from nnkit.graph.dtypes import Array
from nnkit.graph.tensor import Tensor
from nnkit.kernels.opencl.pocl_link import MIN_CHAINED


def cpu_samples() -> dict[str, Sample]:
    restart_random()
    x, image = floats(3, 7, 19), floats(1, 5, 6, 7)
    return {
        **shared_samples(),
        **_dot_products(),
        "mean, bytes": _quantized_mean(1),
        "mean of rows, bytes": _quantized_mean(1, 2),
        "resample, int8": _bilinear(Quantized(integers(2, 3, 4, 19, dtype="int8"), 0.1)),
        "resample, uint8": _bilinear(Quantized(integers(2, 3, 4, 19), 0.1)),
        "resample, channels last": _bilinear(floats(1, 3, 4, 19)),
        "resample one axis": single(
            "Resize", image, None, None, stored([1, 5, 6, 9]), mode="cubic"
        ),
        "transpose": single("Transpose", integers(3, 7, 5), perm=[2, 0, 1]),
        "reduce columns": single("ReduceSum", x, stored([1])),
        "reduce integers": single("ReduceMin", integers(5, 19, dtype="int8"), stored([1])),
        "extremum": single("ArgMax", x, axis=1),
        "standardize": single("LayerNormalization", x, floats(19), floats(19)),
        "matmul, packed": single("MatMul", floats(9, 5), Stored(floats(5, 67))),
        "matmul, 4 bits": packed_matmul(7, 24, 19, bits=4, zero_points=True),
        "matmul, 4 bits, one row": packed_matmul(1, 27, 19, bits=4, zero_points=True),
        "attention": attention(queries=7, keys=147, hides_rows=True),
        "attention, one query": attention(queries=1, keys=259),
        "convolution, groups": single(
            "Conv", floats(1, 6, 4, 5), floats(6, 3, 2, 2), group=2, pads=PADS
        ),
        "winograd 2": single("Conv", floats(1, 65, 7, 8), Stored(floats(65, 65, 3, 3)), pads=PADS),
        "winograd 4": single(
            "Conv", floats(1, 33, 15, 13), Stored(floats(33, 33, 3, 3)), pads=PADS
        ),
        "depthwise": single("Conv", image, Stored(floats(5, 1, 3, 3)), group=5, pads=PADS),
        "pool": single("MaxPool", image, kernel_shape=[3, 2], strides=[2, 1], pads=PADS),
        "transposed": single("ConvTranspose", image, Stored(floats(5, 9, 3, 2)), strides=[2, 2]),
        "residual, int8": _residual_block(),
        "products, int16": _int16_products(),
        "long plan": _long_plan(),
    }


def _dot_products() -> dict[str, Sample]:
    """Integer layers whose weights are packed beforehand."""

    def signed(*shape: int) -> Array:
        return integers(*shape, dtype="int8")

    def convolution(x: Array, filters: Array, *zero_point: Array, group: int = 1) -> Sample:
        return single("ConvInteger", x, Stored(filters), *zero_point, group=group, pads=PADS)

    return {
        "dot products": single("MatMulInteger", signed(11, 37), Stored(signed(37, 67)), signed()),
        "dot products, stem": convolution(integers(1, 3, 5, 11), integers(7, 3, 3, 3), integers()),
        "dot products, deep": convolution(signed(1, 65, 2, 3), signed(17, 65, 2, 2)),
        "depthwise, stored int8": convolution(
            integers(1, 19, 4, 13), integers(19, 1, 3, 3), integers(), group=19
        ),
    }


def _quantized_mean(*axes: int) -> Sample:
    x = Quantized(integers(2, 37, 19, dtype="int8"), 0.05, 3)
    return single("ReduceMean", x, stored(axes), keepdims=0, scale=0.02, zero_point=-5)


def _bilinear(image: Array | Quantized) -> Sample:
    """RESIZE_BILINEAR, as Circle's importer gives it."""
    size = stored([5, 7])
    return single("Resize", image, None, None, size, axes=[1, 2], mode="linear", litert_rounding=1)


def _residual_block(channels: int = 19) -> Sample:
    """A convolution, a depthwise one and a sum with their input, whose arithmetic fuses."""
    net, scale = Net(), 0.05

    def layer(x: Tensor, depth: int, taps: int) -> Tensor:
        scales = np.linspace(0.0005, 0.002, channels).tolist()
        filters = np.maximum(integers(channels, depth, taps, taps, dtype="int8"), -127)
        bias = integers(channels, dtype="int32") >> 20
        y = net.op(
            "Conv",
            x,
            Quantized(Stored(filters), scales),
            Quantized(Stored(bias), [scale * each for each in scales]),
            group=channels // depth,
            pads=[taps // 2] * 4,
            channels_last=1,
            scale=scale,
            zero_point=-100,
        )
        return net.op("Relu", y)

    x = net.input(integers(1, 6, 10, channels, dtype="int8"), scale=scale, zero_point=5)
    y = layer(layer(x, depth=channels, taps=1), depth=1, taps=3)
    return net.sample(net.op("Add", x, y, scale=0.1, zero_point=-38))


def _extreme(*shape: int, dtype: str = "int16") -> Array:
    """A row of the least value, a row of the largest, and then random ones."""
    values, limits = integers(*shape, dtype=dtype), np.iinfo(dtype)
    values[0], values[1] = limits.min, limits.max
    return values


def _int16_products() -> Sample:
    """Sums that pass int32: with int8 weights and a table after them, and of two int16 matrices."""
    net = Net()
    weights = Quantized(Stored(_extreme(19, 515, dtype="int8")), 1 / 128)
    y = net.op("circle.FullyConnected", Quantized(_extreme(3, 515), 2**-15), weights, scale=0.03)
    y = net.op("Sqrt", y, scale=0.001)
    right = Quantized(_extreme(5, 19).T.copy(), 2**-15)
    return net.sample(net.op("circle.BatchMatMul", y, right, scale=0.005))


def _long_plan() -> Sample:
    """So many launches that PoCL links them. Each is a rotation, so rounding errors stay small."""
    net, rotation = Net(), np.linalg.qr(floats(5, 5)).Q
    y = net.input(floats(3, 5))
    for _ in range(MIN_CHAINED):
        y = net.op("MatMul", y, Stored(rotation))
    return net.sample(y)
