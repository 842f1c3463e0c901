"""A model, ready to run."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.formats.load import Source, load
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import Array
from nnkit.runtime.backends import check_choice, open_device
from nnkit.runtime.inputs import InputBinder, in_order
from nnkit.runtime.outputs import deliver
from nnkit.runtime.program import Compiled, Interpreted
from nnkit.support.errors import Fault, Unsupported
from nnkit.support.machine import processor_name, require_memory
from nnkit.support.notes import note
from nnkit.support.text import quote, series
from nnkit.validation.validate import check


class Session:
    """Validates a model, and runs it on one backend at any input sizes.

    backend   "cpu" (compiled kernels), "cl" (OpenCL) or "ref" (plain NumPy).
    device    For "cl": an index from `nnkit devices`, "gpu", "cpu", or part of a name.
    threads   By default, as many as the process may use.
    fallback  If false, it is an error for "cl" to compute an operator on the CPU, or for "cpu" to
              find no C compiler.
    lenient   Trust computed shapes over those that the model declares.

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
    ) -> None:
        check_choice(backend, device, threads)
        self.model, self.backend = load(model), backend
        checked = check(self.model, lenient=lenient)
        checked.require_runnable()
        graph = checked.graph.pruned()
        self._variables = list(graph.state)
        graph = replace(graph, outputs=[*graph.outputs, *graph.state.values()], state={})
        self._binder = InputBinder(self.model, graph)
        self._fallbacks = _Fallbacks(backend == "cl", fallback)
        opened = open_device(backend, device, threads, fallback)
        self._program = (
            Interpreted(graph, lenient)
            if opened is None
            else Compiled(graph, opened, lenient, self._fallbacks.add)
        )
        self.device_name = processor_name() if opened is None else opened.name
        self.threads = 1 if opened is None else opened.target.workers
        self._lock = threading.Lock()
        self.reset()

    @property
    def fallbacks(self) -> list[str]:
        """The kinds of operator that calls so far have computed in NumPy, for want of a kernel."""
        return list(self._fallbacks.kinds)

    def reset(self) -> None:
        """Return a stateful model to its start. It does nothing to others."""
        with self._lock:
            self._state = [_initial(variable) for variable in self._variables]

    def run(
        self,
        inputs: Sequence[Any] | Mapping[str, Any] = (),
        *,
        shapes: Sequence[Sequence[int] | None] | Mapping[str, Sequence[int]] | None = None,
        out: Sequence[Any] | Mapping[str, Any] | None = None,
        padding: bool = False,
    ) -> list[Array]:
        """The outputs, in the model's order. They belong to the caller.

        inputs   Arrays or raw bytes, in the model's order or by name. None omits an optional one.
        shapes   For inputs given as raw bytes, where the model does not fix their shape.
        out      Buffers to write the outputs into. The results are then views of them.
        padding  Accept raw inputs and output buffers that are longer than needed.
        """
        arrays, tensors = self._binder.bind(inputs, shapes, padding), self.model.outputs
        buffers = out and in_order(out, tensors, {y.name: y for y in tensors}, "output")
        with self._lock:
            try:
                results = self._program.run(arrays + self._state)
            except MemoryError:
                raise Unsupported.of(
                    "memory", "there is not enough memory to run the model"
                ) from None
            outputs, state = results[: len(tensors)], results[len(tensors) :]
            outputs = deliver(tensors, outputs, buffers, padding) if buffers else outputs
            self._state = [*state]
        return outputs


def _initial(variable: Tensor) -> Array | None:
    if not variable.is_static:
        raise Unsupported.of(
            "unsupported", f"the variable {quote(variable.name)} has no fixed size"
        )
    require_memory(variable.size * variable.type.itemsize, f"the variable {quote(variable.name)}")
    return np.full(
        variable.sizes, variable.quant.zero_point[0] if variable.quant else 0, variable.type
    )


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
