"""Plans in the disk cache. A file has two lines of JSON, the formulas first, and then arrays."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.compiler.plan import Formulas, Plan, StateLayout
from nnkit.graph.dtypes import Array, dtype_named
from nnkit.kernels.device import LaunchTable, Region
from nnkit.kernels.kernel import Kernel
from nnkit.runtime.executor import Executor, require_room
from nnkit.runtime.program import InputRoles, Program, Stage, is_plain
from nnkit.support.disk_cache import digest
from nnkit.support.fork_safety import preparing
from nnkit.support.log import note

if TYPE_CHECKING:
    from nnkit.runtime.arena import Arena
    from nnkit.runtime.cache.model_cache import ModelCache
    from nnkit.runtime.cache.weight_store import Location, WeightStore

MAX_WRITTEN = 32  # by one session, however many sizes it meets
MAX_RANGES = 8  # plans of one family that are tried in turn; further ones go by their call's sizes
MAX_CONSTANT_BYTES = 1 << 24  # among a stage's results

_PLAIN_FIELDS = ("control", "slots", "fault_words", "constants", "peak_bytes", "device_bytes")


class PlanStore:
    """The plans of one model for one device, each with the rest of its stage."""

    def __init__(self, cache: ModelCache, weights: WeightStore, arena: Arena) -> None:
        self._cache, self._weights, self._arena, self._device = cache, weights, arena, arena.device
        self._written = 0

    @property
    def has_room(self) -> bool:
        return self._written < MAX_WRITTEN

    def _files(self, family: str, sizes: list[int]) -> Iterator[tuple[str, bytes | None]]:
        """The files that may hold the plan for a call, with their contents. One may be missing."""
        for place in (*range(MAX_RANGES), sizes):
            name = f"{digest(self._device.identity, self._device.tuning, family, repr(place))}.plan"
            yield name, (data := self._cache.read(name))
            if data is None:
                return

    def _valid(self, family: str, sizes: list[int]) -> Iterator[tuple[str, Formulas, bytes]]:
        for name, data in self._files(family, sizes):
            if data is not None:
                line, _, rest = data.partition(b"\n")
                if (formulas := Formulas(*json.loads(line))).evaluate(sizes) is not None:
                    yield name, formulas, rest

    def save(
        self,
        family: str,
        sizes: list[int],
        locations: list[Location],
        stage: Stage,
        notes: list[str],
    ) -> None:
        """Store a stage that has no work on the host, unless it has large constant results.

        `locations` says where the weight store has the plan's constants.
        """
        plan, formulas = stage.executor.plan, stage.executor.plan.formulas
        results = [*stage.constants, *(y for y in plan.outputs if isinstance(y, np.ndarray))]
        if not all(map(is_plain, results)) or sum(y.nbytes for y in results) > MAX_CONSTANT_BYTES:
            return
        arrays = list(stage.constants)
        document = {
            "plan": _encode_plan(plan, arrays),
            "locations": locations,
            "code": self._device.build(plan.kernels),
            "constants": len(stage.constants),
            "picks": stage.picks,
            "as_arrays": stage.as_arrays,
            "rest": stage.rest and (stage.rest.roles, stage.rest.name),
            "notes": notes,
            "arrays": [(array.dtype.name, array.shape) for array in arrays],
        }
        first = formulas.registers, formulas.accepted, formulas.operations, formulas.guards
        lines = [json.dumps(part).encode() + b"\n" for part in (first, document)]
        # A stored plan that is valid for the call was of no use, so this one takes its place.
        useless = [name for name, _, _ in self._valid(family, sizes)]
        name = useless[0] if useless else [*self._files(family, sizes)][-1][0]
        self._cache.write(name, b"".join([*lines, *(x.tobytes() for x in arrays)]))
        self._written += 1

    def load(self, family: str, sizes: list[int]) -> Stage | None:
        """A stored stage, resized for a call. None if it or its weights are missing or damaged."""
        found = min(self._valid(family, sizes), key=lambda each: each[1].freedom, default=None)
        if found is None:
            return None
        line, _, rest = found[2].partition(b"\n")
        document, device = json.loads(line), self._device
        arrays = _decode_arrays(document["arrays"], rest)
        plan = _decode_plan(document["plan"], found[1], arrays)
        require_room(device, plan, found[1].evaluate(sizes))
        with preparing():
            constants = []
            for (key, size), (file, start) in zip(
                plan.constants, document["locations"], strict=True
            ):
                if (mapped := self._weights.mapped(file)) is None:
                    return None
                constants.append(device.mapped_constant(key, size, mapped[start:]))
            device.build(plan.kernels, document["code"])
            executor = Executor(plan, self._arena, constants)
        if not executor.resize(sizes):
            return None
        following = None
        if document["rest"]:
            roles, rest_name = document["rest"]
            following = Program(InputRoles(*roles), rest_name, self)
        fixed = arrays[: document["constants"]]
        stage = Stage(executor, document["picks"], fixed, None, following, document["as_arrays"])
        stage.is_from_cache = True
        for message in document["notes"]:
            note(message)
        return stage


def _encode_plan(plan: Plan, arrays: list[Array]) -> dict[str, Any]:
    """The plan as JSON values. Its arrays are appended to `arrays`, and named by position."""

    def add(array: Array) -> int:
        arrays.append(array)
        return len(arrays) - 1

    def region(x: Region) -> list[Any]:
        return [x.block, x.offset, x.shape, x.dtype.name]

    def table(x: LaunchTable) -> list[Any]:
        return [x.kernels, *map(add, (x.rows, x.arguments, x.pointers, x.variables, x.in_loop))]

    def output(y: Region | Array | None) -> Any:
        return region(y) if isinstance(y, Region) else None if y is None else add(y)

    assert not plan.host_nodes
    return {
        "steps": [table(x) for x in plan.steps if isinstance(x, LaunchTable)],
        "commit": plan.commit and table(plan.commit),
        "reads": [*map(region, plan.reads)],
        "inputs": [(position, region(x)) for position, x in plan.inputs],
        "outputs": [*map(output, plan.outputs)],
        "states": plan.states,
        **{name: getattr(plan, name) for name in _PLAIN_FIELDS},
    }


def _decode_plan(document: dict[str, Any], formulas: Formulas, arrays: list[Array]) -> Plan:
    def region(block: int, offset: int, shape: list[int], dtype: str) -> Region:
        return Region(block, offset, tuple(shape), dtype_named(dtype))

    def kernel(name: str, defines: Any, operands: Any, expr: str) -> Kernel:
        return Kernel(name, tuple(map(tuple, defines)), tuple(map(tuple, operands)), expr)

    def table(kernels: list[Any], *numbers: int) -> LaunchTable:
        return LaunchTable([kernel(*fields) for fields in kernels], *(arrays[n] for n in numbers))  # type: ignore[arg-type]

    def output(y: Any) -> Region | Array | None:
        return arrays[y] if isinstance(y, int) else y and region(*y)

    plan = Plan(formulas)
    plan.steps = [table(*fields) for fields in document["steps"]]
    plan.commit = document["commit"] and table(*document["commit"])
    plan.reads = [region(*x) for x in document["reads"]]
    plan.inputs = [(position, region(*x)) for position, x in document["inputs"]]
    plan.outputs = [*map(output, document["outputs"])]
    plan.states = [StateLayout(*fields) for fields in document["states"]]
    for name in _PLAIN_FIELDS:
        setattr(plan, name, document[name])
    return plan


def _decode_arrays(forms: list[tuple[str, list[int]]], data: bytes) -> list[Array]:
    arrays, offset = [], 0
    for dtype, shape in forms:
        array = np.frombuffer(data, dtype_named(dtype), math.prod(shape), offset)
        arrays.append(array.reshape(shape).copy())
        offset += array.nbytes
    return arrays
