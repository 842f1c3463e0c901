"""Find every fault of a model in one pass, without running it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from nnkit.formats.choose_importer import importer_for
from nnkit.formats.custom_ops import Ops, load_ops, note_idle_ops, with_ops
from nnkit.formats.load import Source, load
from nnkit.graph.custom_op import CustomOp
from nnkit.graph.model import Graph, Model, Node
from nnkit.kernels.names import check_backend
from nnkit.ops.core.errors import by_kind
from nnkit.passes.shape_inference import Inference, infer_shapes
from nnkit.support.errors import Fault, InvalidModel, RuleError, Unsupported, UsageError
from nnkit.support.hints import EXTERNAL_BACKENDS, advise_value
from nnkit.support.text import count, quote
from nnkit.targets.names import find_target
from nnkit.validation import hazards
from nnkit.validation.ignore import ignored_codes
from nnkit.validation.memory import check_memory
from nnkit.validation.portability import check_portability
from nnkit.validation.quantization import channel_faults, quantization_faults, scale_faults
from nnkit.validation.shape_args import Sizes, adapt_to_shapes, chosen_shapes
from nnkit.validation.structure import check_structure
from nnkit.validation.unsupported import unsupported_hint, unsupported_nodes, unsupported_type

if TYPE_CHECKING:
    from nnkit.targets.target import Target


@dataclass(frozen=True)
class Report:
    """What `validate` found. `faults` holds the errors first and then the warnings."""

    faults: list[Fault]
    ignored: list[Fault] = field(default_factory=list)  # the warnings that `ignore` took out of it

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
    """A model with its imported graph, its inferred types and its faults."""

    model: Model
    graph: Graph  # in core operators
    inference: Inference
    faults: list[Fault]
    passed: list[Node]  # the file's operators that were checked in full, and passed
    defined: dict[Node, CustomOp]  # those that took the user's definition

    @cached_property
    def pruned(self) -> Graph:
        """The graph without the nodes that no output needs."""
        return self.graph.pruned()

    def unsupported_nodes(self) -> dict[Node, str]:
        """The file's operators that are needed and cannot run, each with the reason."""
        return unsupported_nodes(self.pruned, self.inference)

    def unsupported(self) -> list[Fault]:
        """One fault for each kind of operator, and each input or output, that nnkit cannot run."""
        nodes = self.unsupported_nodes()
        hints = {node.label: unsupported_hint(node, self.model) for node in nodes}
        faults = [replace(f, hint=hints[str(f.operator)]) for f in by_kind("unsupported", nodes)]
        return faults or [
            Fault("unsupported", f"{role} {quote(tensor.name)} has the unsupported type {found}")
            for role, tensors in (("input", self.graph.inputs), ("output", self.graph.outputs))
            for tensor in tensors
            if (found := unsupported_type(tensor))
        ]

    def require_runnable(self) -> None:
        """Raise InvalidModel or Unsupported unless nnkit can run the model."""
        if errors := Report(self.faults).errors:
            raise InvalidModel(*errors)
        if unsupported := self.unsupported():
            raise Unsupported(*unsupported)


def check(model: Model, shapes: Sizes | None = None, lenient: bool = False) -> Checked:
    """Find a model's errors, which is all that a session needs. `validate` adds most warnings."""
    chosen = chosen_shapes(model, shapes)
    tensor_faults = quantization_faults(model)
    misquantized = {x for x, fault in tensor_faults.items() if fault.severity == "error"}
    importer = importer_for(model)
    graph = importer.main()  # first, as it gives the operands the names that messages use
    faults = [*model.faults, *check_structure(model), *tensor_faults.values()]
    inference = infer_shapes(graph, chosen, lenient)
    faults += [*importer.faults, *inference.faults, *scale_faults(graph, inference)]
    faults += channel_faults(graph, inference)
    blamed = {fault.operator for fault in faults if fault.severity == "error"}
    passed = []
    for node in dict.fromkeys(core.source for core in graph.walk() if core.op != "Opaque"):
        if blamed and node.label in blamed:
            continue
        if misquantized and not misquantized.isdisjoint(node.operands + node.outputs):
            continue
        try:
            importer.check_types(node, inference.types)
            passed.append(node)
        except RuleError as error:
            faults.append(node.fault(error, inference.types))
    return Checked(model, graph, inference, list(dict.fromkeys(faults)), passed, importer.defined)


