"""Make a model in a few lines."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnkit.formats.onnx.opset_upgrade import attributes_to_operands
from nnkit.graph.dims import Dim, Shape, shapes_differ, symbol, unknown
from nnkit.graph.dtypes import STRING, DType, Quantization, dtype_named, is_float, normalize_bools
from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import OPERATORS, full_name
from nnkit.support.errors import Fault, NotSupported, RuleError, UsageError
from nnkit.support.log import note_no_effect
from nnkit.support.text import listing, quote, suggestion

Sizes = Sequence[int | str | None]
Scale = float | Sequence[float] | None
ZeroPoint = int | Sequence[int]

_INTERNAL = {"If", "Loop", "Scan", "Fused", "Opaque", "Custom"}
_INTERNAL |= {"Resample", "ResampleImage", "Int8Conv", "Int8MatMul"}
_ALIASES = {"Pack": "Stack"}


class GraphBuilder:
    """Builds a model from the core operators, which have ONNX's names and meanings.

        builder = nnkit.GraphBuilder()
        x = builder.input("x", "float32", ["batch", 3])
        total = builder.op("Add", x, builder.constant([1, 2, 3], "float32"))
        builder.output(builder.op("Transpose", total), "y")
        model = builder.build()

    A dimension is a number, a symbol's name, or None or -1 for an unknown size. A shape of None is
    an unknown rank. `scale` and `zero_point` make a tensor quantised. Nothing is checked until the
    model is validated or run, so invalid models can be built too.
    """

    def __init__(self, name: str = "main") -> None:
        self._graph = Graph(name=name)
        self._faults: list[Fault] = []

    def input(
        self,
        name: str,
        dtype: DTypeLike = "float32",
        shape: Sizes | None = None,
        *,
        scale: Scale = None,
        zero_point: ZeroPoint = 0,
    ) -> Tensor:
        tensor = Tensor(name, _dtype(dtype), _shape(shape), _quantization(scale, zero_point))
        self._graph.inputs.append(tensor)
        return self._declare(tensor)

    def constant(
        self,
        value: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        name: str = "",
        shape: Sizes | EllipsisType | None = ...,
        scale: Scale = None,
        zero_point: ZeroPoint = 0,
        axis: int = 0,
    ) -> Tensor:
        """A copy of `value`. Python floats become float32. `shape` declares another shape."""
        array = normalize_bools(np.array(value, None if dtype is None else _dtype(dtype)))
        if dtype is None and array.dtype == np.float64 and not hasattr(value, "dtype"):
            array = array.astype(np.float32)
        tensor = self._declare(Tensor.of(array, STRING if array.dtype.kind == "U" else None, name))
        if shape is not ...:
            tensor = self._reshape_constant(tensor, Tensor(shape=_shape(shape)))
        tensor.quant = _quantization(scale, zero_point, axis)
        return tensor

    def op(
        self,
        op: str,
        *inputs: Tensor | None,
        name: str = "",
        dtype: DTypeLike | None = None,
        shape: Sizes | None = None,
        scale: Scale = None,
        zero_point: ZeroPoint = 0,
        **attributes: Any,
    ) -> Tensor:
        """Add an operator and return its output, which the other arguments may describe.

        With no `scale`, the output is quantised like the operator's data, if that is quantised.
        """
        (output,) = self.multi_op(op, *inputs, outputs=[name], **attributes)
        output.dtype, output.shape = output.dtype if dtype is None else _dtype(dtype), _shape(shape)
        if quant := _quantization(scale, zero_point):
            output.quant = quant
            output.dtype = _quantized_data(op, inputs).dtype if dtype is None else output.dtype
        elif dtype is not None and is_float(output.type):
            output.quant = None
        return output

    def multi_op(
        self, op: str, *inputs: Tensor | None, outputs: int | Sequence[str], **attributes: Any
    ) -> list[Tensor]:
        """Add an operator with several outputs, given by their count or their names."""
        for operand in inputs:
            if operand is not None and not isinstance(operand, Tensor):
                message = f"an operand of {op} is a {type(operand).__name__}, not a tensor"
                raise UsageError.of("builder", message, "wrap values in builder.constant(...)")
        names = [""] * outputs if isinstance(outputs, int) else outputs
        data = _quantized_data(op, inputs)
        made = [self._declare(Tensor(name, data.dtype, None, data.quant)) for name in names]
        nodes = self._graph.nodes
        nodes.append(Node(op, list(inputs), made, attributes, index=len(nodes)))
        return made

    def output(self, tensor: Tensor, name: str = "") -> None:
        """Make `tensor` the model's next output, renamed if `name` is given."""
        tensor.name = name or tensor.name
        self._graph.outputs.append(tensor)

    def build(self) -> Model:
        graph = self._graph
        copy = Graph(
            [*graph.inputs], [*graph.outputs], [*graph.nodes], graph.name, [*graph.tensors]
        )
        return Model("nnkit", [copy], producer="nnkit.GraphBuilder", faults=[*self._faults])

    def _declare(self, tensor: Tensor) -> Tensor:
        tensor.name = tensor.name or f"t{len(self._graph.tensors)}"
        self._graph.tensors.append(tensor)
        return tensor

    def _reshape_constant(self, tensor: Tensor, declared: Tensor) -> Tensor:
        if declared.is_static and declared.size == tensor.size:
            if shapes_differ(declared.dims, tensor.dims):
                reshaped = Tensor.of(tensor.data.reshape(declared.sizes))
                tensor.shape, tensor.constant = reshaped.shape, reshaped.constant
            return tensor
        found = f"is declared {listing(declared.shape or ['...'])} and holds {tensor.size} values"
        hint = "a constant's shape must be fully known and match its data"
        self._faults.append(Fault("constant-size", f"constant {quote(tensor.name)} {found}", hint))
        tensor.shape, tensor.constant, tensor.damaged = None, None, True
        return tensor


