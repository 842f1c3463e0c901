"""Keep count of the operators that a session computes in NumPy, for want of a kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit.support.errors import Fault, Unsupported
from nnkit.support.hints import option
from nnkit.support.log import note
from nnkit.support.text import series

if TYPE_CHECKING:
    from nnkit.graph.model import Node


class Fallbacks:
    def __init__(self, leaves_device: bool, allowed: bool) -> None:
        self.leaves_device, self.allowed = leaves_device, allowed
        self.kinds: dict[str, None] = {}

    def add(self, nodes: list[Node]) -> None:
        first = {node.source.kind: node for node in reversed(nodes)}
        if self.leaves_device and not self.allowed:
            hint = f"leave out {option('fallback')} to run it on the CPU"
            raise Unsupported(
                *(
                    Fault(
                        "fallback",
                        f"{node.label} has no OpenCL kernel for its types",
                        hint,
                        "error",
                        node.label,
                    )
                    for node in reversed(first.values())
                )
            )
        new = sorted(first.keys() - self.kinds.keys())
        self.kinds.update(dict.fromkeys(new))
        if new and self.leaves_device:
            note(f"{series(new, most=50)} ran on the CPU, for want of an OpenCL kernel")
