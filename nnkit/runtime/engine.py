"""Give each variant of a model a program: from the cache if it can, else from the model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.graph.dtypes import normalize_bools
from nnkit.kernels.cpu.cc import find_compiler
from nnkit.kernels.cpu.thread_pool import pool_library
from nnkit.runtime.cache.interface_store import ModelRecord
from nnkit.runtime.cache.plan_store import PlanStore
from nnkit.runtime.cache.weight_store import WeightStore
from nnkit.runtime.executor import Program
from nnkit.runtime.fallbacks import Fallbacks
from nnkit.runtime.fork_safety import preparing
from nnkit.runtime.inputs import InputBinder
from nnkit.runtime.model_source import ModelSource
from nnkit.runtime.open_device import open_device
from nnkit.support.disk_cache import digest
from nnkit.support.errors import Unsupported
from nnkit.support.file_tracking import watching
from nnkit.support.host import processor_name, usable_cores
from nnkit.support.log import note

if TYPE_CHECKING:
    from nnkit.graph.interface import Variant
    from nnkit.graph.model import Graph, Model
    from nnkit.kernels.launch import Device
    from nnkit.runtime.planner import Interpreted
    from nnkit.runtime.weights import DeviceWeights

MAX_KNOWN_FORMS = 256


class EntryPoint:
    """What running one variant takes. It has no `graph` until the model has been checked."""

    program: Program | Interpreted

    def __init__(self, variant: Variant, record: ModelRecord, graph: Graph | None) -> None:
        self.variant, self.record, self.graph = variant, record, graph
        interface = record.interface
        self._overridable = {x.name for x in interface.overridable}
        self._binder = InputBinder(interface)
        self._names = list(dict.fromkeys(x.name for x in interface.inputs))
        # The shapes and types that the binder takes as they are, each with its bools' positions.
        self._fitting: dict[object, list[int]] = {}

    def overridden_by(self, inputs: Any) -> list[str]:
        """The names of the inputs whose defaults a call replaces."""
        named = inputs if self._overridable and isinstance(inputs, Mapping) else {}
        return [name for name in named if name in self._overridable and named[name] is not None]

    def bind(self, inputs: Any, shapes: Any, padding: bool) -> Sequence[Any] | None:
        """A value for each input. It may be the caller's own list.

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
        if self.overridden_by(inputs):
            return None
        values = self._binder.bind(inputs, shapes, padding)
        if all(forms) and [*map(id, values)] == [*map(id, given)]:
            if len(self._fitting) >= MAX_KNOWN_FORMS:
                self._fitting.clear()
            self._fitting[forms] = [i for i, x in enumerate(given) if x.dtype.kind == "b"]
        return values


class Engine:
    """What a session's variants share. On `cpu`, the device is opened only to make a plan."""

    device_name: str
    threads: int

    def __init__(
        self,
        origin: ModelSource,
        backend: str,
        device: int | str | None,
        threads: int | None,
        fallback: bool,
        lenient: bool,
    ) -> None:
        self._origin, self._lenient = origin, lenient
        self._choice = backend, device, threads, fallback
        self.fallbacks = Fallbacks(backend == "cl", fallback)
        self._weight_store: WeightStore | None = None
        self._said: set[str] = set()
        self._setting = _setting()
        self._models: dict[Variant, Model] = {}
        self._stored: PlanStore | None = None
        self._weights: DeviceWeights | None = None
        self._device: Device[Any] | None = None
        self._is_open = self._has_device = False

    def model(self, variant: Variant) -> Model:
        if variant not in self._models:
            from nnkit.formats.variants import with_variant

            self._models.setdefault(variant, with_variant(self._origin.model(), variant))
        return self._models[variant]

    def _name(self, variant: Variant) -> str:
        return digest(repr((variant, bool(self._lenient))), self._setting)

    def entry(self, variant: Variant) -> EntryPoint:
        """Raises what validation does, unless the cache knows that the model is valid."""
        origin, file = self._origin, f"{self._name(variant)}.record"
        if origin.model_cache and (data := origin.model_cache.read(file)) is not None:
            record, graph = ModelRecord.decoded(data, origin.path), None
        else:
            record, graph = self._checked(variant)
            if origin.model_cache and (data := record.encoded()) is not None:
                origin.model_cache.write(file, data)
        for message in record.notes:
            if message not in self._said:
                self._said.add(message)
                note(message)
        return EntryPoint(variant, record, graph)

    def _checked(self, variant: Variant) -> tuple[ModelRecord, Graph]:
        with preparing(quietly=True) as notes, watching() as read:
            from nnkit.runtime.runnable import runnable

            record, graph = runnable(self._origin.model(), self.model(variant), self._lenient)
        self._origin.add_files(read)
        record.notes = [*self._origin.notes, *notes]
        return record, graph

    def open(self, entry: EntryPoint) -> None:
        """Give an entry its first program. Raises Unsupported if the backend cannot be had."""
        if not self._is_open:
            self._open_cache()
            self._is_open = True
        if self._stored and entry.graph is None:
            entry.program = Program(entry.record.static, self._name(entry.variant), self._stored)
        else:
            self.complete(entry)

    def _open_cache(self) -> None:
        backend, _, threads, _ = self._choice
        if (model_cache := self._origin.model_cache) is None:
            return
        self._weight_store = weight_store = WeightStore(model_cache)
        if backend == "cpu" and (compiler := find_compiler()):
            with suppress(Unsupported):  # opening the device reports it
                pool_library(compiler)
                self.device_name, self.threads = processor_name(), threads or usable_cores()
                self._stored = PlanStore(
                    model_cache, weight_store, compiler, self.threads, self._setting
                )

    def complete(self, entry: EntryPoint) -> None:
        """Give an entry a program that serves any call."""
        with preparing():
            from nnkit.runtime.planner import Compiled, Interpreted

            self._open_device()
            graph = entry.graph = entry.graph or self._checked(entry.variant)[1]
            if self._device is None:
                entry.program = Interpreted(graph, self._lenient)
            else:
                shared = self.fallbacks.add, self._weights, self._stored
                name = self._name(entry.variant)
                entry.program = Compiled(graph, self._device, self._lenient, *shared, name)

    def _open_device(self) -> None:
        from nnkit.runtime.weights import DeviceWeights

        if self._has_device:
            return
        backend, wanted, threads, fallback = self._choice
        threads = self.threads if self._stored else threads  # the stored plans go by it
        self._device = device = open_device(backend, wanted, threads, fallback)
        self.device_name = processor_name() if device is None else device.name
        self.threads = 1 if device is None else device.target.workers
        if device is not None:
            setting = backend + self._setting
            self._weights = DeviceWeights(
                device, self._weight_store, setting, self._origin.release_pages
            )
        self._has_device = True


def _setting() -> str:
    """The environment variables that may change a plan."""
    own = (name for name in os.environ if name.startswith("NNKIT_"))
    return repr(sorted((n, os.environ[n]) for n in own if not n.startswith("NNKIT_CACHE_")))
