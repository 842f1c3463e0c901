"""Find every fault of a model in one pass, without running it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nnkit.formats.choose_importer import importer_for
from nnkit.formats.load import Source, load
from nnkit.graph.model import Graph, Model, Node
from nnkit.kernels.names import check_backend
from nnkit.ops.core.errors import by_kind
from nnkit.passes.shape_inference import Inference, infer_shapes
from nnkit.support.errors import Fault, InvalidModel, RuleError, Unsupported
from nnkit.support.text import count, quote
from nnkit.validation import hazards
from nnkit.validation.memory import oversized
from nnkit.validation.portability import disagreements
from nnkit.validation.quantization import channel_faults, quantization_faults, scale_faults
from nnkit.validation.shape_args import Sizes, adapt_to_shapes, chosen_shapes
from nnkit.validation.structure import check_structure
from nnkit.validation.unsupported import hint_for, unsupported_nodes, unsupported_type


@dataclass(frozen=True)
class Report:
    """What `validate` found. `faults` holds the errors first and then the warnings."""

    faults: list[Fault]

    @property
    def errors(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.severity == "error"]

    @property
    def warnings(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.severity == "warning"]

    @property
    def ok(self) -> bool:
        """Whether the model is valid. Warnings do not count against it."""
        return not self.errors


@dataclass(frozen=True)
class Checked:
    """A model with all that checking it has learnt."""

    model: Model
    graph: Graph  # lowered
    inference: Inference
    faults: list[Fault]
    sound: list[Node]  # the file's operators that were checked in full, and passed

    def unsupported_nodes(self) -> dict[Node, str]:
        return dict(reversed(unsupported_nodes(self.graph, self.inference).items()))

    def unsupported(self) -> list[Fault]:
        """One fault for each kind of operator, and each input or output, that nnkit cannot run."""
        nodes = self.unsupported_nodes()
        hints = {node.label: hint_for(node, self.model) for node in nodes}
        faults = [replace(f, hint=hints[str(f.operator)]) for f in by_kind("unsupported", nodes)]
        return faults or [
            Fault("unsupported", f"{role} {quote(tensor.name)} has the unsupported type {found}")
            for role, tensors in (("input", self.graph.inputs), ("output", self.graph.outputs))
            for tensor in tensors
            if (found := unsupported_type(tensor))
        ]

    def require_runnable(self) -> None:
        if errors := Report(self.faults).errors:
            raise InvalidModel(*errors)
        if unsupported := self.unsupported():
            raise Unsupported(*unsupported)


def check(model: Model, shapes: Sizes | None = None, lenient: bool = False) -> Checked:
    """The errors, and the few warnings that come by the way. A session needs no more."""
    chosen = chosen_shapes(model, shapes)
    odd = quantization_faults(model)
    misquantized = {x for x, fault in odd.items() if fault.severity == "error"}
    importer = importer_for(model)
    graph = importer.main()  # first, as it gives the operands the names that messages use
    faults = [*model.faults, *check_structure(model), *odd.values()]
    inference = infer_shapes(graph, chosen, lenient)
    faults += [*importer.faults, *inference.faults, *scale_faults(graph, inference)]
    faults += channel_faults(graph, inference)
    blamed, sound = {fault.operator for fault in faults if fault.severity == "error"}, []
    for node in dict.fromkeys(core.source for core in graph.walk() if core.op != "Opaque"):
        if (blamed and node.label in blamed) or not misquantized.isdisjoint(
            [*node.operands, *node.outputs]
        ):
            continue
        try:
            importer.check_types(node, inference.types)
            sound.append(node)
        except RuleError as error:
            faults.append(node.fault(error, inference.types))
    return Checked(model, graph, inference, list(dict.fromkeys(faults)), sound)


def _other_signatures(model: Model, lenient: bool) -> Iterator[Checked]:
    from nnkit.formats.signatures import with_signature

    for signature in model.signatures:
        if model.graphs[signature.graph] is not model.graph:
            yield check(with_signature(model, signature.key), lenient=lenient)


def _findings(checked: Checked) -> Iterator[Fault]:
    yield from checked.faults
    unchecked = {core.source.label for core in checked.graph.walk() if core.op == "Opaque"}
    for fault in checked.unsupported():
        detail = (
            "its operands, attributes and results went unchecked, and what follows it was checked "
            "against the declared types only",
        )
        details = (*fault.details, *detail * (fault.operator in unchecked))
        hint = fault.hint or "nnkit cannot run this model"
        yield replace(fault, severity="warning", details=details, hint=hint)
    if stale := checked.inference.stale:
        more = (
            [f"and {count(len(stale) - 1, 'more declaration')} of this kind"] if stale[1:] else []
        )
        yield replace(stale[0], details=(*stale[0].details, *more))
    yield from oversized(checked.graph, checked.inference)
    yield from hazards.non_finite_weights(checked.graph)
    yield from hazards.overloaded_symbols(checked.model.graph, checked.inference.types)
    yield from disagreements(checked.model, checked.sound, checked.inference.types)


def validate(
    model: Source, *, shapes: Sizes | None = None, backend: str | None = None, lenient: bool = False
) -> Report:
    """Check a model or a model file. A file that holds no model is a fault too, not an exception.

    shapes    Sizes to fix first, by the name of an input or of a symbolic dimension:
              `{"image": [1, 3, 224, 224]}` or `{"batch": 4}`. None leaves an axis as it is.
    backend   Also warn of the operators that would fall back, or not run, on this backend.
    lenient   Trust computed shapes over those that the model declares, and let `shapes` resize a
              Circle or TFLite input of fixed shape.
    """
    if backend is not None:
        check_backend(backend)
    try:
        model = adapt_to_shapes(load(model), shapes, lenient)
        main = check(model, shapes, lenient)
        entries = [main, *_other_signatures(model, lenient)]
    except InvalidModel as error:
        return Report(error.faults)
    faults = list(dict.fromkeys(fault for checked in entries for fault in _findings(checked)))
    if Report(faults).ok:  # else these would mostly be echoes of the errors
        faults += hazards.unused_parts(model)
        if backend is not None:
            from nnkit.validation.backend_support import forecast

            found = forecast(main.graph, main.inference, backend, lenient)
            faults += [
                replace(f, severity="warning")
                for code, nodes in found.items()
                for f in by_kind(code, nodes)
            ]
    return Report(sorted(faults, key=lambda fault: fault.severity))