def emit_built(emitter: Emitter, node: Node) -> list[Tensor]:
    """Emit a builder's node as one core node."""
    op = _ALIASES.get(node.op) or full_name(node.op)
    if op not in OPERATORS or op in _INTERNAL:
        hint = suggestion(op, OPERATORS.keys() - _INTERNAL).strip()
        raise NotSupported(f"is not an operator that nnkit knows{hint and '; '}{hint}")
    attrs = {name: _attribute(name, value) for name, value in node.attrs.items()}
    inputs = attributes_to_operands(op, node.inputs, attrs)
    if op == "Split":
        attrs.setdefault("num_outputs", len(node.outputs))
    return emitter.emit(op, inputs, attrs, len(node.outputs))


def _attribute(name: str, value: Any) -> Any:
    if name == "to":
        try:
            return dtype_named(value) if isinstance(value, str) else np.dtype(value)
        except TypeError:
            raise RuleError("attribute", f"casts to {quote(value)}, which is no type") from None
    if name == "value":
        return np.asarray(value, np.float32 if isinstance(value, float) else None)
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return tuple(plain) if isinstance(plain, list) else plain


def _quantized_data(op: str, inputs: Sequence[Tensor | None]) -> Tensor:
    """The quantised operand whose type the operator's result shares, or a blank tensor."""
    if operator := OPERATORS.get(full_name(op)):
        signature = operator.signature
        for position, operand in enumerate(inputs):
            if (
                operand
                and operand.quant
                and signature.operand(position).word == signature.results[0].word
            ):
                return Tensor() if operand.quant.per_channel else operand
    return Tensor()


def _dtype(dtype: DTypeLike) -> DType:
    try:
        return dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    except TypeError:
        raise UsageError.of("builder", f"{quote(dtype)} is not an element type") from None


def _shape(sizes: Sizes | None) -> Shape | None:
    def dim(size: int | str | None) -> Dim:
        if isinstance(size, str):
            return symbol(size)
        return unknown() if size is None or size < 0 else int(size)

    return None if sizes is None else tuple(map(dim, sizes))


def _quantization(scale: Scale, zero_point: ZeroPoint, axis: int = 0) -> Quantization | None:
    if scale is None:
        note_no_effect("there is no scale", zero_point=np.any(zero_point), axis=axis)
        return None
    scales = tuple(np.asarray(scale, np.float32).ravel().tolist())
    note_no_effect("there is only one scale", axis=axis and len(scales) == 1)
    zero_points = tuple(np.asarray(zero_point, np.int64).ravel().tolist())
    return Quantization(scales, zero_points * (len(scales) if len(zero_points) == 1 else 1), axis)
