"""Turn a chain of element-wise nodes into one C function."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import BOOL, FLOAT16, FLOAT32, DType
from nnkit.ops.elementwise import PRIMITIVES

C_TYPES = {
    "float32": "float",
    "float16": "u16",
    "bool": "u8",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}
_NAMES: dict[DType, str | None] = {}


def c_type(dtype: DType) -> str | None:
    if dtype not in _NAMES:  # a dtype's name is slow to get
        _NAMES[dtype] = C_TYPES.get(dtype.name)
    return _NAMES[dtype]


@dataclass(frozen=True)
class Formula:
    """`nodes` in order, from `operands` and the kernel's own result `value`, if it has one."""

    nodes: Sequence[Node]
    value: Tensor | None = None

    @property
    def operands(self) -> list[Tensor]:
        inner = {self.value, *(node.outputs[0] for node in self.nodes)}
        return list(dict.fromkeys(x for n in self.nodes for x in n.operands if x not in inner))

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

    def text(self) -> str:
        def declared(tensor: Tensor) -> str:
            return "vfloat" if tensor.type == FLOAT32 else str(c_type(tensor.type))

        names = {operand: f"x{n}" for n, operand in enumerate(self.operands)}
        parameters = [f"{declared(operand)} {name}" for operand, name in names.items()]
        parameters.insert(0, f"{declared(self.value) if self.value else 'vfloat'} value")
        names |= {self.value: "value"} if self.value else {}
        lines = [f"INLINE {declared(self.output)} formula({', '.join(parameters)}) {{"]
        for n, node in enumerate(self.nodes):
            value = str(expression(node)).format(*(names[x] for x in node.operands))
            names[node.outputs[0]] = f"t{n}"
            lines.append(f"    const {declared(node.outputs[0])} t{n} = {value};")
        return "\n".join([*lines, f"    return {names[self.output]};", "}"])


def is_link(node: Node) -> bool:
    """Whether the node can be part of a formula."""
    return expression(node) is not None


def expression(node: Node) -> str | None:
    if node.op != "Cast" and node.op not in PRIMITIVES:
        return None
    types = [tensor.type for tensor in (*node.operands, *node.outputs)]
    if not all(map(c_type, types)):
        return None
    if node.op == "Cast":
        return _cast(*types)
    row = PRIMITIVES[node.op]
    if "*" in row.signature and len(node.inputs) != 2:
        return None
    if node.op == "Where":
        return row.real
    if FLOAT16 in types or (FLOAT32 in types and types[0] != FLOAT32):
        return None
    if node.op == "Pow" and types[1] != FLOAT32:
        return row.real and row.real.replace("{1}", "(float){1}") if types[0] == FLOAT32 else None
    return row.real if types[0] == FLOAT32 else row.integer


def _cast(source: DType, target: DType) -> str:
    if source == target:
        return "{0}"
    value = "from_half({0})" if source == FLOAT16 else "{0}"
    if target == BOOL:
        return f"{value} != 0"
    if target == FLOAT16:
        return f"to_half((float){value})"
    by_way_of = (
        "(i64)" if source.kind == "f" and target.kind in "iu" and target.itemsize < 8 else ""
    )
    return f"({c_type(target)}){by_way_of}{value}"