def target_faults(target: "Target", checked: Checked, lenient: bool = False) -> list[Fault]:
    """List what the target cannot run in a model that has no error of its own."""
    from nnkit.validation.target_support import check_stored_sizes, check_target, stored_sizes

    model, faults = checked.model, list[Fault]()
    if (stored := stored_sizes(target, model)) is not None:
        if sizes := {x.name: list(stored[x]) for x in model.inputs if x in stored}:
            checked = check(model, sizes, lenient)
        types = checked.inference.types if Report(checked.faults).ok else None
        faults += check_stored_sizes(target, model, types)
    return [*faults, *check_target(target, model, checked.passed, checked.inference.types)]


def check_forecast_backend(backend: str) -> None:
    """Raise UsageError unless it is one of nnkit's own backends."""
    if backend in EXTERNAL_BACKENDS:
        message = f"{backend} is a target here, since validating runs nothing"
        hint = advise_value("target", backend, "{} says what that runtime lacks or gets wrong")
        raise UsageError.of("usage", message, hint)
    check_backend(backend)


def _check_other_signatures(model: Model, lenient: bool) -> Iterator[Checked]:
    from nnkit.formats.signatures import with_signature

    for signature in model.signatures:
        if model.graphs[signature.graph] is not model.graph:
            yield check(with_signature(model, signature.key), lenient=lenient)


def _warn_of_unsupported(checked: Checked) -> Iterator[Fault]:
    if not (faults := checked.unsupported()):
        return
    unchecked = {core.source.label for core in checked.graph.walk() if core.op == "Opaque"}
    for fault in faults:
        details = fault.details
        if fault.operator in unchecked:
            details += (
                "its operands, attributes and results went unchecked, and what follows it was "
                "checked against the declared types only",
            )
        hint = fault.hint or "nnkit cannot run this model"
        yield replace(fault, severity="warning", details=details, hint=hint)


def _find_all_faults(checked: Checked) -> Iterator[Fault]:
    """The faults that `check` has found, and the warnings that it does not look for."""
    yield from checked.faults
    yield from _warn_of_unsupported(checked)
    if stale := checked.inference.stale:
        details = stale[0].details
        if len(stale) > 1:
            details += (f"and {count(len(stale) - 1, 'more declaration')} of this kind",)
        yield replace(stale[0], details=details)
    yield from check_memory(checked.pruned, checked.inference)
    yield from hazards.non_finite_weights(checked.graph)
    yield from hazards.overloaded_symbols(checked.model.graph, checked.inference.types)
    yield from check_portability(checked.model, checked.passed, checked.inference.types)


def validate(
    model: Source,
    *,
    shapes: Sizes | None = None,
    backend: str | None = None,
    target: str | None = None,
    ignore: str | Iterable[str] = (),
    lenient: bool = False,
    ops: Ops = None,
) -> Report:
    """Check a model or a model file. A file that holds no model is a fault too, not an exception.

    shapes    Sizes to fix first, by the name of an input or of a symbolic dimension:
              `{"image": [1, 3, 224, 224]}` or `{"batch": 4}`. None leaves an axis as it is.
    backend   Also warn of the operators that would fall back, or not run, on this backend.
    target    Also find what this runtime lacks or computes wrongly, and count that as errors:
              "litert", "tflite-micro", "onert" or "onnxruntime". It need not be installed.
    ignore    The codes of warnings to leave out of the faults. Errors cannot be ignored.
    lenient   Trust computed shapes over those that the model declares, and let `shapes` resize a
              Circle or TFLite input of fixed shape.
    ops       Custom operators: each a `CustomOp`, or a Python file that defines some.
    """
    if backend is not None:
        check_forecast_backend(backend)
    codes = ignored_codes(ignore)
    runtime = None if target is None else find_target(target)
    definitions = load_ops(ops)
    try:
        model = adapt_to_shapes(with_ops(load(model), definitions), shapes, lenient)
        note_idle_ops(model)
        main = check(model, shapes, lenient)
        entries = [main, *_check_other_signatures(model, lenient)]
    except InvalidModel as error:
        return Report(error.faults)
    faults = list(dict.fromkeys(fault for each in entries for fault in _find_all_faults(each)))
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
        if runtime is not None:
            from nnkit.validation.target_support import with_conversion_hint

            # The target's own rules say what matters here of where runtimes disagree.
            is_known = model.format in runtime.formats and runtime.kernels
            faults = [f for f in faults if not (is_known and f.code == "runtimes-disagree")]
            found_there = (f for each in entries for f in target_faults(runtime, each, lenient))
            faults += [with_conversion_hint(fault, runtime) for fault in found_there]
    faults = sorted(dict.fromkeys(faults), key=lambda fault: fault.severity)
    ignored = [fault for fault in faults if fault.severity == "warning" and fault.code in codes]
    return Report([fault for fault in faults if fault not in ignored], ignored)
