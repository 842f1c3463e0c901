"""Give each variant of a model a program: from the cache if it can, else from the model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nnkit.graph.dtypes import normalize_bools
from nnkit.runtime.arena import Arena
from nnkit.runtime.cache.interface_store import ModelRecord
from nnkit.runtime.cache.plan_store import PlanStore
from nnkit.runtime.cache.weight_store import WeightStore
from nnkit.runtime.inputs import bind_inputs
from nnkit.runtime.model_source import ModelSource
from nnkit.runtime.open_device import fall_back_to_numpy, open_device, while_warming_up
from nnkit.runtime.program import Program
from nnkit.support.disk_cache import digest
from nnkit.support.file_tracking import watching
from nnkit.support.fork_safety import preparing
from nnkit.support.host import processor_name
from nnkit.support.log import note

if TYPE_CHECKING:
    from nnkit.graph.interface import Carry, Variant
    from nnkit.graph.model import Graph, Model, Node
    from nnkit.kernels.device import Device
    from nnkit.runtime.planner import Resources
    from nnkit.support.errors import NoCompiler

MAX_KNOWN_FORMS = 256


class Runner(Protocol):
    """What a session needs of a program. `Program` explains the methods."""

    def run(self, values: Sequence[Any]) -> list[Any]: ...

    def commit(self, values: Sequence[Any]) -> None: ...


class EntryPoint:
    """What running one variant takes. It has no `graph` until the model has been checked."""

    program: Runner

    def __init__(self, variant: Variant, record: ModelRecord, graph: Graph | None) -> None:
        self.variant, self.record, self.graph = variant, record, graph
        interface = record.interface
        self._overridable = {x.name for x in interface.overridable}
        self._names = list(dict.fromkeys(x.name for x in interface.inputs))
        # The shapes and types that `bind_inputs` takes as they are, each with its bools' positions.
        self._fitting: dict[object, list[int]] = {}
        self._fixed_axes = [
            [(axis, size) for axis, size in enumerate(x.shape or ()) if isinstance(size, int)]
            for x in interface.inputs
        ]

    def overridden_by(self, inputs: Any) -> list[str]:
        """The names of the inputs whose defaults a call replaces."""
        named = inputs if self._overridable and isinstance(inputs, Mapping) else {}
        return [name for name in named if name in self._overridable and named[name] is not None]

    def bind(self, inputs: Any, shapes: Any, padding: bool) -> Sequence[Any] | None:
        """Give a checked value for each input. The result may be the caller's own list.

        None if the call overrides a default, and so needs another variant.
        """
        given = inputs
        if type(inputs) is dict and len(inputs) == len(self._names):
            given = [*map(inputs.get, self._names)]
        forms: tuple[object, ...] = (False,)  # a call without forms is never remembered
        if shapes is None and type(given) in (list, tuple):
            forms = tuple([type(x) is np.ndarray and (x.shape, x.dtype) for x in given])
            if (bools := self._fitting.get(forms)) is not None:
                if bools:
                    given = list(given)
                    for position in bools:
                        given[position] = normalize_bools(given[position])
                return given  # type: ignore[no-any-return]
            if self._fit_as_they_are(forms):
                return given  # type: ignore[no-any-return]
        if self.overridden_by(inputs):
            return None
        values = bind_inputs(self.record.interface, inputs, shapes, padding)
        if all(forms) and [*map(id, values)] == [*map(id, given)]:
            self._remember(forms, [i for i, x in enumerate(given) if x.dtype.kind == "b"])
        return values

    def _fit_as_they_are(self, forms: Sequence[Any]) -> bool:
        """A quick test for arrays of sizes that are new. Bools and strings need a closer look."""
        inputs = self.record.interface.inputs
        if len(forms) != len(inputs) or not all(forms):
            return False
        for (shape, dtype), x, axes in zip(forms, inputs, self._fixed_axes, strict=True):
            if x.dtype is None or dtype != x.dtype or dtype.kind in "bO" or x.kind != "tensor":
                return False
            if x.shape is not None and len(shape) != len(x.shape):
                return False
            for axis, size in axes:
                if shape[axis] != size:
                    return False
        self._remember(tuple(forms), [])
        return True

    def _remember(self, forms: object, bools: list[int]) -> None:
        if len(self._fitting) >= MAX_KNOWN_FORMS:
            self._fitting.clear()
        self._fitting[forms] = bools


class Engine:
    """What a session's variants share: the device, its weights and the cache."""

    device_name: str
    threads: int

    def __init__(
        self,
        source: ModelSource,
        backend: str,
        device: int | str | None,
        threads: int | None,
        fallback: bool,
        lenient: bool,
    ) -> None:
        self._source, self._lenient = source, lenient
        self._choice, self._allows_fallback = (backend, device, threads, fallback), fallback
        self.fallbacks: list[str] = []  # the kinds of operator that plans have left to NumPy
        self._weight_store: WeightStore | None = None
        self._given_notes: set[str] = set()
        self._setting = _setting()
        self._models: dict[Variant, tuple[Model, Carry]] = {}
        self._plan_store: PlanStore | None = None
        self._arena: Arena | None = None  # None where there is no device
        self._resources: Resources | None = None
        self._is_open = False

    def model(self, variant: Variant) -> Model:
        return self.model_and_carry(variant)[0]

    def model_and_carry(self, variant: Variant) -> tuple[Model, Carry]:
        """A variant's model, and the pairs to carry by that model's names."""
        if variant not in self._models:
            from nnkit.formats.variants import with_variant
            from nnkit.runtime.carry import with_chosen_tensors

            file = self._source.model()
            found = with_variant(file, variant), variant.carry
            if variant.tensors:
                found = with_chosen_tensors(file, *found, variant.tensors)
            self._models.setdefault(variant, found)
        return self._models[variant]

    def _name(self, variant: Variant) -> str:
        return digest(repr((variant, bool(self._lenient))), self._setting)

    def entry(self, variant: Variant) -> EntryPoint:
        """Make a variant's entry. The model is validated, unless the cache knows it to be valid."""
        source, file = self._source, f"{self._name(variant)}.record"
        if source.model_cache and (data := source.model_cache.read(file)) is not None:
            record, graph = ModelRecord.decode(data, source.path), None
        else:
            results: list[tuple[ModelRecord, Graph]] = []
            with preparing():
                while_warming_up(self._choice[0], lambda: results.append(self._validate(variant)))
            record, graph = results[0]
            if source.model_cache and (data := record.encode()) is not None:
                source.model_cache.write(file, data)
        for message in record.notes:
            if message not in self._given_notes:
                self._given_notes.add(message)
                note(message)
        return EntryPoint(variant, record, graph)

    def _validate(self, variant: Variant) -> tuple[ModelRecord, Graph]:
        with preparing(quietly=True) as notes, watching() as read:
            record, graph = self._describe(variant)
        self._source.add_files(read)
        record.notes = [*self._source.notes, *notes]
        return record, graph

    def _describe(self, variant: Variant) -> tuple[ModelRecord, Graph]:
        from nnkit.runtime.runnable import lower_for_running

        model, carry = self.model_and_carry(variant)
        return lower_for_running(self._source.model(), model, self._lenient, carry)

    def reset(self) -> None:
        """Forget any state that the engine holds. On nnkit's backends, the session has it all."""

    def require_picklable(self) -> None:
        """Raise Unsupported if the engine holds state that a pickle would lose."""

    def open(self, entry: EntryPoint) -> None:
        """Give an entry its first program. Raises Unsupported if the backend cannot be had."""
        if not self._is_open:
            self._open_device()
        if self._plan_store and entry.graph is None:
            name = self._name(entry.variant)
            entry.program = Program(entry.record.roles, name, self._plan_store)
        else:
            self.complete(entry)

    def _open_device(self) -> None:
        with preparing():
            device = open_device(*self._choice)
        self.device_name = device.name if device else processor_name()
        self.threads = device.threads if device else 1
        self._arena = Arena(device) if device else None
        if self._arena and (model_cache := self._source.model_cache):
            self._weight_store = WeightStore(model_cache)
            self._plan_store = PlanStore(model_cache, self._weight_store, self._arena)
        self._is_open = True

    def complete(self, entry: EntryPoint) -> None:
        """Give an entry a program that serves any call. This loads the model and the compiler."""
        with preparing():
            from nnkit.runtime.planner import CompiledProgram, InterpretedProgram

            graph = entry.graph = entry.graph or self._validate(entry.variant)[1]
            if self._arena is None:
                entry.program = InterpretedProgram(graph, self._lenient)
                return
            self._resources = self._resources or self._make_resources(self._arena)
            name, states = self._name(entry.variant), len(entry.record.roles.states)
            shapes = [x.shape for x in graph.inputs]
            entry.program = CompiledProgram(
                graph, self._resources, self._lenient, name, shapes, states
            )

    def interpret(self, entry: EntryPoint, error: NoCompiler) -> None:
        """Give an entry a program in NumPy, or raise the error if there may be no fallback."""
        fall_back_to_numpy(error, self._allows_fallback)
        with preparing():
            from nnkit.runtime.planner import InterpretedProgram

            entry.graph = entry.graph or self._validate(entry.variant)[1]
            entry.program = InterpretedProgram(entry.graph, self._lenient)

    def _make_resources(self, arena: Arena) -> Resources:
        from nnkit.runtime.planner import Resources
        from nnkit.runtime.weights import DeviceWeights

        device, release = arena.device, self._source.release_pages
        weights = DeviceWeights(device, self._weight_store, self._setting, release)
        on_fallback = partial(_add_fallbacks, self.fallbacks, device, self._allows_fallback)
        return Resources(arena, weights, self._plan_store, on_fallback)


def _add_fallbacks(kinds: list[str], device: Device[Any], allowed: bool, nodes: list[Node]) -> None:
    """Add to `kinds` the operators that a new plan leaves to NumPy, unless the device objects."""
    new = sorted({node.source.kind for node in nodes}.difference(kinds))
    device.report_fallback(nodes, new, allowed)
    kinds += new


def _setting() -> str:
    """The environment variables that may change a plan."""
    own = (name for name in os.environ if name.startswith("NNKIT_"))
    idle = ("NNKIT_CACHE_", "NNKIT_TIMEOUT")
    return repr(sorted((n, os.environ[n]) for n in own if not n.startswith(idle)))
