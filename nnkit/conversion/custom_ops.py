"""What a conversion does about custom operators that no file can hold."""

from dataclasses import replace

from nnkit.graph.model import Graph
from nnkit.ops.core.errors import by_kind
from nnkit.support.errors import Unsupported

_REASON = "is defined by a NumPy function, which cannot be written to a file"
_HINT = "give it a decomposition; without one it is kept only in a plain copy, in the same format"


def refuse_numpy_functions(graph: Graph) -> None:
    """Raise Unsupported if a graph that is to be exported still calls one."""
    if nodes := {node.source: _REASON for node in graph.walk() if node.op == "Custom"}:
        raise Unsupported(*(replace(fault, hint=_HINT) for fault in by_kind("unsupported", nodes)))
