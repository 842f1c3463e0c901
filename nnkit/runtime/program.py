"""Find the plans for a call's sizes, and run them. Every call does this, so it uses bare arrays."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from nnkit.graph.tensor import MAX_TRACKED_VALUES, Tensor
from nnkit.kernels.device import DeviceArray
from nnkit.runtime.executor import CacheMiss, Executor, GuardFailed
from nnkit.runtime.state import State
from nnkit.runtime.values import as_value, from_caller, to_caller
from nnkit.support.disk_cache import digest

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array

MAX_PLANS = 8  # kept for each graph; they share their weights and their arena
MAX_FOLLOWED = 8  # the elements of an input whose values may only help

_SIZE_TYPES = frozenset(map(np.dtype, ("int32", "int64", "bool")))

# Each is an array, a State or a DeviceArray; a Tensor for a sequence or an optional; or None for an
# operand left out.
Values = Sequence[Any]


class InputRoles(NamedTuple):
    """The positions of a graph's inputs that a plan treats specially."""

    static: list[int]  # it needs their values
    followed: list[int]  # it follows their values if those are a few integers
    states: list[int]  # they are the last inputs, and the last outputs are their next values


class Call(NamedTuple):
    """What decides whether a plan can serve some values."""

    family: tuple[Any, ...]  # what must be equal: types, ranks, and values that are no integers
    sizes: list[int]  # what a plan may accept a range of: all dimensions, then the integer values
    traced: list[int]  # the positions of the inputs that have those values


class Stage:
    """A plan, the nodes that the host computes after it, and then the rest of the graph.

    picks      What goes on, among the stage's values, then the plan's results, then `constants`.
               None if the plan's results are the graph's.
    host       Computes from those, if they are not simply passed along.
    as_arrays  The positions of the states that the stage takes as plain arrays.
    """

    def __init__(
        self,
        executor: Executor,
        picks: list[int] | None,
        constants: list[Any],
        host: Callable[[Values], Values] | None,
        rest: Program | None,
        as_arrays: list[int],
    ) -> None:
        self.executor, self.picks, self.constants = executor, picks, constants
        self.host, self.rest, self.as_arrays = host, rest, as_arrays
        self.family: tuple[Any, ...] = ()
        self.is_from_cache = False


class StoredStages(Protocol):
    def load(self, family: str, sizes: list[int]) -> Stage | None:
        """A stage from the cache that is valid for a call, and has been resized for it."""


