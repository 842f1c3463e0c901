"""The engine of a session whose backend is another runtime."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from nnkit.graph.interface import Variant
from nnkit.graph.model import Graph, Model
from nnkit.runtime.cache.interface_store import ModelRecord
from nnkit.runtime.engine import Engine, EntryPoint
from nnkit.runtime.external.child import Child
from nnkit.runtime.external.model_file import ModelFile, changes_state
from nnkit.runtime.external.runtimes import RUNTIMES, Runtime
from nnkit.runtime.model_source import ModelSource
from nnkit.runtime.runnable import describe_for_runtime
from nnkit.runtime.session_state import split_carried
from nnkit.runtime.state import State
from nnkit.support.errors import Unsupported
from nnkit.support.fork_safety import preparing
from nnkit.support.host import processor_name, usable_cores

_ORIGINAL = 0  # the slot of the file as it is, which variants share


class Host:
    """A runtime's process and the models in it. After a failure, the next call starts another."""

    def __init__(self, runtime: Runtime, threads: int, is_stateful: bool) -> None:
        self.runtime, self._threads, self._is_stateful = runtime, threads, is_stateful
        self.load_seconds = 0.0
        self.slot_with_state: int | None = None  # whose variables have left their first values
        self._child: Child | None = None
        self._loaded: set[int] = set()

    def load(self, slot: int, file: ModelFile) -> Child:
        """The process, with this file in that slot."""
        if self._child is None or not self._child.is_alive:
            if self.slot_with_state is not None:
                message = f"the model's state was in a process of {self.runtime.title} that is gone"
                hint = "after a failure or a fork, call reset() to start again"
                raise Unsupported.of("runtime-state", message, hint)
            self._child, self._loaded = Child(self.runtime), set()
        if slot not in self._loaded:
            with file.path() as path:
                arguments = slot, str(path), self._threads
                self.load_seconds = self._child.request("loading the model", "load", *arguments)
            self._loaded.add(slot)
        return self._child

    def run(self, slot: int, file: ModelFile, *arguments: Any) -> tuple[list[Any], list[float]]:
        """`Worker.run`."""
        if self.slot_with_state not in (None, slot):
            message = f"{self.runtime.title} cannot share the model's state among its signatures"
            hint = "call reset() first, or use another backend"
            raise Unsupported.of("runtime-state", message, hint)
        child = self.load(slot, file)
        outputs, times = child.request("running the model", "run", slot, file.signature, *arguments)
        self.slot_with_state = slot if self._is_stateful else None
        return outputs, times

    def reset(self) -> None:
        """Have the model loaded again, which is the one reset that is complete in every runtime."""
        self._loaded -= {self.slot_with_state}
        self.slot_with_state = None

    def paused(self) -> AbstractContextManager[None]:
        return self._child.paused() if self._child else nullcontext()

    def peak_memory(self) -> int | None:
        if self._child is None or not self._child.is_alive:
            return None
        found: int | None = self._child.request("measuring its memory", "peak_memory")
        return found


class ExternalProgram:
    """Runs one variant of a model. Its values and results are as for any other program.

    further  The inputs of calls that are to follow the next at once, without their carried ones.
    seconds  What each of the latest calls took, measured in the runtime's process.
    """

    def __init__(
        self, host: Host, slot: int, file: ModelFile, model: Model, carried: dict[int, int]
    ) -> None:
        """`carried` has each carried input's position, with that of the output that feeds it."""
        self._host, self._slot, self._file = host, slot, file
        self.further: list[Sequence[Any]] = []
        self.seconds: list[float] = []
        inputs, outputs = file.wiring
        order = [*(n for n in range(len(model.inputs)) if n not in carried), *carried]
        self._inputs = [order.index(position) for position in inputs]
        results = [n for n in range(len(model.outputs)) if n not in carried.values()]
        self._outputs = [outputs[position] for position in (*results, *carried.values())]
        self._carried = [(outputs[y], inputs.index(x)) for x, y in carried.items() if x in inputs]
        host.load(slot, file)

    def run(self, values: Sequence[Any]) -> list[Any]:
        calls, self.further = [values, *self.further], []
        calls = [
            [_sent(call[n]) if n < len(call) else None for n in self._inputs] for call in calls
        ]
        outputs, self.seconds = self._host.run(self._slot, self._file, calls, self._carried)
        results: list[Any] = []
        for position in self._outputs:
            y = outputs[position]
            results.append(
                y.copy() if any(y is other for other in results) and y is not None else y
            )
        return [*map(_received, results)]

    def commit(self, values: Sequence[Any]) -> None:
        """Does nothing, as carried states are on the host."""


def _sent(value: Any) -> Any:
    value = value.array() if isinstance(value, State) else value
    return np.asarray(value, order="C") if isinstance(value, np.ndarray) else value


def _received(value: Any) -> Any:
    """LiteRT gives strings as bytes."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OS":
        items = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in value.flat]
        return np.array(items, object).reshape(value.shape)
    return value


class ExternalEngine(Engine):
    """Validates a model as for any backend, but leaves its operators and variables to a runtime."""

    def __init__(
        self, source: ModelSource, backend: str, threads: int | None, lenient: bool
    ) -> None:
        super().__init__(source, backend, None, threads, True, lenient)
        runtime, model = RUNTIMES[backend], source.model()
        runtime.require_format(model.format)
        runtime.require_installed()
        self.device_name = f"{runtime.label} on {processor_name()}"
        self.threads = (threads or usable_cores()) if runtime.has_threads else 1
        nodes = [node for graph in model.graphs for node in graph.nodes]
        is_stateful = model.format != "onnx" and any(map(changes_state, nodes))
        self.host = Host(runtime, self.threads, is_stateful)
        self._carried: dict[Variant, dict[int, int]] = {}
        self._opened: list[tuple[EntryPoint, ExternalProgram]] = []

    def _describe(self, variant: Variant) -> tuple[ModelRecord, Graph]:
        file, (model, carry) = self._source.model(), self.model_and_carry(variant)
        record, self._carried[variant] = describe_for_runtime(file, model, self._lenient, carry)
        return record, model.graph

    def open(self, entry: EntryPoint) -> None:
        with preparing():
            model = self.model(entry.variant)
            file = ModelFile(model, self.host.runtime)
        slot = _ORIGINAL if file.is_original else 1 + len(self._opened)
        entry.program = ExternalProgram(self.host, slot, file, model, self._carried[entry.variant])
        self._opened.append((entry, entry.program))

    def reset(self) -> None:
        self.host.reset()

    def require_picklable(self) -> None:
        if self.host.slot_with_state is not None:
            title = self.host.runtime.title
            message = f"the session cannot be pickled, as {title} does not give out its variables"
            raise Unsupported.of("runtime-state", message, "call reset() first")

    @property
    def latest_seconds(self) -> list[float]:
        """What the latest calls of the session's own variant took, inside the runtime's process."""
        return self._opened[0][1].seconds

    def time_calls(
        self, run: Callable[[Sequence[Any]], object], calls: Sequence[Sequence[Any]]
    ) -> list[float]:
        """Make the calls one right after another, and give each one's seconds.

        `run` is the session's, so that its state advances as if it had made them all.
        """
        entry, program = self._opened[0]
        interface = entry.record.interface
        given = [split_carried(interface, call, None, False)[0] for call in calls[1:]]
        program.further = [entry.bind(inputs, None, False) or () for inputs in given]
        try:
            run(calls[0])
        finally:
            program.further = []
        return program.seconds
