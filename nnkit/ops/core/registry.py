"""What defines a core operator, and the table of them all."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntFlag, auto
from typing import Any, Literal, TypeAlias, TypeVar

from nnkit.graph.dims import Dim, Shape
from nnkit.graph.emitter import Emitter
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor, Unknown
from nnkit.ops.core.index import DEFINED_IN, QUANTIZED_IN
from nnkit.ops.core.lazy_table import LazyTable
from nnkit.ops.core.signature import TypeSignature
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.text import quote, series, suggestion

# A rule gives each output's shape, or a whole Tensor where it knows the type or the values too.
Result: TypeAlias = Shape | Tensor | None
Rule: TypeAlias = Callable[..., Result | list[Any]]
Decomposition: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
CompiledForm: TypeAlias = Callable[[Emitter, Node], Tensor | list[Tensor] | None]
S = TypeVar("S", bound=Decomposition)
K = TypeVar("K", bound=Callable[..., Any])
C = TypeVar("C", bound=Callable[..., Dim])

MAX_INNER_AXES = 64  # NumPy's; a decomposition may double the axes that a model has
MAX_ELEMENTS = 2**58  # so that offsets in bytes fit int64, whatever the type
MAX_EMPTY = 2**32  # the product of an empty tensor's other axes, which loops may still walk

REQUIRED: Any = object()  # the default of an attribute that has none

# moves: passes values on unchanged, whatever their type or quantisation.
# elementwise, computes: works on real numbers; narrow floats are widened to float32 for it.
# exact: handles every type itself.
Kind: TypeAlias = Literal["moves", "elementwise", "computes", "exact"]


class Trait(IntFlag):
    """What passes may assume of an operator. One that states nothing is merely optimised less."""

    NONE = 0

    # Its values
    SELECTS = auto()  # every element of its results is an element of its first operand
    JOINS = auto()  # every element of its result is an element of one of its operands
    RESHAPE = auto()  # its result has its first operand's elements, in the same order
    CLAMPS = auto()  # it limits its first operand to bounds, which its other operands may give
    CONVOLUTION = auto()  # it convolves its first operand with its second, and adds its third
    MATMUL = auto()  # it multiplies two matrices, and adds a third operand if there is one

    # Its quantisation
    QUANTIZES = auto()  # it rounds its result to integers that stand for real numbers
    DEQUANTIZES = auto()  # folding it would lose a constant's quantisation
    KEEPS_SCALE = auto()  # it mixes or pads its first operand, whose scale suits its result too

    # Its decomposition, which `convert` takes before it chooses a layout if one is named here
    DECOMPOSE_FOR_NCHW = auto()
    DECOMPOSE_FOR_NHWC = auto()
    DECOMPOSES_TO_ONE = auto()  # it has no intermediate that would need a scale

    # Its axes
    KEEPS_AXES = auto()  # in a result of the first operand's rank, each axis keeps its meaning
    ALIGNS_OPERANDS = auto()  # all operands' axes line up with the result's, as if element-wise
    ALONG_AXIS = auto()  # it works along the attribute `axis`, and treats all other axes alike
    BEST_ON_LAST_AXIS = auto()  # that axis should stay the last, if it is
    REDUCES = auto()  # it reduces the axes that its second operand names
    REDUCES_AXIS = auto()  # it reduces the attribute `axis`
    CHANNELS_FIRST = auto()  # its first operand is an image in this layout only
    CHANNELS_LAST = auto()

    # Its compiled form
    TAKES_STRIDES = auto()  # it reads a strided view without a copy
    GIVES_STRIDES = auto()  # its result may be a strided view, which a reshape has to copy


@dataclass(eq=False)
class Operator:
    name: str
    signature: TypeSignature
    rule: Rule
    attrs: dict[str, Any]  # each attribute's default
    kind: Kind
    quantized_attrs: Mapping[str, Any]  # the attributes that matter only on quantised tensors
    traits: Trait
    random: bool  # its results differ from call to call, so it is never folded
    decompose: Decomposition | None = None
    count_macs: Callable[..., Dim] | None = None
    compute: Callable[..., Any] | None = None
    emit_compiled: CompiledForm | None = None

    def decomposition(self, function: S) -> S:
        """Register `function(tracer, *operands, **attrs)`, which writes this in other operators."""
        self.decompose = function
        return function

    def numpy_kernel(self, function: K) -> K:
        """Register `function(*operands, **attrs)`, which computes the operator in NumPy.

        The operands are constant tensors that the shape rule has checked. It returns an array or a
        list of them, which are cast to the inferred types. A costly optional output may be a
        function that is called only if it is wanted, and a sequence or an optional is a Tensor.
        An operator with no such kernel runs through its decomposition.
        """
        self.compute = function
        return function

    def compiled_form(self, function: CompiledForm) -> CompiledForm:
        """Register `function(emitter, node)`, which emits what `cpu` and `cl` run for the node.

        It is called before sizes and types are known. It returns the results of the last node that
        it emits, or None to leave the node as it is.
        """
        self.emit_compiled = function
        return function

    def cost(self, function: C) -> C:
        """Register `function(output, *operands, **attrs)`, which counts multiply-accumulates."""
        self.count_macs = function
        return function

    def complete(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes with their defaults filled in. One that is not understood is an error."""
        for name in attrs.keys() - self.attrs.keys():
            known = [each for each in self.attrs if each not in self.quantized_attrs]
            hint = f"{suggestion(name, known)}its attributes: {series(known) or 'none'}"
            raise RuleError("attribute", f"has an unknown attribute {quote(name)}", hint=hint)
        full = {**self.attrs, **attrs}
        for name, value in full.items():
            if value is REQUIRED:
                raise RuleError("attribute", f"lacks its required attribute {quote(name)}")
        return full

    def infer(
        self, inputs: Sequence[Tensor | None], attrs: Mapping[str, Any], count: int
    ) -> list[Tensor]:
        """All that follows about the `count` outputs. Raises RuleError on a provable fault."""
        self.signature.check_counts(inputs, count)
        types = self.signature.result_types(inputs, attrs, count)
        try:
            found = self.rule(*inputs, **attrs)
        except Unknown:
            found = [None] * count
        results = found if isinstance(found, list) else [found]
        if len(results) < count or (
            len(results) > count and "*" in self.signature.results[0].marks
        ):
            raise RuleError("operand-count", f"has {count} outputs and yields {len(results)}")
        return [
            _addressable(result if isinstance(result, Tensor) else Tensor("", dtype, result))
            for result, dtype in zip(results, types, strict=False)
        ]


