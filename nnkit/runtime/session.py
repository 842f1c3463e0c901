"""A model, ready to run."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnkit.formats.load import Source, load
from nnkit.formats.signatures import find_signature, with_signature
from nnkit.graph.interface import Interface
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array
from nnkit.ops.state import initial_value
from nnkit.runtime.backends import check_choice, open_device
from nnkit.runtime.inputs import InputBinder, in_order, optional_inputs
from nnkit.runtime.outputs import deliver
from nnkit.runtime.program import Compiled, Interpreted
from nnkit.support.errors import Fault, NotSupported, Unsupported
from nnkit.support.machine import processor_name
from nnkit.support.notes import note
from nnkit.support.text import series
from nnkit.validation.validate import check


class Session:
    """Validates a model, and runs it on one backend at any input sizes.

    backend   "cpu" (compiled kernels), "cl" (OpenCL) or "ref" (plain NumPy).
    device    For "cl": an index from `nnkit devices`, "gpu", "cpu", or part of a name.
    threads   By default, as many as the process may use.
    fallback  If false, it is an error for "cl" to compute an operator on the CPU, or for "cpu" to
              find no C compiler.
    lenient   Trust computed shapes over those that the model declares.
    signature The key of the entry point to run, for a model that has several.

    The first call with new input sizes makes a plan for them, and so takes longer. Calls from
    several threads take turns.
    """

    def __init__(
        self,
        model: Source,
        backend: str = "cpu",
        *,
        device: int | str | None = None,
        threads: int | None = None,
        fallback: bool = True,
        lenient: bool = False,
        signature: str | None = None,
    ) -> None:
        check_choice(backend, device, threads)
        self._whole, self._lenient = load(model), lenient
        self.model, self.backend = with_signature(self._whole, signature), backend
        self.signature, self.interface = signature, Interface.of(self.model)
        graph = self._lowered(self.model)
        self._fallbacks = _Fallbacks(backend == "cl", fallback)
        self._device = opened = open_device(backend, device, threads, fallback)
        self.device_name = processor_name() if opened is None else opened.name
        self.threads = 1 if opened is None else opened.target.workers
        self._entries = {signature: self._entry(self.model, graph)}
        self._state: dict[Tensor | str, Array] = {}  # of the variables that calls have set
        self._lock = threading.Lock()

    def _lowered(self, model: Model) -> Graph:
        checked = check(model, lenient=self._lenient)
        checked.require_runnable()
        return checked.graph.pruned()

    def _entry(self, model: Model, graph: Graph) -> "_Entry":
        declared = {tensor for each in model.graphs for tensor in each.tensors}
        variables = {x if x in declared else x.name: _initial(x) for x in graph.state}
        graph = replace(graph, outputs=[*graph.outputs, *graph.state.values()], state={})
        program = (
            Interpreted(graph, self._lenient)
            if self._device is None
            else Compiled(graph, self._device, self._lenient, self._fallbacks.add)
        )
        public = {n: y for s in model.signatures if s.graph == 0 for n, y in s.outputs.items()}
        names = {n: y for n, y in public.items() if y in model.outputs}
        names |= {y.name: y for y in model.outputs}
        binder = InputBinder(model.inputs, model.inputs_by_name(), optional_inputs(graph))
        return _Entry(binder, model.outputs, names, variables, program)

    def _entry_for(self, signature: str | None) -> "_Entry":
        """Another signature is checked when it is first called."""
        key = self.signature if signature is None else find_signature(self._whole, signature).key
        with self._lock:
            if key not in self._entries:
                model = with_signature(self._whole, key)
                self._entries[key] = self._entry(model, self._lowered(model))
            return self._entries[key]

    @property
    def fallbacks(self) -> list[str]:
        """The kinds of operator that calls so far have computed in NumPy, for want of a kernel."""
        return list(self._fallbacks.kinds)

    def reset(self) -> None:
        """Return a stateful model to its start. It does nothing to others."""
        with self._lock:
            self._state.clear()

    def run(
        self,
        inputs: Sequence[Any] | Mapping[str, Any] = (),
        *,
        shapes: Sequence[Sequence[int] | None] | Mapping[str, Sequence[int]] | None = None,
        out: Sequence[Any] | Mapping[str, Any] | None = None,
        padding: bool = False,
        signature: str | None = None,
    ) -> list[Array]:
        """The outputs, in the model's order. They belong to the caller.

        inputs     Arrays or raw bytes, in the model's order or by name. None omits an optional one.
        shapes     For inputs given as raw bytes, where the model does not fix their shape.
        out        Buffers to write the outputs into. The results are then views of them.
        padding    Accept raw inputs and output buffers that are longer than needed.
        signature  Run this entry point instead of the session's own. All share one state.
        """
        entry = self._entry_for(signature)
        arrays, tensors = entry.binder.bind(inputs, shapes, padding), entry.outputs
        buffers = out and in_order(out, tensors, entry.outputs_by_name, "output")
        with self._lock:
            arrays += [self._state.get(key, first) for key, first in entry.variables.items()]
            try:
                results = entry.program.run(arrays)
            except MemoryError:
                raise Unsupported.of(
                    "memory", "there is not enough memory to run the model"
                ) from None
            outputs, state = results[: len(tensors)], results[len(tensors) :]
            outputs = deliver(tensors, outputs, buffers, padding) if buffers else outputs
            self._state.update(zip(entry.variables, state, strict=True))
        return outputs


@dataclass(frozen=True)
class _Entry:
    """What running one signature takes."""

    binder: InputBinder
    outputs: list[Tensor]
    outputs_by_name: dict[str, Tensor]
    variables: dict[Tensor | str, Array]  # their first values; a resource goes by its name
    program: Interpreted | Compiled


def _initial(variable: Tensor) -> Array:
    try:
        return initial_value(variable)
    except NotSupported as error:
        raise Unsupported(variable.fault("variable", error)) from None


class _Fallbacks:
    def __init__(self, leaves_device: bool, allowed: bool) -> None:
        self.leaves_device, self.allowed = leaves_device, allowed
        self.kinds: dict[str, None] = {}

    def add(self, nodes: list[Node]) -> None:
        first = {node.source.kind: node for node in reversed(nodes)}
        if self.leaves_device and not self.allowed:
            hint = "allow fallback to run it on the CPU"
            raise Unsupported(
                *(
                    Fault(
                        "fallback",
                        f"{node.label} has no OpenCL kernel for its types",
                        hint,
                        "error",
                        node.label,
                    )
                    for node in reversed(first.values())
                )
            )
        new = sorted(first.keys() - self.kinds.keys())
        self.kinds.update(dict.fromkeys(new))
        if new and self.leaves_device:
            note(f"{series(new, most=50)} ran on the CPU, for want of an OpenCL kernel")
