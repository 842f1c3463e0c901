"""Turn a chain of element-wise nodes into one C function."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnkit.compiler.schedule.fused_expr_simd import look_up_expression, vector_expression
from nnkit.graph.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    MINIFLOATS,
    POWER_OF_TWO,
    DType,
    integer_range,
    is_float,
    is_integer,
    is_narrow_float,
)
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.math.elementwise import primitive_of

C_TYPES = {
    "float32": "float",
    "bool": "u8",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    # No operator computes on these. They are held as their bits, for Cast to convert.
    **dict.fromkeys(("float16", "bfloat16"), "u16"),
    **dict.fromkeys((*MINIFLOATS, POWER_OF_TWO, "int4", "uint4", "int2", "uint2"), "u8"),
}
MAX_UNROLLED = 6
CHEAP_OPS = ("Add", "Sub", "Mul", "RoundedMul", "Max", "Min", "Relu", "PRelu", "Cast")
_HALVES = {"float16": "half", "bfloat16": "bfloat"}
_ROUNDS_UP_FROM = {"up": 1, "nearest": 1 << 22, "down": 1 << 23}  # float32's fraction bits
_NAMES: dict[DType, str | None] = {}


def c_type(dtype: DType) -> str | None:
    if dtype not in _NAMES:  # a dtype's name is slow to get
        _NAMES[dtype] = C_TYPES.get(dtype.name)
    return _NAMES[dtype]


def is_encoded(dtype: DType) -> bool:
    """Whether the type's C form is only its bits, on which C's arithmetic means nothing."""
    return dtype.kind == "V" or is_narrow_float(dtype)


@dataclass(frozen=True)
class FusedExpr:
    """A chain of element-wise `nodes`. An epilogue starts from its kernel's result, `value`."""

    nodes: Sequence[Node]
    value: Tensor | None = None

    @property
    def operands(self) -> list[Tensor]:
        """The tensors that it reads from memory."""
        inner = {self.value, *(node.outputs[0] for node in self.nodes)}
        return list(dict.fromkeys(x for n in self.nodes for x in n.operands if x not in inner))

    @property
    def look_ups(self) -> list[Node]:
        """The nodes that read a table. Their tables are arguments, after the operands."""
        return [node for node in self.nodes if node.op == "LookUp"]

    @property
    def output(self) -> Tensor:
        result = self.nodes[-1].outputs[0] if self.nodes else self.value
        assert result is not None
        return result

    @property
    def is_float32(self) -> bool:
        return all(
            x.type == FLOAT32 for node in self.nodes for x in (*node.operands, *node.outputs)
        )

    @property
    def has_int64(self) -> bool:
        tensors = [self.output, *(x for node in self.nodes for x in node.operands)]
        return any(x.type == INT64 for x in tensors)

    @property
    def is_vectorizable(self) -> bool:
        """Whether it can be computed on vectors."""
        return all(map(vector_expression, self.nodes))

    @property
    def is_cheap(self) -> bool:
        """Whether it is short enough to be written out for each vector of a register tile."""
        return len(self.nodes) <= MAX_UNROLLED and all(node.op in CHEAP_OPS for node in self.nodes)

    def text(self, vectorized: bool = False) -> str:
        """The source of the function `fused_expr`, on scalars or on vectors."""

        def declared(tensor: Tensor) -> str:
            if tensor.type == FLOAT32:
                return "vfloat"
            if vectorized:
                return "vint64" if tensor.type == INT64 else "vint"
            return str(c_type(tensor.type))

        names = {operand: f"x{n}" for n, operand in enumerate(self.operands)}
        parameters = [f"{declared(operand)} {name}" for operand, name in names.items()]
        parameters.insert(0, f"{declared(self.value) if self.value else 'vfloat'} value")
        names |= {self.value: "value"} if self.value else {}
        tables = {node: f"table{n}" for n, node in enumerate(self.look_ups)}
        parameters += [f"Table {name}" for name in tables.values()]
        lines = ['#include "look_up.h"'] if tables else []
        if vectorized and self.has_int64:
            lines.append('#include "int64_lanes.h"')
        lines.append(f"INLINE {declared(self.output)} fused_expr({', '.join(parameters)}) {{")
        for n, node in enumerate(self.nodes):
            form = (
                vector_expression(node, node is self.nodes[-1]) if vectorized else expression(node)
            )
            value = str(form).format(*(names[x] for x in node.operands), table=tables.get(node))
            names[node.outputs[0]] = f"t{n}"
            lines.append(f"    const {declared(node.outputs[0])} t{n} = {value};")
        return "\n".join([*lines, f"    return {names[self.output]};", "}"])


def is_fusable(node: Node) -> bool:
    """Whether the node can be part of a fused expression."""
    return expression(node) is not None


def expression(node: Node) -> str | None:
    """The node as a C expression with {0}, {1}... for its operands, or None if it has none."""
    if node.op == "LookUp":
        return look_up_expression(node)
    row = primitive_of(node.op)
    if row is None and node.op != "Cast":
        return None
    types = [tensor.type for tensor in (*node.operands, *node.outputs)]
    if not all(map(c_type, types)):
        return None
    if row is None:
        return "{0}" if types[0] == types[1] else _cast(types[0], **node.attrs)
    if "*" in row.signature and len(node.inputs) != 2:
        return None
    if node.op == "Where":
        return row.real
    if any(map(is_encoded, types)) or (FLOAT32 in types and types[0] != FLOAT32):
        return None
    if node.op == "Pow" and types[1] != FLOAT32:
        return row.real and row.real.replace("{1}", "(float){1}") if types[0] == FLOAT32 else None
    return row.real if types[0] == FLOAT32 else row.integer


def _decoded(source: DType) -> str:
    """The operand as a float or as one of C's integers."""
    if not is_encoded(source):
        return "{0}"
    if is_integer(source):
        low, high = integer_range(source)
        return f"((({{0}} & {high - low}) ^ {-low}) - {-low})"
    if source.name in MINIFLOATS:
        return f"from_minifloat({{0}}, {', '.join(map(str, MINIFLOATS[source.name]))})"
    return f"from_{_HALVES.get(source.name, 'exponent')}({{0}})"


def _cast(source: DType, *, to: DType, saturate: int, round_mode: str) -> str:
    """A cast as a C expression."""
    value = _decoded(source)
    if to == BOOL:
        return f"{value} != 0"
    if is_integer(to):
        # A float goes by way of a wider integer, so that it wraps. 32 bits vectorise better.
        if is_float(source) and to.itemsize < 8:
            value = f"({'i32' if to.itemsize == 1 else 'i64'}){value}"
        low, high = integer_range(to)
        return f"(u8){value} & {high - low}" if is_encoded(to) else f"({c_type(to)}){value}"
    value = f"(float){value}"
    if layout := MINIFLOATS.get(to.name):
        layout = layout._replace(infinity=layout.largest) if saturate else layout
        return f"to_minifloat({value}, {', '.join(map(str, layout))})"
    if to.name == POWER_OF_TWO:
        return f"to_exponent({value}, {_ROUNDS_UP_FROM[round_mode]}, {int(bool(saturate))})"
    return f"to_{_HALVES[to.name]}({value})" if is_encoded(to) else value
