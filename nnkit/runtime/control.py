"""Run a plan's loops and branches from Python, for a device that cannot run them itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnkit.graph.sizes.operations import OPERATIONS
from nnkit.kernels.device import Instruction, LaunchTable

if TYPE_CHECKING:
    from nnkit.graph.dtypes import Array

MAX_UNROLLED = 20_000  # launches


class _CannotUnroll(Exception):
    pass


def interpret(
    instructions: Sequence[Instruction],
    registers: list[int],
    run: Callable[[int], None],
    read: Callable[[int], int],
) -> bool:
    """Run to the end, or return False at a guard that fails. `run` and `read` take numbers."""
    at = 0
    while at < len(instructions):
        name, a, b, c = instructions[at]
        at += 1
        if name == "run":
            run(a)
        elif name == "read":
            registers[a] = read(b)
        elif name == "jump_unless":
            at = at if registers[a] else b
        elif name == "require":
            if not b <= registers[a] <= c:
                return False
        else:
            registers[a] = OPERATIONS[name](registers[b], registers[c])
            if not -(2**63) <= registers[a] < 2**63:
                return False
    return True


def arguments_in_loop(table: LaunchTable, arguments: Array, registers: Sequence[int]) -> Array:
    """A copy of a table's arguments, with the present values of those that change within a call."""
    current = arguments.copy()
    current[table.in_loop[:, 0]] = [registers[n] for n in table.in_loop[:, 1].tolist()]
    return current


def unroll(
    instructions: Sequence[Instruction],
    registers: list[int],
    tables: Sequence[LaunchTable],
    arguments: Sequence[Array],
) -> LaunchTable | None:
    """All of a call's launches as one table, unless they depend on the data or are too many."""
    runs: list[tuple[LaunchTable, Array]] = []
    count = 0

    def run(number: int) -> None:
        nonlocal count
        table = tables[number]
        runs.append((table, arguments_in_loop(table, arguments[number], registers)))
        if (count := count + len(table.rows)) > MAX_UNROLLED:
            raise _CannotUnroll

    def read(_: int) -> int:
        raise _CannotUnroll

    try:
        return _joined(runs) if interpret(instructions, registers, run, read) and runs else None
    except _CannotUnroll:
        return None


def _joined(runs: Sequence[tuple[LaunchTable, Array]]) -> LaunchTable:
    tables = dict.fromkeys(table for table, _ in runs)
    kernels = list(dict.fromkeys(kernel for table in tables for kernel in table.kernels))
    numbers = {table: np.array([*map(kernels.index, table.kernels)]) for table in tables}
    rows, pointers, start = [], [], 0
    for table, arguments in runs:
        own, starts, groups = table.rows.T
        rows.append(np.stack([numbers[table][own], starts + start, groups], axis=1))
        pointers.append(table.pointers + np.array([start, 0]))
        start += len(arguments)
    arrays = map(np.concatenate, (rows, [arguments for _, arguments in runs], pointers))
    launches = [launch for table, _ in runs for launch in table.launches]
    no_variables = np.zeros((0, 2), np.int64)
    return LaunchTable(kernels, *arrays, no_variables, no_variables, launches)  # type: ignore[call-arg,arg-type]
