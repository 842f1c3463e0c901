"""Call the functions of a user's `CustomOp`, and check what they return.

One with a decomposition is gone after importing. One with a NumPy function becomes the core
operator `Custom`, whose node holds the definition. So no table knows it, and no other model does.
"""

from __future__ import annotations

import inspect
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from nnkit.graph.custom_op import CustomOp
from nnkit.graph.dims import Dim, Symbolic, shapes_differ, unknown
from nnkit.graph.dtypes import STRING, Array, DType, dtype_named, normalize_bools
from nnkit.graph.model import Node
from nnkit.graph.sizes.symint import is_dynamic
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.registry import define
from nnkit.support.errors import RuleError, UsageError
from nnkit.support.text import count, describe_exception, quote

CODE = "custom-op"
RULE, FUNCTION, DECOMPOSITION = "shape rule", "NumPy function", "decomposition"

_RULE_FORMS = "return a shape, a pair (shape, dtype), or a list of those for several outputs"


class DynamicSize:
    """What a user's function sees of a size that only a call fixes.

    It takes `+`, `-`, `*` and `//`. Anything else raises TypeError, so that no function takes a
    branch that holds for some sizes only.
    """

    def __init__(self, dim: Symbolic) -> None:
        self.dim = dim

    @staticmethod
    def _arithmetic(apply: Callable[[Dim, Dim], Dim]) -> Callable[[DynamicSize, Any], Any]:
        return lambda self, other: _shown(apply(self.dim, _dim(other)))

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(lambda a, b: b - a)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(lambda a, b: b // a)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(f"the size {self.dim} is dynamic, so it has no value yet")

    __bool__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __index__ = __float__ = _refuse
    __array__ = __array_ufunc__ = __truediv__ = __rtruediv__ = __mod__ = __pow__ = _refuse

    def __repr__(self) -> str:
        return repr(self.dim)


def _shown(dim: Dim) -> Any:
    return DynamicSize(dim) if isinstance(dim, Symbolic) else int(dim)


def _dim(size: Any) -> Dim:
    return size.dim if isinstance(size, DynamicSize) else operator.index(size)


def stand_in(x: Tensor) -> Tensor:
    """What a user's function sees of an operand: its type and its shape."""
    return Tensor("", x.dtype, x.shape and tuple(map(_shown, x.shape)))


@dataclass(frozen=True, eq=False)
class CustomCall:
    """A definition, with the file's operator that it is for and the options of that."""

    op: CustomOp
    node: Node
    options: Mapping[str, Any]
    _key: str = field(default_factory=lambda: os.urandom(16).hex())

    def __repr__(self) -> str:
        """It is part of the key of a folded constant, so no two calls share it."""
        return f"{self.op.name}:{self._key}"

    def call(self, role: str, function: Callable[..., Any] | None, *arguments: Any) -> Any:
        """Call one of the definition's functions. Raises RuleError if it raises anything."""
        assert function is not None
        options = self._options_for(role, function, arguments)
        try:
            return function(*arguments, **options)
        except (Exception, SystemExit) as error:
            summary, place = describe_exception(error)
            raise RuleError(CODE, f"has a {role} that raised {summary}", place) from error

    def _options_for(
        self, role: str, function: Callable[..., Any], arguments: Sequence[Any]
    ) -> Mapping[str, Any]:
        """A shape rule gets the options that it names. Another function must take them all."""
        try:
            signature = inspect.signature(function)
        except ValueError:  # some that are written in C have none
            return self.options
        options, parameters = self.options, signature.parameters
        if role == RULE and all(x.kind != x.VAR_KEYWORD for x in parameters.values()):
            options = {name: value for name, value in options.items() if name in parameters}
        try:
            signature.bind(*arguments, **options)
        except TypeError as error:
            wanted = ["builder"] if role == DECOMPOSITION else []
            wanted += [f"input_{position}" for position in range(len(self.node.inputs))]
            hint = f"this node calls it with ({', '.join([*wanted, *options])})"
            summary = f"has a {role} that cannot take its inputs and options: {error}"
            raise RuleError(CODE, summary, hint=hint) from None
        return options

    def infer(self, operands: Sequence[Tensor | None]) -> list[Tensor]:
        """What the shape rule says of the outputs. It may say nothing until the sizes are known."""
        present = [x for x in operands if x is not None]
        if any(
            x.dtype is None or x.shape is None or any(map(is_dynamic, x.shape)) for x in present
        ):
            return [Tensor() for _ in self.node.outputs]
        try:
            found = self.call(RULE, self.op.shape, *(x and stand_in(x) for x in operands))
        except RuleError as error:
            if isinstance(error.__cause__, TypeError) and not all(x.is_static for x in present):
                return [Tensor() for _ in self.node.outputs]
            raise
        is_single = not isinstance(found, list | tuple) or _is_shape(found) or _is_pair(found)
        listed = self.one_for_each_output(RULE, [found] if is_single else found)
        return [_described(each, present[0].dtype if present else None) for each in listed]

    def one_for_each_output(self, role: str, found: Any) -> list[Any]:
        """A function's results as a list. The node may leave out the last ones."""
        results = list(found) if isinstance(found, list | tuple) else [found]
        if len(results) < (wanted := len(self.node.outputs)):
            gives = count(len(results), "result")
            raise RuleError(CODE, f"has {count(wanted, 'output')}, and its {role} gives {gives}")
        return results[:wanted]

    def compute(self, operands: Sequence[Tensor | None]) -> list[Array]:
        arrays = [None if x is None else read_only(x.data) for x in operands]
        found = self.one_for_each_output(FUNCTION, self.call(FUNCTION, self.op.compute, *arrays))
        results = [*map(_own_array, found)]
        self.require_as_ruled(FUNCTION, [*map(Tensor.of, results)], self.infer(operands))
        return results

    def require_as_ruled(self, role: str, found: Sequence[Tensor], ruled: Sequence[Tensor]) -> None:
        """Raise RuleError if a result is known to differ from what the shape rule says."""
        for y, a, b in zip(self.node.outputs, found, ruled, strict=True):
            types = a.dtype is not None and b.dtype is not None and a.dtype != b.dtype
            shapes = a.shape is not None and b.shape is not None and shapes_differ(a.shape, b.shape)
            if types or shapes:
                summary = f"has a {role} that gives {a.type_text} for {quote(y.name)}"
                hint = "cast the result, or let the rule return (shape, dtype)"
                raise RuleError(
                    CODE,
                    f"{summary}, and its shape rule says {b.type_text}",
                    hint="correct one of the two" if shapes else hint,
                )


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _own_array(result: Any) -> Array:
    """A copy of a result, which may be a view of an input, or a buffer that is used again."""
    if not isinstance(result, np.ndarray | np.generic):
        summary = f"has a {FUNCTION} that gives a {type(result).__name__}, not an array"
        raise RuleError(CODE, summary, hint="return a NumPy array for each output")
    return normalize_bools(
        np.array(result, STRING if result.dtype.kind == "U" else None, order="C")
    )


def _is_shape(value: Any) -> bool:
    sizes = int | np.integer | DynamicSize | None
    return isinstance(value, list | tuple) and all(isinstance(size, sizes) for size in value)


def _is_pair(value: Any) -> bool:
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return is_two and isinstance(value[1], str | type | np.dtype)


def _described(result: Any, default_type: DType | None) -> Tensor:
    """The output that one of a shape rule's results stands for."""
    if isinstance(result, Tensor):  # an input, for an output that is like it
        result = result.shape, result.dtype
    shape, dtype = result if _is_pair(result) else (result, default_type)
    if not _is_shape(shape) or any(isinstance(n, int | np.integer) and n < 0 for n in shape):
        summary = f"has a {RULE} that gives {quote(shape)}, which is no shape"
        raise RuleError(CODE, summary, hint=f"{_RULE_FORMS}; a size that it cannot know is None")
    if dtype is None:
        raise RuleError(CODE, f"has no input, and a {RULE} that gives no type", hint=_RULE_FORMS)
    dims = tuple(unknown() if size is None else _dim(size) for size in shape)
    return Tensor("", _element_type(dtype), dims)


def _element_type(dtype: Any) -> DType:
    try:
        found = dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    except TypeError:
        raise RuleError(CODE, f"has a {RULE} that gives {quote(dtype)}, which is no type") from None
    return STRING if found.kind == "U" else found


@define("Custom", "any?* -> any?*", "exact")
def custom(*operands: Tensor | None, call: CustomCall) -> list[Tensor]:
    """A user's NumPy function. At a plan's dynamic sizes it runs between two plans."""
    return call.infer(_all_operands(operands, call))


@custom.numpy_kernel
def _compute(*operands: Tensor | None, call: CustomCall) -> list[Array]:
    try:
        return call.compute(_all_operands(operands, call))
    except RuleError as error:  # a folded constant is computed late, where nothing knows its node
        types = {old: x for old, x in zip(call.node.inputs, operands, strict=False) if old and x}
        raise UsageError(call.node.fault(error, types)) from error.__cause__


def _all_operands(operands: Sequence[Tensor | None], call: CustomCall) -> list[Tensor | None]:
    """Importing drops the last operands if they are left out."""
    return [*operands, *[None] * (len(call.node.inputs) - len(operands))]
