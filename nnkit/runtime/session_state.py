"""All that a session keeps from one call to the next: its variables and its carried inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.runtime.inputs import fit
from nnkit.runtime.state import State
from nnkit.support.errors import UsageError
from nnkit.support.host import require_memory
from nnkit.support.text import quote

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.graph.interface import FirstSize, Interface
    from nnkit.graph.tensor import Tensor
    from nnkit.runtime.cache.interface_store import ModelRecord
    from nnkit.runtime.steady_call import SteadyCall


class SessionState:
    """The states that calls have used, by names that all of a model's signatures share."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._states = {name: State(array) for name, array in arrays.items()}
        self._lists: dict[ModelRecord, list[State]] = {}  # as each variant takes them
        self.steady: SteadyCall | None = None  # the last call, if the next may simply repeat it

    def arrays(self) -> dict[str, Array]:
        self.steady = None  # it would leave these arrays out of date
        return {name: state.array() for name, state in self._states.items()}

    def clear(self) -> None:
        self._states, self._lists, self.steady = {}, {}, None

    def for_call(
        self, record: ModelRecord, values: Sequence[Any], given: Mapping[Tensor, Array]
    ) -> list[State]:
        """The states that follow a call's values. New ones count only once `advance` keeps them."""
        if not given and (states := self._lists.get(record)) is not None:
            return states
        states = [self._states.get(name) or State(x) for name, x in record.variables.items()]
        for x, sizes in record.interface.carried.items():
            known = State(given[x].copy()) if x in given else self._states.get(_name(record, x))
            states.append(known or State(_zeros(x, sizes, values)))
        return states

    def advance(self, record: ModelRecord, states: list[State], updates: Sequence[Any]) -> None:
        """Keep the states of a call that has succeeded. An update of None is on the device."""
        for state, update in zip(states, updates, strict=True):
            if update is not None:
                state.set(update)
        if self._lists.get(record) is not states:
            names = [*record.variables, *(_name(record, x) for x in record.interface.carried)]
            self._states = self._states | dict(zip(names, states, strict=True))
            self._lists = {record: states}


def _name(record: ModelRecord, x: Tensor) -> str:
    """Signatures have tensors of their own, so they share a carried input by its public name."""
    names = [name for name, other in record.interface.inputs_by_name().items() if other is x]
    return f"carried {names[-1]}"


def _zeros(x: Tensor, sizes: Sequence[FirstSize] | None, values: Sequence[Any]) -> Array:
    if sizes is None:
        message = f"the carried input {quote(x.name)} has no known shape to start with"
        raise UsageError.of("missing-input", message, "give it a value, by name, in the first call")
    shape = [n if isinstance(n, int) else np.shape(values[n[0]])[n[1]] for n in sizes]
    zero = np.broadcast_to(np.array(x.quant.zero_point[0] if x.quant else 0, x.type), shape)
    require_memory(zero.nbytes, f"the carried input {quote(x.name)}")
    return zero.copy()


def split_carried(
    interface: Interface, inputs: Any, shapes: Any, padding: bool
) -> tuple[Any, dict[Tensor, Array]]:
    """Take the values of carried inputs out of a call's. A list may hold all the model's inputs."""
    given: dict[Tensor, Any] = {}
    by_name, carried = interface.inputs_by_name(), interface.carried
    if isinstance(inputs, Mapping):
        given = {by_name[k]: value for k, value in inputs.items() if by_name.get(k) in carried}
        inputs = (
            {k: v for k, v in inputs.items() if by_name.get(k) not in given} if given else inputs
        )
    elif isinstance(inputs, list | tuple) and len(inputs) == len(interface.inputs) + len(carried):
        given = {x: inputs[n] for x, n in zip(carried, interface.carried_positions, strict=True)}
        inputs = [x for n, x in enumerate(inputs) if n not in interface.carried_positions]
    named = shapes if isinstance(shapes, Mapping) else {}
    sizes = {by_name.get(name): shape for name, shape in named.items()}
    return inputs, {x: fit(x, v, sizes.get(x), padding) for x, v in given.items() if v is not None}
