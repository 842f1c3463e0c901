"""Find the channels that can be scaled freely, because the layers around them can undo it.

A layer can give each of its output channels a factor, and a later layer can divide it out. What
lies between them has to commute with the factor, as ReLU, pooling and a sum of like channels do.
"""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from nnkit.conversion.quantize.int8_rules import is_global_pool
from nnkit.conversion.quantize.static.filters import Filters
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.traits import is_reshape
from nnkit.ops.tensor.shape import permutation
from nnkit.ops.tensor.slice_gather_pad import static_pad_widths

T = TypeVar("T", bound=Hashable)

_HOMOGENEOUS = ("Relu", "LeakyRelu", "PRelu", "Identity")  # f(s * x) is s * f(x), for s > 0
_SUMS = ("Add", "Sub", "Max", "Min")
_POOLS = ("MaxPool", "AveragePool")
_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")


class _Sets(Generic[T]):
    """Disjoint sets, each known by one of its members."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find(self, item: T) -> T:
        root = item
        while root in self._parents:
            root = self._parents[root]
        if root != item:
            self._parents[item] = root
        return root

    def join(self, first: T, second: T) -> None:
        if (a := self.find(first)) != (b := self.find(second)):
            self._parents[b] = a


@dataclass(frozen=True)
class Channels:
    """A tensor's channel axis, and for each channel the number of the factor that it shares."""

    axis: int  # not negative
    factors: list[int]


class FreeChannels:
    """The tensors of a graph whose channels can take factors.

    channels  Those tensors.
    fixed     The factors that must stay 1, since something reads them that cannot undo them.
    regions   The same tensors, in groups that have no factor in common.
    """

    def __init__(self, graph: Graph) -> None:
        self.channels: dict[Tensor, Channels] = {}
        self.fixed: set[int] = set()
        self.count = 0
        self._same, self._connected, self._readers = _Sets[int](), _Sets[Tensor](), graph.readers()
        for node in graph.nodes:
            self._visit(node)
        self._fix(graph.outputs)
        self.fixed = {*map(self._same.find, self.fixed)}
        regions: dict[Tensor, list[Tensor]] = {}
        for x, own in self.channels.items():
            own.factors[:] = map(self._same.find, own.factors)
            regions.setdefault(self._connected.find(x), []).append(x)
        self.regions = [*regions.values()]

    def _visit(self, node: Node) -> None:
        y, filters = node.outputs[0], Filters.of(node)
        if filters and len(self._readers[filters.weights]) == 1 and y.shape:
            x = node.operands[0]
            if x in self.channels and not self._fits(x, filters):
                self._fix([x])
            axis = filters.input_axis % y.rank
            self.channels[y] = Channels(axis, self._new_factors(filters.output_channels))
            return
        carriers: list[Tensor] = []
        if len(node.outputs) == 1 and not self.channels.keys().isdisjoint(node.operands):
            with suppress(Unknown):
                carriers = self._pass_through(node, y)
        for x in carriers:
            self._connected.join(x, y)
        self._fix(x for x in node.operands if x not in carriers)

    def _fits(self, x: Tensor, filters: Filters) -> bool:
        return filters.has_channel_axis and self.channels[x].axis == filters.input_axis % x.rank

    def _fix(self, tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            self.fixed.update(self.channels[x].factors if x in self.channels else ())

    def _new_factors(self, count: int) -> list[int]:
        self.count += count
        return [*range(self.count - count, self.count)]

    def _pass_through(self, node: Node, y: Tensor) -> list[Tensor]:
        """Give `y` its operands' factors if it keeps them. Returns those operands."""
        operands = node.operands
        if node.op in _SUMS or node.op == "Concat":
            return self._merge(node, y)
        if node.op == "Mul":  # the factor of one side carries over, whatever the other side is
            whole = [x for x in operands if x in self.channels and x.shape == y.shape]
            x = whole[0] if whole and operands[0] is not operands[1] else None
        else:
            x = (
                operands[0]
                if operands[0] in self.channels and operands[0] not in operands[1:]
                else None
            )
        if x is None or (found := self._moved(node, x, y)) is None:
            return []
        self.channels[y] = found
        return [x]

    def _moved(self, node: Node, x: Tensor, y: Tensor) -> Channels | None:
        axis, factors = self.channels[x].axis, [*self.channels[x].factors]
        if node.op == "Pad":
            value = node.input(2)
            before, after = static_pad_widths(x.rank, node.operands[1], node.input(3))[axis]
            is_zeros = node.attrs["mode"] == "constant"
            if (value and value.data.any()) or min(before, after) < 0:
                return None
            if not is_zeros and (before or after):
                return None
            return Channels(axis, self._new_factors(before) + factors + self._new_factors(after))
        new_axis = _axis_after(node, x, y, axis)
        if new_axis is None or y.dims[new_axis] != len(factors):
            return None
        return Channels(new_axis, factors)

    def _merge(self, node: Node, y: Tensor) -> list[Tensor]:
        operands = node.operands
        if not all(x in self.channels and x.rank == y.rank for x in operands):
            return []
        first, *others = (self.channels[x] for x in operands)
        if any(other.axis != first.axis for other in others):
            return []
        if node.op == "Concat" and node.attrs["axis"] % y.rank == first.axis:
            factors = [n for own in (first, *others) for n in own.factors]
        elif all(len(other.factors) == len(first.factors) for other in others):
            factors = [*first.factors]
            for other in others:
                for pair in zip(first.factors, other.factors, strict=True):
                    self._same.join(*pair)
        else:
            return []
        self.channels[y] = Channels(first.axis, factors)
        return operands


def _axis_after(node: Node, x: Tensor, y: Tensor, axis: int) -> int | None:
    """Where the node puts the channels, if it treats each by itself and commutes with a factor."""
    if node.op == "Transpose":
        return permutation(x.rank, node.input(1)).index(axis)
    if node.op in _HOMOGENEOUS or node.op == "Mul":
        return axis if y.rank == x.rank else None
    is_last = axis == x.rank - 1
    if is_reshape(node):
        keeps_first_two = axis == 1 and y.rank > 1 and y.dims[0] == x.dims[0]
        return y.rank - 1 if is_last and y.rank else 1 if keeps_first_two else None
    if node.op in _POOLS or node.op == "GlobalAveragePool" or is_global_pool(node):
        return axis if axis == (x.rank - 1 if node.attrs.get("channels_last") else 1) else None
    if node.op == "Resize":
        fills = node.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize"
        return None if fills or node.attrs["mode"] == "cubic" else axis
    if node.op in _REDUCTIONS and (named := node.input(1)):
        reduced = {other % x.rank for other in named.ints()}
        if reduced and axis not in reduced:
            return axis if node.attrs["keepdims"] else axis - sum(n < axis for n in reduced)
    return None