class Program:
    """The stages of one graph, each for a range of input sizes. This one has only the cache's.

    `name` is what the cache calls the graph.
    """

    def __init__(self, roles: InputRoles, name: str, store: StoredStages | None) -> None:
        self.roles, self.name, self.store = roles, name, store
        self.containers: list[tuple[int, Tensor]] = []  # the inputs that are no plain tensors
        self.plans_control = True  # until a loop has broken its guards
        self._stages: OrderedDict[object, Stage] = OrderedDict()  # by the sizes that each last had
        self.last_stage: Stage  # the one that the last call began with

    def run(self, values: Values) -> list[Any]:
        """Takes and gives what a session's caller does. The results are the caller's own.

        A state's next value is an array or a `DeviceArray`, or None if it waits for `commit`.
        """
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
        first_state = len(results) - len(self.roles.states)

        def handed_over(position: int, y: Any) -> Any:
            if type(y) is State:
                return None
            if type(y) is DeviceArray and position >= first_state:
                return y
            return unshared.pop(id(y)) if id(y) in unshared else to_caller(y)

        return [handed_over(position, y) for position, y in enumerate(results)]

    def commit(self, values: Values) -> None:
        """Let the states on the device advance, after a run on these values."""
        self.last_stage.executor.commit(values)

    def call(
        self, values: Values, afresh: bool = False, keep: bool = False
    ) -> tuple[Values, list[Array]]:
        """The results, and some arrays that nothing else refers to.

        With `afresh`, no stage from the cache is used. With `keep`, the results are for another
        plan, and may stay on the device. Those between stages and the states always may.
        """
        program = self
        while True:
            forms = [(x.shape, x.dtype) if type(x) in _HAVE_FORMS else _form(x) for x in values]
            for position in program.roles.static:
                forms.append(_contents(values[position]))
            for position in program.roles.followed:
                if _holds_sizes(values[position], MAX_FOLLOWED):
                    forms.append(_contents(values[position]))
            stages, key = program._stages, tuple(forms)
            stage = stages.get(key)
            if stage is None or (afresh and stage.is_from_cache):
                stages.pop(key, None)
                stage = stages[key] = program._find_stage(values, afresh)
                if len(stages) > MAX_PLANS:
                    stages.popitem(last=False)
            stages.move_to_end(key)
            program.last_stage, given = stage, values
            if stage.as_arrays:
                values = list(values)
                for position in stage.as_arrays:
                    values[position] = values[position].value()
                keep = True
            keeps = keep or stage.host is not None or stage.rest is not None
            try:
                computed = stage.executor.run(values, keep=keeps)
            except GuardFailed:
                assert program.plans_control
                program.plans_control, values = False, given
                stages.clear()
                continue
            unshared = [y for y in computed if type(y) is np.ndarray] if keeps else computed
            if stage.picks is None:
                return computed, unshared
            known = [*values, *computed, *stage.constants]
            values = [known[position] for position in stage.picks]
            if stage.host:
                values = stage.host(values)
            if stage.rest is None:
                return values, unshared
            program = stage.rest

    def _find_stage(self, values: Values, afresh: bool) -> Stage:
        """A stage that is valid for these values and has been resized for them."""
        call = self._describe(values)
        for key, stage in sorted(self._stages.items(), key=_specific_first):
            is_eligible = stage.family == call.family and not (afresh and stage.is_from_cache)
            if is_eligible and stage.executor.resize(call.sizes):
                return self._stages.pop(key)
        name = self._family_name(values, call)
        found = self.store.load(name, call.sizes) if self.store and name and not afresh else None
        stage = found or self.compile_stage(values, call, name)
        stage.family = call.family
        return stage

    def _describe(self, values: Values) -> Call:
        static, followed, _ = self.roles
        traced = [n for n in static if _holds_sizes(values[n], MAX_TRACKED_VALUES)]
        traced += [n for n in followed if _holds_sizes(values[n], MAX_FOLLOWED)]
        family: list[Any] = []
        sizes: list[int] = []
        for x in values:
            if is_plain(x):
                family.append((x.dtype, len(x.shape)))
                sizes += x.shape
            else:
                family.append(_form(x))
        for position in traced:
            sizes += map(int, _array(values[position]).flat)
        family += [(n, values[n].shape) for n in traced]
        family += [_contents(values[n]) for n in static if n not in traced]
        return Call(tuple(family), sizes, traced)

    def _family_name(self, values: Values, call: Call) -> str:
        """Empty if the cache cannot hold a stage for these values."""
        if not self.store or not self.name or not all(x is None or is_plain(x) for x in values):
            return ""
        types = [x is not None and x.dtype.name for x in values]
        return digest(self.name, repr((types, call.family, self.plans_control)))

    def compile_stage(self, values: Values, call: Call, name: str) -> Stage:
        """Make the stage for these values. That takes the graph, which a subclass has."""
        raise CacheMiss


_HAVE_FORMS = (np.ndarray, State, DeviceArray)
_PLAIN = (*_HAVE_FORMS, np.generic)


def _specific_first(item: tuple[object, Stage]) -> int:
    """Of two plans for a call, the one that was made for fewer sizes is the faster."""
    return item[1].executor.plan.formulas.freedom


def is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN) and not value.dtype.hasobject


def _holds_sizes(value: Any, most: int) -> bool:
    """Whether it is a few integers, each of which a plan can take as a symbol."""
    return is_plain(value) and value.dtype in _SIZE_TYPES and math.prod(value.shape) <= most


def _form(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.dtype, value.kind
    has_form = isinstance(value, _PLAIN)
    return (value.shape, value.dtype) if has_form else type(value)


def _array(value: Any) -> Any:
    if isinstance(value, State | DeviceArray):
        return value.array()
    return value.data if isinstance(value, Tensor) else value


def _contents(value: Any) -> Any:
    array = _array(value)
    if not isinstance(array, np.ndarray | np.generic):
        return None
    return array.shape, tuple(array.flat) if array.dtype.hasobject else array.tobytes()
