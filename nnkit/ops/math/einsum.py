"""Einstein summation, decomposed into transposes, sums and matrix products."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkit.graph.dims import Dim, Shape, product
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import agree, has_rank
from nnkit.ops.core.registry import define
from nnkit.ops.core.tracer import Tracer
from nnkit.support.errors import RuleError
from nnkit.support.text import count, quote

Labels = list[str]  # one for each axis: a letter, or for those of an ellipsis, "-1", "-2"...

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    def invalid(why: str) -> RuleError:
        return RuleError("attribute", "has an invalid equation", f"{quote(equation)} {why}")

    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    found = [_TERM.fullmatch(term) for term in (*left.split(","), right)]
    if not all(found):
        raise invalid("has a term that is not letters with at most one ellipsis")
    *terms, (front, dots, back) = (match.groups("") for match in found if match)
    if len(terms) != len(operands):
        raise invalid(f"has {count(len(terms), 'term')} for {count(len(operands), 'input')}")
    if len(set(front + back)) < len(front + back) or not set(front + back) <= set(left):
        raise invalid("must name each axis of its result once, and only axes of its inputs")
    inputs, widest = [], 0
    for position, (x, (before, ellipsis, after)) in enumerate(zip(operands, terms, strict=True)):
        named = len(before + after)
        spare = len(has_rank(x, f"input {position}", named, None if ellipsis else named)) - named
        inputs.append([*before, *map(str, range(-spare, 0)), *after])
        widest = max(widest, spare)
    return inputs, [*front, *map(str, range(-widest if dots else 0, 0)), *back]


@define("Einsum", "N* -> N")
def einsum(*operands: Tensor, equation: str) -> Shape:
    """Between operands, an axis of size 1 broadcasts."""
    inputs, output = _parse(equation, operands)
    sizes: dict[str, Dim] = {}
    for x, labels in zip(operands, inputs, strict=True):
        for label, dim in zip(labels, x.dims, strict=True):
            name = label if label.isalpha() else f"axis {label} of the ellipsis"
            detail = f"{name} has both size {{}} and size {{}}"
            agree(x.dims[labels.index(label)], dim, detail)
            known = sizes.get(label, 1)
            sizes[label] = dim if known == 1 else known if dim == 1 else agree(known, dim, detail)
    return tuple(sizes[label] for label in output)


class _Term(NamedTuple):
    value: Tensor
    labels: Labels

    def sizes(self, labels: Labels) -> list[int]:
        return [self.value.sizes[self.labels.index(label)] for label in labels]

    def grouped(self, t: Tracer, *groups: Labels) -> Tensor:
        """The value with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [math.prod(self.sizes(group)) for group in groups]
        return t.reshape(t.transpose(self.value, order), shape)


def _plain(t: Tracer, x: Tensor, labels: Labels) -> _Term:
    """The operand with its diagonals taken, and without the axes of size 1."""
    sizes = dict(zip(labels, x.sizes, strict=True))
    kept = [label for label, size in sizes.items() if size != 1]
    if len(sizes) == len(labels):
        return _Term(t.reshape(x, [sizes[label] for label in kept]), kept)
    places = dict(zip(sizes, np.indices(list(sizes.values()), sparse=True), strict=True))
    cells = np.ravel_multi_index([places[label] for label in labels], x.sizes).squeeze()
    return _Term(t.op("Gather", t.reshape(x, [x.size]), Tensor.of(cells)), kept)


def _summed(t: Tracer, term: _Term, needed: Collection[str]) -> _Term:
    gone = [axis for axis, label in enumerate(term.labels) if label not in needed]
    value = t.op("ReduceSum", term.value, t.ints(gone), keepdims=0) if gone else term.value
    return _Term(value, [label for label in term.labels if label in needed])


def _contracted(t: Tracer, a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = _summed(t, a, {*needed, *b.labels}), _summed(t, b, {*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.grouped(t, batch, rows, inner), b.grouped(t, batch, inner, columns)
    y = t.op("MatMul" if inner else "Mul", left, right)
    return _Term(t.reshape(y, a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)


@einsum.decomposition
def _einsum(t: Tracer, *operands: Tensor, equation: str) -> Tensor:
    shape: Any = einsum.rule(*operands, equation=equation)
    if not all(x.size for x in operands):
        return t.fill(shape, 0, operands[0].type)
    inputs, output = _parse(equation, operands)
    total, *rest = (_plain(t, x, labels) for x, labels in zip(operands, inputs, strict=True))
    while rest:
        term = rest.pop(0)
        total = _contracted(t, total, term, set(output).union(*(later.labels for later in rest)))
    total = _summed(t, total, output)
    return t.reshape(total.grouped(t, [label for label in output if label in total.labels]), shape)


@einsum.cost
def _einsum_macs(y: Tensor, *operands: Tensor, equation: str) -> Dim:
    """Each product of two terms runs over all the labels that are still needed."""
    inputs, output = _parse(equation, operands)
    named = (zip(labels, x.dims, strict=True) for labels, x in zip(inputs, operands, strict=True))
    sizes = {label: dim for pairs in named for label, dim in pairs if dim != 1}
    macs: Dim = 0
    for step in range(1, len(inputs)):
        live = set().union(*inputs[:step]) & set(output).union(*inputs[step:])
        macs = macs + product(sizes.get(label, 1) for label in {*live, *inputs[step]})
    return macs
