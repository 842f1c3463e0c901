"""Move reshapes out of the way of element-wise chains, so that those can fuse."""

from collections.abc import Callable, Sequence

from nnkit.compiler.schedule.fused_expr import is_fusable
from nnkit.graph.dims import same
from nnkit.graph.dtypes import BOOL
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.symint import surely
from nnkit.graph.tensor import Tensor
from nnkit.kernels.buffer import View
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait, is_reshape
from nnkit.passes.rewrite import Editor


def reframed(
    shape: Sequence[int], old: Sequence[int], new: Sequence[int]
) -> tuple[int, ...] | None:
    """The shape that broadcasts to `new` as `shape` does to `old`, if there is one."""
    view = View.allocate(BOOL, shape).broadcast(old).reshaped(new)
    if view is None:
        return None
    return tuple(
        1 if same(stride, 0) else size for size, stride in zip(new, view.strides, strict=True)
    )


def sink_reshapes(graph: Graph, takes_epilogue: Callable[[Node], bool]) -> Graph:
    """An element-wise node takes the shape in which its latest operand was computed."""
    return _Delayer(graph, takes_epilogue).edited()


class _Delayer(Editor):
    def __init__(self, graph: Graph, takes_epilogue: Callable[[Node], bool]) -> None:
        super().__init__(graph)
        self.takes_epilogue = takes_epilogue
        self.times: dict[Tensor, int] = {}  # when each tensor's elements are computed

    def append(self, node: Node) -> list[Tensor]:
        self.times.update(dict.fromkeys(node.outputs, len(self.nodes)))
        return super().append(node)

    def rule(self, node: Node) -> Tensor | None:
        y = node.outputs[0]
        if not any(is_reshape(self.made_by.get(x)) for x in node.operands):
            return None
        if not is_fusable(node) or surely(y.size <= 1):
            return None
        sources = [self.before_reshapes(x) for x in node.operands]
        full_size = (x for x in sources if same(x.size, y.size) and x in self.times)
        latest = max(full_size, key=self.times.__getitem__, default=None)
        if latest is None or len(self.readers.get(latest, ())) > 1:
            return None
        head = self.made_by[latest]
        if not is_fusable(head) and not self.takes_epilogue(head):
            return None
        shapes = [reframed(x.sizes, y.sizes, latest.sizes) for x in node.operands]
        is_strided = any(has_trait(self.made_by.get(x), Trait.GIVES_STRIDES) for x in sources)
        if None in shapes or is_strided:
            return None
        operands = [
            x if same(x.size, 1) and x.rank <= latest.rank else self.shaped(x, shape or ())
            for x, shape in zip(sources, shapes, strict=True)
        ]
        return self.op(node.op, *operands, **node.attrs)
