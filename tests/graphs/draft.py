"""A graph in the making. Each node is run as it is added, so every tensor's values are known."""

from dataclasses import dataclass, replace

import numpy as np
from helpers.models.onnx_nets import declared
from onnx import helper, numpy_helper

from graphs.oracle import Refused, answers

OPSET = 21
MAX_ELEMENTS = 300_000
MAX_ROUNDED = 1e4  # larger results of rounding would hide the errors of small ones
# The error that an output may have, as a part of the largest rounded value that it comes from.
TOLERANCE = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-7}
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
TYPES = ("float32", "float16", "float64", "bool", *INTEGERS)
DYNAMIC = ("n", "m")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, with its array in each call.

    tolerance  0 if every right implementation gives the same bits.
    magnitude  The largest value that was rounded on the way to it.
    """

    name: str
    arrays: list
    is_constant: bool = False
    tolerance: float = 0.0
    magnitude: float = 0.0

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    @property
    def shape(self):
        """With None for a size that changes between calls."""
        by_axis = zip(*self.shapes, strict=True)
        return [sizes[0] if len(set(sizes)) == 1 else None for sizes in by_axis]

    @property
    def largest(self):
        """The largest finite magnitude."""
        reals = np.abs(np.concatenate([array.ravel().astype("float64") for array in self.arrays]))
        return reals[np.isfinite(reals)].max(initial=0)

    @property
    def is_finite(self):
        return self.always(np.isfinite)

    def always(self, test):
        return all(np.all(test(array)) for array in self.arrays)

    def least(self, axis):
        return min(array.shape[axis] for array in self.arrays)


@dataclass(frozen=True)
class RandomGraph:
    """`values` has every tensor, and `step` is the coarsest scale that any is quantised with."""

    model: bytes
    inputs: list
    outputs: list
    values: list
    step: float

    @property
    def calls(self):
        return [list(call) for call in zip(*(x.arrays for x in self.inputs), strict=True)]


def require(condition):
    if not condition:
        raise Refused


class Draft:
    def __init__(self, dice):
        self.dice, self.step = dice, 0.0
        self.call_count = dice.one(1, 3)
        self.has_empty_axes = not dice.int(0, 5)
        self.has_non_finite = not dice.int(0, 7)
        self.sizes = {name: self._changing_sizes() for name in DYNAMIC}
        self.inputs, self.constants, self.computed, self.nodes = {}, [], [], []

    def _changing_sizes(self):
        first, smallest = self.dice.int(2, 6), 0 if self.has_empty_axes else 1
        return [first, self.dice.int(smallest, 1), first + self.dice.int(1, 14)][: self.call_count]

    # Choices

    def usually(self, usual, *others):
        """What a pattern needs, or now and then a near miss."""
        return usual if self.dice.int(0, 7) else self.dice.one(*others)

    def fixed_size(self):
        if self.has_empty_axes and not self.dice.int(0, 3):
            return 0
        return self.dice.one(1, self.dice.int(2, 4), self.dice.int(2, 7), self.dice.int(2, 20))

    def any_size(self):
        """A number, or the name of a size that changes between calls."""
        is_dynamic = self.call_count > 1 and self.dice.flip()
        return self.dice.one(*DYNAMIC) if is_dynamic else self.fixed_size()

    def any_shape(self, min_rank=0):
        return [self.any_size() for _ in range(max(self.dice.one(0, 1, 2, 2, 3, 3, 4), min_rank))]

    def any_type(self):
        return self.dice.one(*TYPES, *["float32"] * 8, "int32", "int64")

    def any_axis(self, x):
        require(x.rank)
        return self.dice.int(-x.rank, x.rank - 1)

    def some_axes(self, x):
        order = self.dice.rng.permutation(x.rank).tolist()[: self.dice.int(1, max(x.rank, 1))]
        return [axis - x.rank * self.dice.flip() for axis in order]

    def numbers(self, shape, dtype="float32"):
        """Floats of a few units. Integers are small, or cover their type."""
        require(None not in shape and np.prod(shape) <= MAX_ELEMENTS)
        if dtype not in INTEGERS or self.dice.flip():
            return self.dice.data(*shape, dtype=dtype)
        return np.asarray(self.dice.rng.integers(max(np.iinfo(dtype).min, -9), 10, shape), dtype)

    # Tensors

    def input(self, shape, dtype="float32", make=None):
        """`make` gives the array for a call's shape."""
        calls = range(self.call_count)
        by_call = [[self.sizes[n][call] if n in DYNAMIC else n for n in shape] for call in calls]
        return self._input(shape, by_call, dtype, make)

    def _input(self, shape, by_call, dtype, make=None):
        arrays = []
        for sizes in by_call:
            array = np.array(make(sizes) if make else self.numbers(sizes, dtype), dtype)
            if self.has_non_finite and array.dtype.kind == "f" and array.size and not make:
                array.flat[self.dice.int(0, array.size - 1)] = self.dice.one(np.nan, np.inf)
            arrays.append(array)
        value = Value(f"x{len(self.inputs)}", arrays)
        self.inputs[value] = shape
        return value

    def constant(self, array, dtype=None):
        arrays = [np.asarray(array, dtype)] * self.call_count
        self.constants.append(Value(f"c{len(self.constants)}", arrays, is_constant=True))
        return self.constants[-1]

    def ints(self, values):
        return self.constant(values, "int64")

    def like(self, number, x):
        """A constant of x's type. Now and then it has axes of size 1, even more than x."""
        return self.constant(np.full([1] * self.usually(0, 1, x.rank + 1), number), x.dtype)

    def weights(self, shape, dtype="float32"):
        """Mostly stored in the model, and sometimes fed."""
        if self.usually(True, False):
            return self.constant(self.numbers(shape, dtype))
        return self.input(shape, dtype, lambda sizes: self.numbers(sizes, dtype))

    def partner(self, x, dtype=None):
        """A tensor that broadcasts to x: an earlier one, or a new one."""
        dtype, known = str(dtype or x.dtype), (*self.inputs, *self.computed)
        earlier = [other for other in known if other.dtype == dtype and other.shapes == x.shapes]
        if earlier and not self.dice.int(0, 2):
            return self.dice.one(*earlier)
        if None in x.shape and self.dice.flip():
            return self._changing_partner(x, dtype)
        shape = self.dice.broadcastable([1 if size is None else size for size in x.shape])
        return self.weights(shape, dtype) if self.dice.flip() else self.input(shape, dtype)

    def _changing_partner(self, x, dtype):
        """An input whose dynamic sizes are x's or 1, and whose names for them prove nothing."""
        shape = [self.dice.one(*DYNAMIC, None) if size is None else size for size in x.shape]
        by_call = [
            [self.dice.one(n, n, 1) if x.shape[axis] is None else n for axis, n in enumerate(sizes)]
            for sizes in x.shapes
        ]
        return self._input(shape, by_call, dtype)

    def op(self, op, *operands, exact=False, **attrs):
        """Add a node with one output. It is `exact` if it rounds nothing of its own."""
        return self.multi_op(op, *operands, count=1, exact=exact, **attrs)[0]

    def multi_op(self, op, *operands, count, exact=False, **attrs):
        names = [f"t{len(self.computed) + n}" for n in range(count)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], names, **attrs)
        present = list(dict.fromkeys(filter(None, operands)))
        fed = [x for x in present if not x.is_constant]
        model = _model(
            [node],
            [declared(x.name, x.dtype, [None] * x.rank) for x in fed],
            [declared(name) for name in names],
            [x for x in present if x.is_constant],
        )
        results = answers(model, [[x.arrays[n] for x in fed] for n in range(self.call_count)])
        by_output = zip(names, zip(*results, strict=True), strict=True)
        values = [_result(Value(name, [*arrays]), present, exact) for name, arrays in by_output]
        self.nodes.append(node)
        self.computed += values
        return values

    def finished(self, outputs):
        outputs = list(dict.fromkeys(outputs))
        needed, nodes = {y.name for y in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        inputs, constants, computed = (
            [x for x in values if x.name in needed]
            for values in (self.inputs, self.constants, self.computed)
        )
        require(inputs and nodes)
        model = _model(
            nodes,
            [declared(x.name, x.dtype, self.inputs[x]) for x in inputs],
            [declared(y.name, y.dtype) for y in outputs],
            constants,
        )
        return RandomGraph(model, inputs, outputs, [*inputs, *constants, *computed], self.step)


def _result(y, operands, exact):
    """The node's result, with the error that it may have."""
    require(all(array.ndim == y.rank and array.size <= MAX_ELEMENTS for array in y.arrays))
    tolerance = max(x.tolerance for x in operands)
    if y.dtype.kind != "f":
        return y
    if exact and not tolerance:
        return y
    magnitude = max(x.magnitude for x in operands)
    if not exact:
        require(y.largest <= MAX_ROUNDED)
        summed = (x.largest for x in operands if x.dtype.kind == "f" and x.largest <= MAX_ROUNDED)
        magnitude = max(magnitude, y.largest, *summed)
    return replace(y, tolerance=max(tolerance, TOLERANCE[y.dtype.name]), magnitude=magnitude)


def _model(nodes, inputs, outputs, constants):
    weights = [numpy_helper.from_array(x.arrays[0], x.name) for x in constants]
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()
