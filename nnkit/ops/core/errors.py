"""Turn a broken rule into the error that a caller sees."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkit.graph.dims import shapes_differ
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import (
    Error,
    Fault,
    InvalidModel,
    NotSupported,
    Operand,
    RuleError,
    Unsupported,
    UsageError,
)
from nnkit.support.hints import advise, join_hints
from nnkit.support.text import count, quote


def by_kind(code: str, reasons: dict[Node, str]) -> list[Fault]:
    """One fault for all the operators of one kind that share a reason."""
    groups: dict[tuple[str, str], list[Node]] = {}
    for node, reason in reasons.items():
        groups.setdefault((node.kind, reason), []).append(node)
    return [
        Fault(
            code,
            f"{first.label} {reason}",
            operator=first.label,
            details=(f"and {count(len(others), 'more operator')} of this kind",) if others else (),
        )
        for (_, reason), (first, *others) in groups.items()
    ]


def run_error(node: Node, error: RuleError, types: Mapping[Tensor, Tensor] | None = None) -> Error:
    """The model passed validation, so a rule that breaks while it runs is down to the inputs."""
    kind = Unsupported if isinstance(error, NotSupported) else UsageError
    return kind(node.fault(error, types))


def contradiction(
    node: Node, declared: Tensor, found: Tensor, types: Mapping[Tensor, Tensor], lenient: bool
) -> Fault | None:
    """The fault, if an output's declaration and what the node yields cannot both hold."""
    if declared.dtype is not None and found.dtype is not None and declared.dtype != found.dtype:
        code, hint = "declared-type", "correct the declared type, or cast the result"
    elif _confuses_kinds(declared, found):
        code, hint = "declared-type", "correct the declared type"
    elif not lenient and _has_other_shape(declared, found) and _is_binding(declared, types):
        code, ignoring = "declared-shape", advise("lenient", "or ignore it with {}")
        hint = join_hints("correct the declaration", ignoring, separator=", ")
    else:
        return None
    return _misdeclared(node, declared, found, types, code, hint)


def _has_other_shape(declared: Tensor, found: Tensor) -> bool:
    if declared.is_container or declared.shape is None or found.shape is None:
        return False
    return shapes_differ(declared.shape, found.shape)


def _is_binding(declared: Tensor, types: Mapping[Tensor, Tensor]) -> bool:
    return declared.advisory is None or declared.advisory.is_binding(types)


def stale_shape(
    node: Node, declared: Tensor, found: Tensor, types: Mapping[Tensor, Tensor]
) -> Fault:
    """The warning for an advisory shape that the node contradicts."""
    hint = "nnkit goes by the computed shape; correct or remove the declaration"
    fault = _misdeclared(node, declared, found, types, "stale-declaration", hint)
    return replace(fault, severity="warning")


def _misdeclared(
    node: Node,
    declared: Tensor,
    found: Tensor,
    types: Mapping[Tensor, Tensor],
    code: str,
    hint: str,
) -> Fault:
    summary = (
        f"yields {found.type_text}, but {quote(declared.name)} is declared {declared.type_text}"
    )
    fault = node.fault(RuleError(code, summary, hint=hint), types)
    output = Operand("output", declared.name, declared.type_text)
    return replace(fault, tensors=(*fault.tensors, output))


def _confuses_kinds(a: Tensor, b: Tensor) -> bool:
    """Whether both are known, and only one is a sequence, or they hold maps in different ways."""
    kinds = {x.kind for x in (a, b) if x.dtype is not None}
    if a.holds_maps or b.holds_maps:
        return len(kinds) > 1
    return "tensor" in kinds and (a.is_sequence or b.is_sequence)


def check_declared(
    node: Node, results: Sequence[Tensor], types: Mapping[Tensor, Tensor], lenient: bool
) -> None:
    for declared, found in zip(node.outputs, results, strict=True):
        if fault := contradiction(node, declared, found, types, lenient):
            raise InvalidModel(fault)
