"""Find every fault of a model in one pass, without running it."""

from dataclasses import dataclass

from nnkit.formats.load import Source, load
from nnkit.formats.lower import lowering_for
from nnkit.formats.lowering import Lowering
from nnkit.graph.model import Graph, Model, Node
from nnkit.passes.infer import Inference, infer_shapes
from nnkit.support.errors import Fault, InvalidModel, RuleError, Unsupported
from nnkit.support.text import count, quote
from nnkit.validation.quantization import check_quantization
from nnkit.validation.shapes import Sizes, chosen_shapes
from nnkit.validation.structure import check_structure
from nnkit.validation.support import unsupported_nodes, unsupported_type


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

    def unsupported(self) -> list[Fault]:
        """One fault for each kind of operator, and for each input, that nnkit cannot run."""
        groups: dict[tuple[str, str], list[Node]] = {}
        for node, reason in reversed(unsupported_nodes(self.graph, self.inference).items()):
            groups.setdefault((node.kind, reason), []).append(node)
        faults = []
        for (_, reason), (first, *others) in groups.items():
            more = (f"{count(len(others), 'more operator')} of this kind",) if others else ()
            faults.append(
                Fault("unsupported", f"{first.label} {reason}", "", "error", first.label, (), more)
            )
        return faults or [
            Fault("unsupported", f"input {quote(tensor.name)} has the unsupported type {found}")
            for tensor in self.graph.inputs
            if (found := unsupported_type(tensor))
        ]

    def require_runnable(self) -> None:
        if errors := Report(self.faults).errors:
            raise InvalidModel(*errors)
        if unsupported := self.unsupported():
            raise Unsupported(*unsupported)


def check(model: Model, shapes: Sizes | None = None, lenient: bool = False) -> Checked:
    chosen = chosen_shapes(model, shapes)
    faults = [*model.faults, *check_structure(model), *check_quantization(model)]
    lowering = lowering_for(model)
    graph = lowering.main()
    inference = infer_shapes(graph, chosen, lenient)
    faults += [*lowering.faults, *inference.faults]
    faults += _type_faults(graph, lowering, inference, {fault.operator for fault in faults})
    return Checked(model, graph, inference, faults)


def _type_faults(
    graph: Graph, lowering: Lowering, inference: Inference, reported: set[str | None]
) -> list[Fault]:
    faults = []
    for node in dict.fromkeys(core.source for core in graph.walk() if core.op != "Opaque"):
        try:
            lowering.check_types(node, inference.types)
        except RuleError as error:
            if node.label not in reported:
                faults.append(node.fault(error, inference.types))
    return faults


def validate(model: Source, *, shapes: Sizes | None = None) -> Report:
    """Check a model or a model file. A file that holds no model is a fault too, not an exception.

    `shapes` fixes sizes first, by the name of an input or of a symbolic dimension:
    `{"image": [1, 3, 224, 224]}` or `{"batch": 4}`.
    """
    try:
        checked = check(load(model), shapes)
    except InvalidModel as error:
        return Report(error.faults)
    warnings = [
        Fault(
            f.code, f.message, "nnkit cannot run this model", "warning", f.operator, (), f.details
        )
        for f in checked.unsupported()
    ]
    return Report(sorted([*checked.faults, *warnings], key=lambda fault: fault.severity))
