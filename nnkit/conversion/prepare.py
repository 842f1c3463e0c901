"""Turn a model as read into the clean, typed graph that the exporters write."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from nnkit.formats.choose_importer import importer_for
from nnkit.graph.dims import Dim, Shape, Symbolic, distinct
from nnkit.graph.dtypes import INT32, INT64
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.passes.annotate_types import annotate_types
from nnkit.passes.decompose import decompose_operators
from nnkit.passes.fuse_activations import fuse_hard_swish
from nnkit.passes.layout import arrange
from nnkit.passes.run_passes import Pass, PassRunner
from nnkit.passes.simplify import simplify
from nnkit.passes.unroll_sequences import unroll_sequences
from nnkit.support.errors import NotSupported, Unsupported
from nnkit.support.log import note
from nnkit.support.text import quote


def typed_graph(model: Model, shapes: Mapping[Tensor, Shape], lenient: bool) -> Graph:
    """Import the model and infer its types. Outputs keep their names and their sizes' names.

    Each dynamic dimension of an input gets a symbol of its own, since exporters give one name to
    sizes that differ.
    """
    imported = importer_for(model).main()
    given = {x: shape for x in imported.inputs if (shape := shapes.get(x, x.shape)) is not None}
    graph = annotate_types(
        imported, {x: tuple(map(distinct, shape)) for x, shape in given.items()}, lenient
    )
    return with_outputs(graph, model.outputs)


def clean_up(graph: Graph, channels_last: bool) -> Graph:
    """Simplify the graph for a layout. Each output ends as a tensor of its own, no constant."""
    try:
        plain = unroll_sequences(graph) if channels_last else graph  # Circle has no sequences
        return with_outputs(_run_passes(plain, channels_last), graph.outputs)
    except NotSupported as error:  # an input is declared past a limit, which moving it shows
        raise Unsupported.of("limit", f"rearranging the model {error.summary}") from None


def with_int32_indices(graph: Graph) -> Graph:
    """Give the outputs that are positions of extremes, such as a segmenter's classes, as int32."""
    producers, narrowed = graph.producers(), dict[Tensor, Tensor]()
    for y in graph.outputs:
        x = y
        while (node := producers.get(x)) and has_trait(node, Trait.SELECTS):
            x = node.operands[0]
        if (
            node
            and node.op in ("ArgMax", "ArgMin", "TopK")
            and x is node.outputs[-1]
            and y.dtype == INT64
        ):
            narrowed[y] = replace(y, dtype=INT32)
    attrs = OPERATORS["Cast"].complete({"to": INT32})
    casts = [
        Node("Cast", [y], [new], attrs, origin=producers[y].source) for y, new in narrowed.items()
    ]
    for y in narrowed:
        note(f"output {quote(y.name)} is int32, since the target cannot give int64")
        y.name = ""
    outputs = [narrowed.get(y, y) for y in graph.outputs]
    return replace(graph, outputs=outputs, nodes=[*graph.nodes, *casts])


def _run_passes(graph: Graph, last: bool) -> Graph:
    def clean_subgraphs(node: Node) -> Node:
        graphs = {
            name: _run_passes(g, last) for name, g in node.attrs.items() if isinstance(g, Graph)
        }
        return replace(node, attrs={**node.attrs, **graphs}) if graphs else node

    decomposed = Trait.DECOMPOSE_FOR_NHWC if last else Trait.DECOMPOSE_FOR_NCHW
    passes: list[Pass] = [
        ("fuse_hard_swish", fuse_hard_swish),
        ("decompose_operators", partial(decompose_operators, trait=decomposed)),
        ("simplify", simplify),
        ("arrange", partial(_arrange_if_better, last=last)),
        ("simplify", simplify),
    ]
    graph = replace(graph, nodes=[clean_subgraphs(node) for node in graph.nodes])
    runner = PassRunner("convert")
    runner.dump("typed", graph)
    return runner.run(graph, passes)


def _arrange_if_better(graph: Graph, last: bool) -> Graph:
    """Change the layout. A graph that has it already is kept if it has fewer transposes."""
    arranged = arrange(graph, last)
    in_layout = all(node.attrs.get("channels_last", last) == last for node in graph.nodes)
    return min(arranged, graph, key=_count_transposes) if in_layout else arranged


def _count_transposes(graph: Graph) -> int:
    return sum(node.op == "Transpose" for node in graph.nodes)


def with_outputs(graph: Graph, declared: list[Tensor]) -> Graph:
    """Give the graph's outputs the declared names, with an Identity where one needs it."""
    free, nodes = set(graph.producers()), [*graph.nodes]
    named: dict[Tensor, Tensor] = {}
    for like, y in zip(declared, graph.outputs, strict=True):
        if like in named:
            continue
        named[like] = y
        if y in graph.inputs and y.name == like.name and not y.variable:
            continue
        if y not in free:
            named[like] = replace(y, constant=None, variable=False)
            nodes.append(Node("Identity", [y], [named[like]]))
        free.discard(y)
        _copy_names(named[like], like)
    return replace(graph, outputs=[named[y] for y in declared], nodes=nodes)


def _copy_names(y: Tensor, declared: Tensor) -> None:
    """Give an output the declared names for itself and for its dynamic dimensions."""

    def size(found: Dim, named: Dim) -> Dim:
        is_named = isinstance(named, Symbolic) and named.name
        if not is_named or isinstance(found, int) or found.labelled == named:
            return found
        return distinct(named)

    y.name = declared.name
    if y.shape and declared.shape and y.rank == declared.rank:
        y.shape = tuple(map(size, y.shape, declared.shape))
