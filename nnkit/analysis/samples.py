"""Seeded inputs that a model accepts: indices within range, masks that let everything through."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnkit.graph.dims import Shape
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import STRING, Array, integer_range, is_float, is_integer
from nnkit.ops import OPERATORS
from nnkit.passes.infer import Inference
from nnkit.support.errors import UsageError
from nnkit.support.machine import require_memory
from nnkit.support.notes import note
from nnkit.support.text import listing, quote, series
from nnkit.validation.sizes import is_mask, working_sizes
from nnkit.validation.validate import check

Readers = Mapping[Tensor, Sequence[Node | None]]


def random_inputs(
    model: Model, wanted: Sequence[Tensor], known: Mapping[Tensor, Shape], seed: int, lenient: bool
) -> dict[Tensor, Array]:
    """Values for the inputs in `wanted`. `known` has the shapes that were given or chosen."""
    graph = check(model, lenient=lenient).graph
    inference, readers = working_sizes(graph, known, lenient), graph.readers()
    typed = {x: inference.of(x) for x in wanted}
    for x, found in typed.items():
        if found.dtype is None or found.shape is None or x.kind != "tensor":
            message = f"cannot make up input {quote(x.name)}, which is {x.type_text}"
            raise UsageError.of(
                "missing-input", message, "give it a value, or a shape with --shape"
            )
        require_memory(found.size * 8, f"random input {quote(x.name)}")
    if guessed := [x for x in wanted if known.get(x, x.shape) != typed[x].shape]:
        chosen = series(f"{quote(x.name)} {listing(typed[x].dims)}" for x in guessed)
        note(f"using the sizes {chosen}; choose others with --shape")
    rng = np.random.default_rng(seed)
    return {x: np.asarray(_values(rng, x, inference, readers), typed[x].type) for x in wanted}


def _values(rng: np.random.Generator, x: Tensor, inference: Inference, readers: Readers) -> object:
    dtype, shape = inference.of(x).type, inference.of(x).sizes
    if dtype == STRING:
        return rng.integers(0, 1000, shape).astype(str)
    if is_mask(x) and not x.quant:
        return np.ones(shape)
    if is_float(dtype):
        return rng.standard_normal(shape)
    if not is_integer(dtype):
        return rng.random(shape) < 0.5
    low, high = integer_range(dtype)
    if not x.quant and (ranges := list(_accepted_ranges(x, inference, readers))):
        low, most = min(ranges, key=lambda bounds: bounds[1] - bounds[0])
        high = min(most, high)
    elif not x.quant and dtype.itemsize > 1:
        low, high = 1, 9
    return rng.integers(low, max(high, low), shape, endpoint=True)


def _accepted_ranges(
    x: Tensor, inference: Inference, readers: Readers
) -> Iterator[tuple[int, int]]:
    """The bounds that an integer input's uses put on it."""
    reached = [x]
    for tensor in reached:
        for node in filter(None, readers.get(tensor, ())):
            data, *others = map(inference.of, node.operands)
            if node.op.startswith("Gather") and node.inputs[1] is tensor and data.is_static:
                by_axis = "axis" in node.attrs and -data.rank <= node.attrs["axis"] < data.rank
                yield 0, (data.sizes[node.attrs["axis"]] if by_axis else min(data.sizes)) - 1
            elif (
                node.op == "Equal" and x.shape == () and others[0].constant and others[0].size == 1
            ):
                yield (others[0].ints()[0],) * 2  # a switch, such as a sample rate
            elif node.inputs[0] is tensor and (
                node.op == "Cast" or OPERATORS[node.op].kind == "moves"
            ):
                reached += [y for y in node.outputs if y not in reached]
