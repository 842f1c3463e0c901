"""Matrix products."""

from typing import Any

import numpy as np

from nnkit.graph.dims import Dim, Shape, exact_quotient, product
from nnkit.graph.dtypes import FLOAT64, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, broadcast, broadcasts_to, has_rank
from nnkit.ops.core.registry import Trait, define
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import RuleError

# Whether a layer with integer weights gives its float input a zero point when it quantises it.
DYNAMIC_RANGE_ATTRS = {"asymmetric": False}

_INNER = "the left side has {} columns and the right side {} rows; they must be equal"


def _swapped(shape: Shape, swap: int) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if swap and len(shape) > 1 else shape


def _swap(t: Tracer, x: Tensor, swap: int) -> Tensor:
    order: Any = _swapped(tuple(range(x.rank)), swap)
    return t.transpose(x, order)


def _product_shape(a: Shape, b: Shape) -> Shape:
    agree(a[-1], b[-2] if len(b) > 1 else b[0], _INNER)
    return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@define("MatMul", "N N -> N", traits=Trait.MATMUL)
def matmul(a: Tensor, b: Tensor) -> Shape:
    return _product_shape(has_rank(a, "the left side", 1), has_rank(b, "the right side", 1))


@matmul.cost
def _matmul_macs(y: Tensor, a: Tensor, b: Tensor) -> Dim:
    return product(y.dims) * a.dims[-1]


@matmul.numpy_kernel
def _numpy_matmul(a: Tensor, b: Tensor) -> Any:
    return np.matmul(a.data, b.data)


@define("circle.BatchMatMul", "N N -> N", traits=Trait.MATMUL, quantized_attrs=DYNAMIC_RANGE_ATTRS)
def batch_matmul(a: Tensor, b: Tensor, *, transA: int = 0, transB: int = 0, **_: Any) -> Shape:
    left, right = has_rank(a, "the left side", 2), has_rank(b, "the right side", 2)
    return _product_shape(_swapped(left, transA), _swapped(right, transB))


@batch_matmul.decomposition
def _batch_matmul(t: Tracer, a: Tensor, b: Tensor, *, transA: int, transB: int, **_: Any) -> Tensor:
    return t.op("MatMul", _swap(t, a, transA), _swap(t, b, transB))


@define("Gemm", "N N N? -> N", traits=Trait.MATMUL)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Shape:
    left, right = has_rank(a, "the left side", 1), has_rank(b, "the right side", 2, 2)
    shape = _product_shape(_swapped(left, transA), _swapped(right, transB))
    broadcasts_to(c, "the addend", shape)
    return shape


@gemm.decomposition
def _gemm(t: Tracer, a: Tensor, b: Tensor, c: Tensor | None = None, **attrs: Any) -> Tensor:
    alpha, beta = attrs["alpha"], attrs["beta"]
    keeps_type = is_float(a.type) or (alpha == int(alpha) and beta == int(beta))

    def scaled(x: Tensor, factor: float) -> Tensor:
        x = x if keeps_type else t.cast(x, FLOAT64)
        return x if factor == 1 else t.op("Mul", x, t.like(factor, x))

    y = t.op("MatMul", _swap(t, a, attrs["transA"]), _swap(t, b, attrs["transB"]))
    y = scaled(y, alpha)
    return t.cast(y if c is None or beta == 0 else t.op("Add", y, scaled(c, beta)), a.type)


@batch_matmul.cost
@gemm.cost
def _transposed_macs(y: Tensor, a: Tensor, *others: Tensor | None, transA: int, **_: Any) -> Dim:
    return product(y.dims) * _swapped(a.dims, transA)[-1]


@define(
    "circle.FullyConnected", "N N N? -> N", traits=Trait.MATMUL, quantized_attrs=DYNAMIC_RANGE_ATTRS
)
def fully_connected(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, *, keep_dims: int = 0, **_: Any
) -> Shape:
    """Circle's form: weights are [units, depth], and the input is cut into rows of that depth."""
    units, depth = has_rank(weights, "the weights", 2, 2)
    if bias is not None and bias.shape is not None:
        agree(product(bias.shape), units, "the bias has {} values for {} units")
    if keep_dims:
        agree(has_rank(x, "the input", 1)[-1], depth, _INNER)
        return (*x.dims[:-1], units)
    total = product(x.dims)
    if isinstance(total, int) and isinstance(depth, int) and (not depth or total % depth):
        detail = f"the input has {total} elements and each row of the weights has {depth}"
        raise RuleError("shape", "cannot cut its input into rows", detail)
    return exact_quotient(total, depth), units


@fully_connected.decomposition
def _fully_connected(
    t: Tracer, x: Tensor, weights: Tensor, bias: Tensor | None = None, *, keep_dims: int, **_: Any
) -> Tensor:
    rows = x if keep_dims else t.reshape(x, [-1, weights.sizes[1]])
    y = t.op("MatMul", rows, t.transpose(weights, [1, 0]))
    return y if bias is None else t.op("Add", y, t.reshape(bias, [bias.size]))


@fully_connected.cost
def _fully_connected_macs(y: Tensor, x: Tensor, weights: Tensor, *bias: Any, **_: Any) -> Dim:
    return product(y.dims) * weights.dims[1]


@define("Det", "F -> F")
def det(x: Tensor) -> Shape:
    *batch, rows, columns = has_rank(x, "the input", 2)
    agree(rows, columns, "a matrix has {} rows and {} columns; it must be square")
    return tuple(batch)


@det.numpy_kernel
def _numpy_det(x: Tensor) -> Any:
    return np.linalg.det(x.data.astype(FLOAT64))
