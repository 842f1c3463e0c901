"""Export loops as WHILE. What a body reads from outside is passed round unchanged."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nnkit.formats.circle.exporter.writer import CircleWriter, with_fresh_dimensions
from nnkit.graph.dims import Dim, unknown
from nnkit.graph.dtypes import INT32
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import reshaped

Step = Callable[..., Sequence[Tensor]]

MAX_UNROLLED = 8  # steps


def _loop_value(x: Tensor) -> Tensor:
    """A nameless tensor like `x`, of which no values are known."""
    return replace(with_fresh_dimensions(x), name="", symbols=None)


def write_while(
    w: CircleWriter,
    start: Sequence[Tensor],
    likes: Sequence[Tensor],
    condition_of: Callable[..., Tensor],
    step: Step,
    height: Dim,
) -> list[Tensor]:
    """`while going(writer, i, *values): *values, *items = step(writer, i, *values)`.

    `likes` say what holds of the values at every step. The result is the last values and then the
    items, stacked. Those are gathered in flat vectors, as their sizes may be unknown beforehand.
    """
    start, likes = [Tensor.of(0, INT32), *start], [Tensor("", INT32, ()), *likes]
    body = type(w)(w.job, w)
    inputs = [body.enter(_loop_value(x)) for x in likes]
    results = step(body, *inputs)
    outputs = [body.op("Add", inputs[0], body.like(1, inputs[0])), *results[: len(start) - 1]]
    items = results[len(start) - 1 :]
    for item in items:
        flat = body.enter(Tensor("", item.dtype, (unknown(),), item.quant))
        sizes = body.enter(Tensor("", INT32, (item.rank + 1,)))
        inputs += [flat, sizes]
        outputs.append(body.op("Concat", flat, body.reshape(item, [-1]), axis=0))
        outputs.append(
            body.op("Concat", body.reshape(outputs[0], [1]), body.sizes_of(item), axis=0)
        )
        start.append(replace(Tensor.of([], item.dtype), quant=item.quant))
        start.append(w.vector([0, *(dim if isinstance(dim, int) else 0 for dim in item.dims)]))
    test = type(w)(w.job, w)
    tested = [test.enter(_loop_value(x)) for x in inputs]
    condition = test.finish(tested, [condition_of(test, *tested[: len(likes)])])
    graph = body.finish(inputs, outputs)
    shared = list(dict.fromkeys([*graph.captures(), *condition.captures()]))
    found = w.write_all(
        "WHILE",
        [*start, *shared],
        [_loop_value(x) for x in (*inputs, *shared)],
        cond_subgraph_index=replace(condition, inputs=[*tested, *shared]),
        body_subgraph_index=Graph([*inputs, *shared], [*graph.outputs, *shared], graph.nodes),
    )
    stacked = []
    for number, item in enumerate(items):
        like = replace(_loop_value(item), shape=(height, *_loop_value(item).dims))
        stacked.append(w.write("RESHAPE", found[len(likes) + 2 * number :][:2], like))
    return [*found[1 : len(likes)], *stacked]


def scan(
    w: CircleWriter,
    step: Step,
    states: Sequence[Tensor],
    sequences: Sequence[Tensor],
    max_unrolled: int = MAX_UNROLLED,
) -> list[Tensor]:
    """Export `Tracer.scan` as a WHILE, or unrolled if it has few steps."""
    steps = sequences[0].dims[0]

    def advance(inner: CircleWriter, index: Tensor, *values: Tensor) -> Sequence[Tensor]:
        return step(inner, *values, *(inner.op("Gather", x, index, negative=0) for x in sequences))

    if isinstance(steps, int) and 0 < steps <= max_unrolled:
        rows = []
        for index in range(steps):
            items = [reshaped(w, w.slice(x, 0, index, index + 1), x.dims[1:]) for x in sequences]
            results = step(w, *states, *items)
            states = results[: len(states)]
            rows.append(results[len(states) :])
        return [*states, *(w.op("Stack", *column) for column in zip(*rows, strict=True))]
    limit = w.reshape(w.vector([steps]), [])
    return write_while(w, states, states, lambda t, i, *_: t.op("Less", i, limit), advance, steps)
