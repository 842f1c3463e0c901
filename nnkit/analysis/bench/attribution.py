"""Which of a file's operators each computed node stands for.

A node knows the operator that it came from, and a fused one those of its parts. Operators that a
pass absorbed leave no trace, so they are placed by their neighbours in the file's graph.
"""

from collections import Counter
from collections.abc import Iterable

from nnkit.analysis.bench.flops import parts
from nnkit.formats.choose_importer import importer_for
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS


class Attribution:
    """`computed` are the nodes of a timeline. All other nodes here are the file's."""

    def __init__(self, model: Model, computed: Iterable[Node]) -> None:
        whole = Graph(nodes=[node for graph in model.all_graphs() for node in graph.nodes])
        self._order = {node: position for position, node in enumerate(whole.nodes)}
        self._readers, self._producers = whole.readers(), whole.producers()
        self._products: set[Node] = set()
        self._arithmetic: set[Node] = set()
        self._folded: set[Node] = set()  # they depend on constants and sizes alone
        self._classify(model, whole.nodes)

        nodes = list(dict.fromkeys(computed))
        self._homes = {part.source: node.source for node in nodes for part in parts(node)}
        self._homes |= {node.source: node.source for node in nodes}
        self._members: dict[Node, set[Node]] = {node.source: set() for node in nodes}
        for node in nodes:
            self._members[node.source].update(part.source for part in parts(node))
        self._place_by_result(nodes)
        self._place([n for n in whole.nodes if n not in self._homes and n not in self._folded])

    def operators(self, node: Node) -> list[Node]:
        """The operator that does most of a computed node's work, and then those fused into it."""
        source = node.source
        members = sorted({source, *self._members[source]}, key=lambda n: self._order.get(n, -1))
        if source not in self._products:
            own = [member for member in members if self._homes[member] is source]
            leading = [n for kind in (self._products, self._arithmetic) for n in own if n in kind]
            source = leading[0] if leading else source
        return [source, *(member for member in members if member is not source)]

    def _classify(self, model: Model, nodes: list[Node]) -> None:
        measuring = set()
        for core in importer_for(model).main().walk():
            operator = OPERATORS[core.op]
            if operator.count_macs is not None:
                self._products.add(core.source)
            if operator.kind in ("elementwise", "computes"):
                self._arithmetic.add(core.source)
            if core.op in ("Shape", "Size") and core.outputs[0] in core.source.outputs:
                measuring.add(core.source)
        for node in nodes:
            if node in measuring or not (node.subgraphs or self._live(node)):
                self._folded.add(node)

    def _live(self, node: Node) -> list[Tensor]:
        """The operands that depend on a call's data."""
        computed = (x for x in node.operands if x.constant is None)
        return [x for x in computed if self._producers.get(x) not in self._folded]

    def _place_by_result(self, nodes: list[Node]) -> None:
        """A recognised pattern's result keeps the name that its last operator gave it."""
        uses = Counter(y.name for y in self._producers)
        makers = {y.name: n for y, n in self._producers.items() if y.name and uses[y.name] == 1}
        for node in nodes:
            for part in parts(node):
                if (maker := makers.get(part.outputs[0].name)) is not None:
                    self._join(maker, node.source)

    def _place(self, absorbed: list[Node]) -> None:
        for node in absorbed:
            self._join(node, self._earlier_product(node))
        for node in reversed(absorbed):  # views, padding and the start of a recognised pattern
            readers = (reader for y in node.outputs for reader in self._readers.get(y, ()))
            self._join(node, next((reader for reader in readers if reader in self._homes), None))

    def _join(self, node: Node, neighbour: Node | None) -> None:
        if neighbour is not None and node not in self._homes and not node.subgraphs:
            self._homes[node] = self._homes[neighbour]
            self._members[self._homes[node]].add(node)

    def _earlier_product(self, node: Node) -> Node | None:
        """The product whose weights took the operator in: as a scale, a bias or more columns."""
        if len(live := self._live(node)) != 1 or node not in self._arithmetic:
            return None
        readers = [reader for reader in self._readers[live[0]] if reader is not None]
        if node in self._products:
            candidates = [reader for reader in readers if reader.kind == node.kind]
        elif len(readers) == 1 and live[0] in self._producers:
            candidates = [self._producers[live[0]]]
        else:
            return None
        return next((n for n in candidates if self._homes.get(n) in self._products), None)
