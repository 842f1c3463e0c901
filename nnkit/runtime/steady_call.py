"""A shortcut for a streaming model, whose calls are small and all alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.runtime.executor import CacheMiss, GuardFailed
from nnkit.runtime.program import Program

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array
    from nnkit.runtime.state import State


class SteadyCall:
    """Repeats a call that changed nothing of its states but their values on the device.

    The next call with inputs of the same shapes needs the same plan, with all in the same places.
    That holds only until the session or its states are used in any other way.
    """

    def __init__(self, program: Program, inputs: Sequence[Any], states: list[State]) -> None:
        stage, given = program.last_stage, len(inputs) + len(states)
        self.program, self._executor = program, stage.executor
        self._forms = [(x.shape, x.dtype) for x in inputs]
        self._results = [pick - given for pick in _picks(program, given)[: -len(states)]]
        self._states = [
            state.array() if position in stage.as_arrays else state
            for position, state in enumerate(states, len(inputs))
        ]

    @staticmethod
    def can_repeat(
        program: Program, inputs: Sequence[Any], states: list[State], updates: Sequence[Any]
    ) -> bool:
        """Whether the call that has just run is such a one. Its states have not advanced yet."""
        stage, given = program.last_stage, len(inputs) + len(states)
        if stage.host or stage.rest or not stage.executor.keeps_shapes([*inputs, *states]):
            return False
        by_value = {*program.roles.static, *program.roles.followed}
        if any(type(x) is not np.ndarray for x in inputs) or by_value.difference(stage.as_arrays):
            return False
        picks = _picks(program, given)
        outputs, next_values = picks[: -len(states)], picks[-len(states) :]
        if any(pick < given for pick in outputs) or len(set(outputs)) < len(outputs):
            return False
        # A state on the host, such as the flag of a CALL_ONCE, must keep its value by design.
        return all(
            update is None or pick == position or (pick < 0 and _is_equal(update, state.array()))
            for position, state, pick, update in zip(
                range(len(inputs), given), states, next_values, updates, strict=True
            )
        )

    def run(self, inputs: Sequence[Any]) -> list[Array] | None:
        """The outputs, or None if the call has to go the long way."""
        if [type(x) is np.ndarray and (x.shape, x.dtype) for x in inputs] != self._forms:
            return None
        try:
            results = self._executor.run([*inputs, *self._states], are_placed=True)
        except (CacheMiss, GuardFailed):
            return None
        self._executor.copy_states()
        return [results[n] for n in self._results]


def _picks(program: Program, given: int) -> list[int]:
    """`Stage.picks` of the last call. Those of constants are negative."""
    stage = program.last_stage
    return stage.picks or [*range(given, given + len(stage.executor.plan.outputs))]


def _is_equal(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes()
