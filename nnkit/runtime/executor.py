"""Take a call through its stages. Every call pays for this, so it handles bare arrays."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.runtime.values import as_value, exported, imported
from nnkit.support.disk_cache import digest

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.runtime.cache.plan_store import PlanStore

MAX_PLANS = 8  # kept for each graph; they share their weights

# An array, a Tensor for a sequence or an optional, or None for an operand that is left out.
Values = Sequence[Any]


class CacheMiss(Exception):
    """The call needs more than the cache holds: a new plan, or the words for a fault."""


class DirectPlan:
    """A plan that is one native call, in this process's own memory.

    inputs  For each that is used, its position among the stage's values, and its memory.
    faults  The words in which kernels report a bad index. `on_fault` gets them, and raises.
    """

    def __init__(
        self,
        inputs: list[tuple[int, Array]],
        launch: Callable[[], None],
        outputs: list[Array],
        faults: Array,
        on_fault: Callable[[Array], None],
        memory: object,
    ) -> None:
        self._inputs, self._launch, self._outputs, self._memory = inputs, launch, outputs, memory
        self._faults, self._no_faults, self._on_fault = faults, bytes(faults.nbytes), on_fault

    def run(self, values: Values) -> list[Array]:
        for position, memory in self._inputs:
            memory[...] = values[position]
        if self._no_faults:
            self._faults.fill(0)
        self._launch()
        if self._no_faults and self._faults.tobytes() != self._no_faults:
            self._on_fault(self._faults)
        return [memory.copy() for memory in self._outputs]


def no_launches() -> None:
    """For a plan that only passes values along."""


class Stage:
    """A plan, the nodes that the host computes after it, and then the rest of the graph.

    picks  What goes on, among the stage's values, then the plan's results, then `constants`. None
           if the plan's results are the graph's.
    host   Computes from those, if they are not simply passed along.
    """

    def __init__(
        self,
        plan: Callable[[Values], list[Array]],
        picks: list[int] | None,
        constants: list[Any],
        host: Callable[[Values], Values] | None,
        rest: Program | None,
    ) -> None:
        self.plan, self.picks, self.constants = plan, picks, constants
        self.host, self.rest = host, rest
        self.is_restored = False


class Program:
    """The stages of one graph, by the sizes of their inputs. This one has only the cache's.

    static  The positions of the inputs whose values a plan depends on.
    name    What the cache calls the graph.
    """

    def __init__(self, static: list[int], name: str, stored: PlanStore | None) -> None:
        self.static, self.name, self.stored = static, name, stored
        self.containers: list[tuple[int, Tensor]] = []  # the inputs that are no plain tensors
        self._stages: OrderedDict[object, Stage] = OrderedDict()

    def run(self, values: Values) -> list[Any]:
        """Takes and gives what a session's caller does. The results are the caller's own."""
        if self.containers:
            values = list(values)
            for position, declared in self.containers:
                constant = imported(declared, values[position])
                values[position] = constant and as_value(constant)
        try:
            results, computed = self.call(values)
        except CacheMiss:
            results, computed = self.call(values, afresh=True)
        if results is computed:
            return computed
        unshared = {id(array): array for array in computed}
        return [unshared.pop(id(y)) if id(y) in unshared else exported(y) for y in results]

    def call(self, values: Values, afresh: bool = False) -> tuple[Values, list[Array]]:
        """The results, and some arrays that nothing else refers to.

        With `afresh`, no stage from the cache is used.
        """
        program = self
        while True:
            forms = [(x.shape, x.dtype) if type(x) is np.ndarray else _form(x) for x in values]
            for position in program.static:
                forms.append(_contents(values[position]))
            stages, key = program._stages, tuple(forms)
            stage = stages.get(key)
            if stage is None or (afresh and stage.is_restored):
                stage = stages[key] = program._new_stage(values, afresh)
                if len(stages) > MAX_PLANS:
                    stages.popitem(last=False)
            stages.move_to_end(key)
            computed = stage.plan(values)
            if stage.picks is None:
                return computed, computed
            known = [*values, *computed, *stage.constants]
            values = [known[position] for position in stage.picks]
            if stage.host:
                values = stage.host(values)
            if stage.rest is None:
                return values, computed
            program = stage.rest

    def _new_stage(self, values: Values, afresh: bool) -> Stage:
        name = self._stage_name(values)
        stage = self.stored.restore(name) if self.stored and name and not afresh else None
        return stage or self.prepare(values, name)

    def _stage_name(self, values: Values) -> str:
        """Empty if the cache cannot hold a stage for these values."""
        if not self.stored or not self.name or not all(x is None or is_plain(x) for x in values):
            return ""
        forms = [None if x is None else (x.shape, x.dtype.name) for x in values]
        contents = (_contents(values[position]) or b"" for position in self.static)
        return digest(self.name, repr(forms), *contents)

    def prepare(self, values: Values, name: str) -> Stage:
        raise CacheMiss


def is_plain(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.dtype.hasobject


def _form(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.dtype, value.kind
    return (value.shape, value.dtype) if isinstance(value, np.ndarray | np.generic) else type(value)


def _contents(value: Any) -> Any:
    array = value.data if isinstance(value, Tensor) else value
    if not isinstance(array, np.ndarray | np.generic):
        return None
    return tuple(array.flat) if array.dtype.hasobject else array.tobytes()
