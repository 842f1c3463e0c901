"""Which operators onnxruntime has a CPU kernel for, by opset and type.

`kernels.txt` lists its registry. Where that has nothing, the runtime still computes float16 in
float32, and replaces an operator with the function body that the standard gives for it.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from nnkit.graph.dtypes import type_name
from nnkit.graph.model import Node
from nnkit.targets.onnxruntime.functions import function_body

NEWEST_IR_VERSION = 14
NEWEST_OPSETS = {"": 28, "ai.onnx.ml": 5, "com.microsoft": 1, "com.microsoft.nchwc": 1}


class Kernel(NamedTuple):
    opsets: range
    types: Mapping[str, frozenset[str]]  # by position: "i0" is the first input, "o0" an output

    def misfits(self, types: Mapping[str, str]) -> list[str]:
        """The positions whose types it does not take."""
        return [at for at, name in types.items() if at in self.types and name not in self.types[at]]


@cache
def kernel_table() -> dict[str, list[Kernel]]:
    table: dict[str, list[Kernel]] = {}
    for line in files(__package__).joinpath("kernels.txt").read_text().splitlines():
        if not line.startswith("#"):
            kind, opsets, *constraints = line.split()
            first, last = map(int, opsets.split("-"))
            pairs = (constraint.split("=") for constraint in constraints)
            types = {at: frozenset(names.split(",")) for at, names in pairs}
            table.setdefault(kind, []).append(Kernel(range(first, last + 1), types))
    return table


def kernels_at(kind: str, opset: int) -> list[Kernel]:
    return [kernel for kernel in kernel_table().get(kind, ()) if opset in kernel.opsets]


def types_by_position(node: Node) -> dict[str, str]:
    """The element types that are known."""
    return {
        f"{side}{position}": type_name(x.dtype)
        for side, tensors in (("i", node.inputs), ("o", node.outputs))
        for position, x in enumerate(tensors)
        if x is not None and x.dtype is not None
    }


def without_kernel(node: Node, opset: int) -> Iterator[Node]:
    """The node if the runtime cannot place it, or those in its function body that it cannot."""
    kernels, types = kernels_at(node.kind, opset), types_by_position(node)
    if node.kind == "Constant" or any(not kernel.misfits(types) for kernel in kernels):
        return
    if (body := function_body(node, opset)) is not None:
        for inner in body:
            yield from without_kernel(inner, opset)
        return
    widened = {at: "float32" if name == "float16" else name for at, name in types.items()}
    reads_halves = any(at[0] == "i" and name == "float16" for at, name in types.items())
    if not reads_halves or all(kernel.misfits(widened) for kernel in kernels):
        yield node
