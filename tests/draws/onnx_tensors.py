"""ONNX's searching, scattering, sampling and spectral operators, at random sizes."""

import numpy as np
from helpers.case import Const, const
from helpers.models.onnx_nets import onnx_op


def lines(d, dtype):
    """Few distinct values, so that ties are common, and an axis."""
    shape = d.ints(d.int(1, 3), 1, 9)
    return d.rng.integers(-3, 4, shape).astype(dtype), d.int(-len(shape), len(shape) - 1)


def draw_search(d):
    x, axis = lines(d, d.one("float32", "int32"))
    if d.flip():
        k = const([d.int(1, x.shape[axis])])
        return onnx_op("TopK", x, k, axis=axis, largest=d.flip(), outputs=2)
    attrs = {"axis": axis, "keepdims": d.flip(), "select_last_index": d.flip()}
    return onnx_op(d.one("ArgMax", "ArgMin"), x, **attrs)


def draw_cumsum(d):
    x, axis = lines(d, d.one("float32", "int64"))
    return onnx_op("CumSum", x, const(axis), exclusive=d.flip(), reverse=d.flip())


def draw_elements(d):
    x, axis = lines(d, "float32")
    shape, size = [d.one(n, d.int(1, n)) for n in x.shape], x.shape[axis]
    shape[axis] = d.int(1, 5)
    indices = d.rng.integers(-size, size, shape)
    if not (reduction := d.one(None, None, "none", "add", "mul", "max", "min")):
        return onnx_op("GatherElements", x, indices, axis=axis)
    return onnx_op("ScatterElements", x, indices, d.data(*shape), axis=axis, reduction=reduction)


def draw_scatter_nd(d):
    x = d.data(*d.ints(d.int(1, 4), 1, 5))
    rows, depth = d.ints(d.int(0, 2), 1, 4), d.int(1, x.ndim)
    indices = np.stack([d.rng.integers(-n, n, rows) for n in x.shape[:depth]], -1)
    updates = d.data(*rows, *x.shape[depth:])
    return onnx_op("ScatterND", x, indices, updates, reduction=d.one("none", "add", "max"))


def draw_einsum(d):
    sizes = dict(zip("abcd", d.ints(4, 1, 4), strict=True))
    terms = ["".join(d.rng.choice(list(sizes), d.int(1, 3))) for _ in range(d.int(1, 3))]
    kept = [label for label in d.rng.permutation(sorted(set("".join(terms)))) if d.flip()]
    batch = d.ints(d.int(0, 2), 1, 3)
    dots = "..." if batch else ""
    equation = ",".join(dots + term for term in terms) + d.one("", f"->{''.join(kept)}{dots}")
    shapes = [[d.one(1, n, n) for n in batch] + [sizes[label] for label in term] for term in terms]
    return onnx_op("Einsum", *(d.data(*shape) for shape in shapes), equation=equation)


def draw_grid_sample(d):
    rank, batch = d.one(2, 2, 3), d.int(1, 2)
    x = d.data(batch, d.int(1, 5), *d.ints(rank, 2, 6))
    attrs = {
        "mode": d.one("nearest", "linear", "cubic" if rank == 2 else "linear"),
        "padding_mode": d.one("zeros", "border", "reflection"),
        "align_corners": d.flip(),
    }
    return onnx_op("GridSample", x, d.data(batch, *d.ints(rank, 2, 4), rank), **attrs)


def draw_dft(d):
    shape, inverse, onesided = d.ints(d.int(2, 3), 2, 9), d.flip(), d.flip()
    x = d.data(*shape, 1 + inverse if onesided else d.int(1, 2))
    length, axis = d.one(None, const(d.int(2, 12))), const(d.int(1, len(shape) - 1))
    if inverse and onesided:  # onnxruntime fails to drop the bins that a shorter length leaves out
        length = d.one(None, const(2 * x.shape[axis.value] - d.int(1, 2)))
    return onnx_op("DFT", x, length, axis, inverse=inverse, onesided=onesided)


def draw_deform_conv(d):
    batch, groups, offset_groups, kernel = d.int(1, 2), d.int(1, 2), d.int(1, 3), d.ints(2, 1, 3)
    strides, dilations, pads = d.ints(2, 1, 2), d.ints(2, 1, 2), d.ints(4, 0, 1)
    x, filters = d.data(batch, 6, *d.ints(2, 5, 8)), groups * d.int(1, 3)
    room = np.add(x.shape[2:], pads[:2]) + pads[2:] - np.subtract(kernel, 1) * dilations - 1
    sizes, taps = room // strides + 1, offset_groups * np.prod(kernel)
    operands = [Const(d.data(filters, 6 // groups, *kernel)), d.data(batch, 2 * taps, *sizes)]
    operands += [d.one(None, d.data(filters)), d.one(None, d.data(batch, taps, *sizes))]
    attrs = {"strides": strides, "dilations": dilations, "pads": pads}
    return onnx_op("DeformConv", x, *operands, group=groups, offset_group=offset_groups, **attrs)


def draw_affine_grid(d):
    batch, rank = d.int(1, 2), d.int(2, 3)
    size = const([batch, d.int(1, 3), *d.ints(rank, 1, 4)])
    return onnx_op("AffineGrid", d.data(batch, rank, rank + 1), size, align_corners=d.flip())
