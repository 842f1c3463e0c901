"""Export loops as WHILE. What a body reads from outside is passed round unchanged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nnkit.formats.circle.exporter.writer import CircleWriter, with_fresh_dimensions
from nnkit.graph.dims import Dim, unknown
from nnkit.graph.dtypes import FLOAT32, INT32, INT64
from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.composite import reshaped

Step = Callable[..., Sequence[Tensor]]

MAX_UNROLLED = 8  # steps


def _loop_value(x: Tensor) -> Tensor:
    """A nameless tensor like `x`, of which no values are known."""
    return replace(with_fresh_dimensions(x), name="", symbols=None)


@dataclass(frozen=True)
class _GrowingStack:
    """Gathers a loop's items in a flat vector, and carries the stack's shape beside it."""

    item: Tensor
    height: Dim

    def likes(self) -> list[Tensor]:
        flat = Tensor("", self.item.dtype, (unknown(),), self.item.quant)
        return [flat, Tensor("", INT32, (self.item.rank + 1,))]

    def start(self, w: CircleWriter) -> list[Tensor]:
        sizes = [0, *(dim if isinstance(dim, int) else 0 for dim in self.item.dims)]
        return [replace(Tensor.of([], self.item.dtype), quant=self.item.quant), w.vector(sizes)]

    def add(self, w: CircleWriter, own: list[Tensor], item: Tensor, index: Tensor) -> list[Tensor]:
        count = w.op("Add", index, Tensor.of([1], INT32))
        flat = w.op("Concat", own[0], w.reshape(item, [-1]), axis=0)
        return [flat, w.op("Concat", count, w.sizes_of(item), axis=0)]

    def result(self, w: CircleWriter, own: list[Tensor]) -> Tensor:
        like = _loop_value(self.item)
        return w.write("RESHAPE", own, replace(like, shape=(self.height, *like.dims)))


@dataclass(frozen=True)
class _FixedStack:
    """Writes a loop's items into a tensor of a fixed size. XNNPACK takes no dynamic ones."""

    item: Tensor
    height: int

    def likes(self) -> list[Tensor]:
        return [Tensor("", self.item.dtype, (self.height, self.item.size))]

    def start(self, w: CircleWriter) -> list[Tensor]:
        (like,) = self.likes()
        return [w.write("BROADCAST_TO", [w.like(0, like), w.vector(like.dims)], like)]

    def add(self, w: CircleWriter, own: list[Tensor], item: Tensor, index: Tensor) -> list[Tensor]:
        corner = w.op("Mul", index, Tensor.of([1, 0], INT32))
        operands = [own[0], w.reshape(item, [1, self.item.size]), corner]
        return [w.write("DYNAMIC_UPDATE_SLICE", operands, own[0])]

    def result(self, w: CircleWriter, own: list[Tensor]) -> Tensor:
        return w.reshape(own[0], [self.height, *self.item.sizes])


def _hides_its_growth(first: Tensor, like: Tensor) -> bool:
    """Whether a value's first axis may go from 0 to 1 or back in the first step.

    LiteRT takes that for a scalar and a vector of one element, so it sees no change, and fails.
    """
    is_short = first.shape is not None and first.dims[:1] in ((0,), (1,))
    return is_short and not (like.shape and isinstance(like.dims[0], int))


def _stack_for(w: CircleWriter, item: Tensor, height: Dim) -> _GrowingStack | _FixedStack:
    """onert lacks DYNAMIC_UPDATE_SLICE, and LiteRT has it for some types only."""
    has_kernel = w.job.tflite and item.dtype in (FLOAT32, INT32, INT64) and not item.quant
    if has_kernel and isinstance(height, int) and item.is_static and height * item.size:
        return _FixedStack(item, height)
    return _GrowingStack(item, height)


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
    items, stacked `height` high.
    """
    start, likes = [Tensor.of(0, INT32), *start], [Tensor("", INT32, ()), *likes]
    body = type(w)(w.job, w)
    inputs = [body.enter(_loop_value(x)) for x in likes]
    results = step(body, *inputs)
    outputs = [body.op("Add", inputs[0], body.like(1, inputs[0])), *results[: len(start) - 1]]
    items = results[len(start) - 1 :]
    stacks = [_stack_for(w, item, height) for item in items]
    for stack, item in zip(stacks, items, strict=True):
        first = stack.start(w)
        own = [body.enter(_loop_value(like)) for like in stack.likes()]
        outputs += stack.add(body, own, item, inputs[0])
        start, inputs = [*start, *first], [*inputs, *own]
    if any(map(_hides_its_growth, start, inputs)):  # add a value whose growth it does see
        start.append(Tensor.of([0], INT32))
        inputs.append(body.enter(Tensor("", INT32, (unknown(),))))
        outputs.append(body.op("Add", inputs[0], Tensor.of([0, 0], INT32)))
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
    ends = iter(found[len(likes) :])
    stacked = [stack.result(w, [next(ends) for _ in stack.likes()]) for stack in stacks]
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
