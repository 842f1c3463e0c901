"""Casts to and from the narrow types and strings, and BitCast."""

import ml_dtypes
import numpy as np
from helpers.case import data
from helpers.models.onnx_nets import OnnxNet, onnx_op
from onnx.helper import np_dtype_to_tensor_dtype

FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
TINY_FLOATS = ("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")


def code(name):
    return np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name, name)))


def cast(x, to, **attrs):
    return onnx_op("Cast", x, to=code(to), opset=28, **attrs)


def through(x, name, **attrs):
    """To a narrow type and back, so that results compare as float32 bit patterns."""
    net = OnnxNet(28)
    y = net.op("Cast", net.op("Cast", x, to=code(name), **attrs), to=code("float32"))
    y = net.op("Where", net.op("IsNaN", y), np.array(np.nan, "float32"), y)
    return net.case(net.op("BitCast", y, to=code("uint32")))


def bits(values):
    wide = np.asarray(values).astype("float32")
    return np.where(np.isnan(wide), np.float32(np.nan), wide).view("uint32")


def hard_values(dtype):
    """Every value of the type, every tie between two, and the floats on both sides of those."""
    count = 2 ** ml_dtypes.finfo(dtype).bits
    every = np.arange(count, dtype=f"u{dtype.itemsize}").view(dtype).astype("float64")
    steps = np.unique(every[np.isfinite(every)])
    steps = np.r_[2 * steps[0] - steps[1], steps, 2 * steps[-1] - steps[-2]]
    ties = ((steps[1:] + steps[:-1]) / 2).astype("float32")
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([steps, ties, *near, [np.inf, -np.inf, -0.0, 3e38, 1e-44]], dtype="f")


CASES = {}

with np.errstate(all="ignore"):
    for name in ("bfloat16", *FLOAT8, *TINY_FLOATS):
        dtype = np.dtype(getattr(ml_dtypes, name))
        x, top = hard_values(dtype), float(ml_dtypes.finfo(dtype).max)
        x = x if name in TINY_FLOATS else np.append(x, np.float32(np.nan))
        CASES[f"through {name}"] = through(x, name, saturate=0).gives(bits(x.astype(dtype)))
        if name in FLOAT8:
            clipped = np.clip(x, -top, top).astype(dtype)
            CASES[f"through {name}, saturating"] = through(x, name).gives(bits(clipped))

least, most, nan = 2.0**-127, 2.0**127, np.nan
x = np.float32([0, least / 2, least, least * 1.25, least * 1.5, 1, 1.25, 1.5, 3e38, np.inf, nan])
for mode, saturate, powers in (
    ("up", 1, [least, least, least, least * 2, least * 2, 1, 2, 2, most, most, nan]),
    ("down", 1, [least, least, least, least, least, 1, 1, 1, most, most, nan]),
    ("nearest", 0, [nan, nan, least, least, least * 2, 1, 1, 2, nan, nan, nan]),
):
    case = through(x, "float8_e8m0fnu", round_mode=mode, saturate=saturate)
    CASES[f"through float8_e8m0fnu, {mode}"] = case.gives(bits(powers))

whole = np.arange(-20, 21)
for name, low, count in (("int4", -8, 16), ("uint4", 0, 16), ("int2", -2, 4), ("uint2", 0, 4)):
    wrapped, truncated = (whole - low) % count + low, (whole * 1.02).astype("float32")
    CASES[f"through {name}"] = through(truncated, name).gives(bits(wrapped))
int4 = ((whole + 8) % 16 - 8).astype(ml_dtypes.int4)
numbers = np.float32([0.1, -314.15926, 1e-5, 1e20, 3, np.nan, np.inf, -np.inf])
texts = np.array(["3.14", "1E8", "-1e-5", "+INF", "-inf", "NaN", "7"], object)

CASES |= {
    "int64 to int4": cast(whole, "int4").gives(int4),
    "int4 to bfloat16": cast(int4, "bfloat16").gives(int4.astype("f").astype(ml_dtypes.bfloat16)),
    "scalar to uint2": cast(np.array(7, "int8"), "uint2").gives(np.array(3, ml_dtypes.uint2)),
    "bfloat16 to bool": cast(np.array([0, -0.0, 2], ml_dtypes.bfloat16), "bool").gives(
        [False, False, True]
    ),
    "floats to strings": onnx_op("Cast", numbers, to=code("object")).in_numpy(),
    "integers to strings": onnx_op("Cast", data(9, dtype="int64"), to=code("object")).in_numpy(),
    "strings to floats": onnx_op("Cast", texts, to=code("float32")).in_numpy(),
    "strings to integers": onnx_op(
        "Cast", np.array(["9007199254740993", "-4", "100.5"], object), to=code("int64")
    ).in_numpy(),
    "BitCast int4 to uint4": onnx_op("BitCast", int4, to=code("uint4"), opset=26).gives(
        (whole % 16).astype(ml_dtypes.uint4)
    ),
    "BitCast to bool": onnx_op("BitCast", np.int8([0, 1, -2]), to=code("bool"), opset=26).gives(
        [False, True, True]
    ),
}
