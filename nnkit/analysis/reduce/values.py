"""Find a value for each tensor at which a model might be cut."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.formats.importer import topological_order
from nnkit.formats.intermediates import computed_tensors, with_outputs
from nnkit.graph.dtypes import Array, integer_range, is_float, is_integer
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.runtime.session import Session
from nnkit.support.errors import Error
from nnkit.support.host import require_memory
from nnkit.support.log import holding, note
from nnkit.support.text import count
from nnkit.validation.validate import check


def record_values(
    model: Model, inputs: Sequence[Array], backends: Sequence[str], lenient: bool
) -> dict[Tensor, Array]:
    """The inputs and the intermediates: from ref, else from these backends, else made up.

    A tensor has no value if it is no plain array, or if not even its type is known.
    """
    values = dict(zip(model.inputs, inputs, strict=True))
    with holding():
        checked = check(model, {x.name: v.shape for x, v in values.items()}, lenient)
    types = {y: checked.inference.of(y) for y in computed_tensors(model)}
    wanted = [y for y, found in types.items() if y.kind == found.kind == "tensor"]
    blocked = following(model, (y for node in checked.unsupported_nodes() for y in node.outputs))
    for backend in dict.fromkeys(["ref", *backends]):
        missing = [y for y in wanted if y not in values and (backend != "ref" or y not in blocked)]
        if missing:
            with suppress(Error), holding():
                found = Session(with_outputs(model, missing), backend, lenient=lenient).run(inputs)
                pairs = zip(missing, found, strict=True)
                values |= {y: value for y, value in pairs if isinstance(value, np.ndarray)}
    rng = np.random.default_rng(0)
    typed = (y for y in wanted if types[y].is_static and types[y].dtype is not None)
    made_up = {y: _made_up(types[y], rng) for y in typed if y not in values}
    if made_up:
        note(f"{count(len(made_up), 'tensor')} could not be computed, and got made-up values")
    return values | made_up


def following(model: Model, tensors: Iterable[Tensor]) -> set[Tensor]:
    """These tensors, and those that are computed from them."""
    reached = set(tensors)
    for node in topological_order(model.graph.nodes):
        if not reached.isdisjoint(node.reads()):
            reached.update(node.outputs)
    return reached


def _made_up(x: Tensor, rng: np.random.Generator) -> Any:
    if x.constant is not None:
        return x.data
    require_memory(8 * x.size, "a made-up value")
    if is_float(x.type):
        return np.asarray(rng.standard_normal(x.sizes), x.type)
    if is_integer(x.type) and x.type.itemsize <= 2:
        return np.asarray(rng.integers(*integer_range(x.type), x.sizes), x.type)
    return np.full(x.sizes, "" if x.type.kind == "O" else 0, x.type)  # 0 is a valid index
