"""Give a model as read another interface: other names, more inputs, or freer sizes.

Each function returns the model itself if there is nothing to change, and else leaves it as it is.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from nnkit.formats.signatures import with_signature
from nnkit.graph.dims import unknown, unknown_shape
from nnkit.graph.interface import Variant
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor


def with_variant(model: Model, variant: Variant) -> Model:
    model = with_signature(model, variant.signature)
    model = with_signature_names(model) if variant.signature_names else model
    return with_overrides(with_resized(model, variant.resized), variant.overridden)


def substitute(model: Model, new: Mapping[Tensor, Tensor]) -> Model:
    """The model with other tensors in the place of some of its main graph's."""
    if not new:
        return model

    def each(named: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: new.get(x, x) for name, x in named.items()}

    return replace(
        model,
        graphs=[model.graph.substitute(new), *model.graphs[1:]],
        signatures=[
            replace(s, inputs=each(s.inputs), outputs=each(s.outputs)) for s in model.signatures
        ],
        former_names={new.get(x, x): name for x, name in model.former_names.items()},
    )


def with_overrides(model: Model, names: Collection[str]) -> Model:
    """The model in which the inputs of these names have no default. They follow the others."""
    new = {constant: x for x, constant in model.defaults.items() if x.name in names}
    if not new:
        return model
    model = substitute(model, new)
    model.graph.inputs += new.values()
    model.defaults = {x: constant for x, constant in model.defaults.items() if constant not in new}
    return model


def with_resized(model: Model, axes: Collection[tuple[int, int]]) -> Model:
    """The model with these axes dynamic, each given as (input's position, axis).

    The stored shapes of the tensors that follow hold for the old sizes, so only their ranks stay.
    """
    if not axes:
        return model
    new = {}
    for position, x in enumerate(model.inputs):
        shape = [unknown() if (position, i) in axes else dim for i, dim in enumerate(x.shape or ())]
        if x.shape is not None and tuple(shape) != x.shape:
            new[x] = replace(x, shape=tuple(shape))
    reached = set(new)
    for node in model.graph.nodes:  # Circle and TFLite list them in the order that they run
        if not reached.isdisjoint(node.operands):
            reached.update(node.outputs)
            shaped = [y for y in node.outputs if y.shape and not y.variable]
            new |= {y: replace(y, shape=unknown_shape(y.rank)) for y in shaped}
    return substitute(model, new)


def with_signature_names(model: Model) -> Model:
    """The model whose inputs and outputs have its signature's names, and the outputs its order.

    The inputs keep their order, so that values given by position mean the same either way.
    """
    if not model.main_signatures:
        return model
    signature, inputs = model.main_signatures[0], model.inputs
    named = zip(inputs, model.input_names, strict=True)
    new = {x: replace(x, name=names.signature_name or x.name) for x, names in named}
    outputs, copies = {}, []
    for name, y in signature.outputs.items():
        outputs[name] = replace(y, name=name or y.name)
        if y in new or y.constant is not None or y.variable:
            # A tensor has one name, so a second takes a copy. DENSIFY is the format's identity.
            outputs[name] = replace(outputs[name], constant=None, variable=False)
            copies.append(Node("DENSIFY", [new.get(y, y)], [outputs[name]]))
        else:
            new[y] = outputs[name]
    unnamed = [new.get(y, y) for y in model.outputs if y not in signature.outputs.values()]
    ends = [*outputs.values(), *unnamed]
    before, after = [*inputs, *model.outputs], [*(new[x] for x in inputs), *ends]
    if [x.name for x in before] == [x.name for x in after]:
        return model
    former = {renamed: x.name for x, renamed in new.items()}
    former |= {outputs[name]: y.name for name, y in signature.outputs.items()}
    graph = model.graph.substitute(new)
    graph.outputs = ends
    graph.nodes += [replace(node, index=i) for i, node in enumerate(copies, len(graph.nodes))]
    graph.tensors += [node.outputs[0] for node in copies]
    entry = replace(
        signature, inputs={n: new.get(x, x) for n, x in signature.inputs.items()}, outputs=outputs
    )
    others = [s for s in model.signatures if s.graph != 0]
    return replace(
        model, graphs=[graph, *model.graphs[1:]], signatures=[entry, *others], former_names=former
    )
