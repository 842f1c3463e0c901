"""Schemas for the operators that onnxruntime adds to ONNX, which the onnx package does not know."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from nnkit.formats.onnx import checks
from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.registry import special
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.signature import OperandSpec
from nnkit.support.errors import NotSupported

S = TypeVar("S", bound=Callable[..., Tensor | Sequence[Tensor]])

MICROSOFT = "com.microsoft."


def _schema(signature: str, attributes: Mapping[str, str]) -> checks.Schema:
    inputs, outputs = ([*map(OperandSpec.parse, side.split())] for side in signature.split("->"))
    named = {kind: [*map(OperandSpec.parse, names.split())] for kind, names in attributes.items()}

    def parameters(slots: list[OperandSpec]) -> tuple[checks.Parameter, ...]:
        return tuple(checks.Parameter(s.word, "?" in s.marks, "", frozenset()) for s in slots)

    def counts(slots: list[OperandSpec]) -> tuple[int, int | None]:
        least = max(n for n, slot in enumerate(slots, 1) if "?" not in slot.marks)
        return least, None if "*" in slots[-1].marks else len(slots)

    return checks.Schema(
        version=1,
        inputs=parameters(inputs),
        input_counts=counts(inputs),
        output_counts=counts(outputs),
        outputs=parameters(outputs),
        attributes={slot.word: kind for kind, slots in named.items() for slot in slots},
        required=tuple(s.word for slots in named.values() for s in slots if "!" in s.marks),
        roles=tuple(slot.word for slot in inputs if "*" not in slot.marks),
    )


def extension(
    name: str, signature: str, idle: Mapping[str, Any] | None = None, **attributes: str
) -> Callable[[S], S]:
    """Register `translate(importer, *operands, **attrs)`. An operand that is left out is None.

    `signature` names the operands and the results: `?` marks an optional one, `*` any number, and
    `?!` an optional one that nnkit does not support. `attributes` lists the names of each of ONNX's
    attribute types, with `!` on those that are required. Those in `idle` are supported only with
    the value given there, and are not passed on. If there can be several results, the keyword
    `outputs` says how many are wanted.
    """
    schema, idle = _schema(signature, attributes), idle or {}
    operands, results = (side.split() for side in signature.split("->"))
    taken = sum("!" not in word for word in operands)
    several = sum("!" not in word for word in results) > 1

    def register(translate: S) -> S:
        @special(name)
        def import_node(
            e: OnnxImporter, node: Node, attrs: dict[str, Any]
        ) -> Tensor | Sequence[Tensor]:
            node.roles = schema.roles
            checks.check_node(node, schema)
            for words, tensors in ((operands, node.inputs), (results, node.outputs)):
                for word, tensor in zip(words, tensors, strict=False):
                    if "!" in word and tensor is not None:
                        raise NotSupported(f"is not supported with {word.rstrip('?!')}")
            for key, value in idle.items():
                if attrs.pop(key, value) != value:
                    raise NotSupported(f"is not supported with {key} set")
            attrs |= {"outputs": len(node.outputs)} if several else {}
            padded = [*node.inputs, *[None] * (taken - len(node.inputs))]
            return translate(e, *(padded if "*" in signature else padded[:taken]), **attrs)

        return translate

    return register


def core(op: str, **fixed: Any) -> Callable[..., list[Tensor]]:
    """The translation to one core operator with the same operands, attributes and results."""

    def translate(e: OnnxImporter, *operands: Any, outputs: int = 1, **attrs: Any) -> list[Tensor]:
        return e.emit(op, operands, {**attrs, **fixed}, outputs)

    return translate
