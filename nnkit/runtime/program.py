"""Find the plans for a call's sizes, and run them. Every call does this, so it uses bare arrays."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.runtime.executor import CacheMiss, Executor
from nnkit.runtime.values import as_value, from_caller, to_caller
from nnkit.support.disk_cache import digest

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.runtime.cache.plan_store import PlanStore

MAX_PLANS = 8  # kept for each graph; they share their weights

# An array, a Tensor for a sequence or an optional, or None for an operand that is left out.
Values = Sequence[Any]


class Stage:
    """A plan, the nodes that the host computes after it, and then the rest of the graph.

    picks  What goes on, among the stage's values, then the plan's results, then `constants`. None
           if the plan's results are the graph's.
    host   Computes from those, if they are not simply passed along.
    """

    def __init__(
        self,
        executor: Executor,
        picks: list[int] | None,
        constants: list[Any],
        host: Callable[[Values], Values] | None,
        rest: Program | None,
    ) -> None:
        self.executor, self.picks, self.constants = executor, picks, constants
        self.host, self.rest = host, rest
        self.is_from_cache = False


class Program:
    """The stages of one graph, by the sizes of their inputs. This one has only the cache's.

    static  The positions of the inputs whose values a plan depends on.
    name    What the cache calls the graph.
    """

    def __init__(self, static: list[int], name: str, store: PlanStore | None) -> None:
        self.static, self.name, self.store = static, name, store
        self.containers: list[tuple[int, Tensor]] = []  # the inputs that are no plain tensors
        self._stages: OrderedDict[object, Stage] = OrderedDict()

    def run(self, values: Values) -> list[Any]:
        """Takes and gives what a session's caller does. The results are the caller's own."""
        if self.containers:
            values = list(values)
            for position, declared in self.containers:
                constant = from_caller(declared, values[position])
                values[position] = constant and as_value(constant)
        try:
            results, computed = self.call(values)
        except CacheMiss:
            results, computed = self.call(values, afresh=True)
        if results is computed:
            return computed
        unshared = {id(array): array for array in computed}
        return [unshared.pop(id(y)) if id(y) in unshared else to_caller(y) for y in results]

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
            if stage is None or (afresh and stage.is_from_cache):
                stage = stages[key] = program._new_stage(values, afresh)
                if len(stages) > MAX_PLANS:
                    stages.popitem(last=False)
            stages.move_to_end(key)
            computed = stage.executor.run(values)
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
        stage = self.store.load(name) if self.store and name and not afresh else None
        return stage or self.compile_stage(values, name)

    def _stage_name(self, values: Values) -> str:
        """Empty if the cache cannot hold a stage for these values."""
        if not self.store or not self.name or not all(x is None or is_plain(x) for x in values):
            return ""
        forms = [None if x is None else (x.shape, x.dtype.name) for x in values]
        contents = (_contents(values[position]) or b"" for position in self.static)
        return digest(self.name, repr(forms), *contents)

    def compile_stage(self, values: Values, name: str) -> Stage:
        """Make the stage for these values. That takes the graph, which a subclass has."""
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