def is_addressable(shape: Shape) -> bool:
    """NumPy and the kernels count in int64. The steps of an empty tensor must fit it too."""
    return math.prod(dim for dim in shape if type(dim) is int and dim) <= MAX_ELEMENTS


def _addressable(result: Tensor) -> Tensor:
    shape = result.shape or ()
    if len(shape) > MAX_INNER_AXES:
        raise NotSupported(f"yields a tensor of over {MAX_INNER_AXES} axes, the limit")
    fixed = [n for n in shape if type(n) is int]
    if 0 in fixed and math.prod(filter(None, fixed)) > MAX_EMPTY:
        raise NotSupported(f"yields an empty tensor spanning over {MAX_EMPTY:,} cells, the limit")
    if not is_addressable(shape):
        raise NotSupported(f"yields {result.type_text}, which is too large to address")
    return result


OPERATORS: LazyTable[Operator] = LazyTable(DEFINED_IN)
# How an operator computes on tensors that carry a scale, as Circle's and TFLite's do.
QUANTIZED_DECOMPOSITIONS: LazyTable[Decomposition] = LazyTable(QUANTIZED_IN)


def full_name(op: str) -> str:
    """Add the prefix to a name such as `Select`, which only another format has."""
    candidates = (op, f"circle.{op}", f"microsoft.{op}")
    return next((name for name in candidates if name in OPERATORS), op)


def keywords_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Its keyword-only parameters, each with its default or REQUIRED."""
    code = function.__code__
    names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    return {**dict.fromkeys(names, REQUIRED), **(function.__kwdefaults__ or {})}


def define(
    name: str,
    signature: str,
    kind: Kind = "computes",
    attrs: Mapping[str, Any] | None = None,
    *,
    traits: Trait = Trait.NONE,
    quantized_attrs: Mapping[str, Any] | None = None,
    random: bool = False,
) -> Callable[[Rule], Operator]:
    """Make an operator from its shape rule.

    The rule's positional parameters are the operands, and its keyword-only ones the attributes,
    with their defaults. `attrs` adds attributes that a family shares, and `quantized_attrs` those
    that only choose among LiteRT's integer kernels. A size that depends on the data is `unknown()`;
    compiled backends then compute the operator between plans, unless it has a `compiled_form`.
    """

    def register(rule: Rule) -> Operator:
        extra, types = quantized_attrs or {}, TypeSignature(signature)
        defaults = {**keywords_of(rule), **(attrs or {}), **extra}
        operator = Operator(name, types, rule, defaults, kind, extra, traits, random)
        OPERATORS.add(name, operator)
        return operator

    return register
