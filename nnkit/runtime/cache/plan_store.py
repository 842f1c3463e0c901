"""Plans in the disk cache. A file is a line of JSON, and then the bytes of some arrays."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.compiler.plan import Plan
from nnkit.graph.dtypes import Array, dtype_named
from nnkit.kernels.device import Device, Kernel, LaunchTable, Region
from nnkit.runtime.executor import Executor
from nnkit.runtime.program import Program, Stage, is_plain
from nnkit.support.disk_cache import digest
from nnkit.support.fork_safety import preparing
from nnkit.support.host import require_memory
from nnkit.support.log import note

if TYPE_CHECKING:
    from nnkit.runtime.cache.model_cache import ModelCache
    from nnkit.runtime.cache.weight_store import Location, WeightStore

MAX_WRITTEN = 32  # by one session, however many sizes it meets
MAX_CONSTANT_BYTES = 1 << 24  # among a stage's results


class PlanStore:
    """The plans of one model for one device, each with the rest of its stage."""

    def __init__(self, cache: ModelCache, weights: WeightStore, device: Device[Any]) -> None:
        self._cache, self._weights, self._device = cache, weights, device
        self._written = 0

    @property
    def has_room(self) -> bool:
        return self._written < MAX_WRITTEN

    def _file(self, name: str) -> str:
        return f"{digest(self._device.identity, name)}.plan"

    def save(
        self, name: str, plan: Plan, locations: list[Location], stage: Stage, notes: list[str]
    ) -> None:
        """Store a stage that has no work on the host, unless it has large constant results.

        `locations` says where the weight store has the plan's constants.
        """
        results = [*stage.constants, *(y for y in plan.outputs if not isinstance(y, Region))]
        if not all(map(is_plain, results)) or sum(y.nbytes for y in results) > MAX_CONSTANT_BYTES:
            return
        arrays = list(stage.constants)
        document = {
            "plan": _encode_plan(plan, arrays),
            "locations": locations,
            "code": self._device.build(plan.kernels),
            "constants": len(stage.constants),
            "picks": stage.picks,
            "rest": stage.rest and (stage.rest.static, stage.rest.name),
            "notes": notes,
            "arrays": [(array.dtype.name, array.shape) for array in arrays],
        }
        line = json.dumps(document).encode() + b"\n"
        self._cache.write(self._file(name), b"".join([line, *(x.tobytes() for x in arrays)]))
        self._written += 1

    def load(self, name: str) -> Stage | None:
        """A stored stage, ready to run. None if it or its weights are missing or damaged."""
        if (data := self._cache.read(self._file(name))) is None:
            return None
        line, _, rest = data.partition(b"\n")
        document, device = json.loads(line), self._device
        arrays = _decode_arrays(document["arrays"], rest)
        plan = _decode_plan(document["plan"], arrays)
        require_memory(plan.peak_bytes, "running the model at these sizes")
        with preparing():
            constants = []
            for (key, size), (file, start) in zip(
                plan.constants, document["locations"], strict=True
            ):
                if (mapped := self._weights.mapped(file)) is None:
                    return None
                constants.append(device.mapped_constant(key, size, mapped[start:]))
            device.build(plan.kernels, document["code"])
            executor = Executor(plan, device, constants)
        following = None
        if document["rest"]:
            static, rest_name = document["rest"]
            following = Program(static, rest_name, self)
        stage = Stage(executor, document["picks"], arrays[: document["constants"]], None, following)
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

    assert not plan.host_nodes
    return {
        "tables": [
            (x.kernels, add(x.rows), add(x.arguments), add(x.pointers)) for x in plan.tables
        ],
        "slots": plan.slots,
        "constants": plan.constants,
        "inputs": [(position, region(x)) for position, x in plan.inputs],
        "outputs": [region(y) if isinstance(y, Region) else add(y) for y in plan.outputs],
        "faults": plan.faults and region(plan.faults),
        "peak_bytes": plan.peak_bytes,
    }


def _decode_plan(document: dict[str, Any], arrays: list[Array]) -> Plan:
    def region(block: int, offset: int, shape: list[int], dtype: str) -> Region:
        return Region(block, offset, tuple(shape), dtype_named(dtype))

    def kernel(name: str, defines: Any, operands: Any, expr: str) -> Kernel:
        return Kernel(name, tuple(map(tuple, defines)), tuple(map(tuple, operands)), expr)

    def table(kernels: list[Any], rows: int, arguments: int, pointers: int) -> LaunchTable:
        decoded = [kernel(*fields) for fields in kernels]
        return LaunchTable(decoded, arrays[rows], arrays[arguments], arrays[pointers])

    return Plan(
        [table(*fields) for fields in document["tables"]],
        document["slots"],
        [(key, size) for key, size in document["constants"]],
        [(position, region(*x)) for position, x in document["inputs"]],
        [arrays[y] if isinstance(y, int) else region(*y) for y in document["outputs"]],
        document["faults"] and region(*document["faults"]),
        document["peak_bytes"],
    )


def _decode_arrays(forms: list[tuple[str, list[int]]], data: bytes) -> list[Array]:
    arrays, offset = [], 0
    for dtype, shape in forms:
        array = np.frombuffer(data, dtype_named(dtype), math.prod(shape), offset)
        arrays.append(array.reshape(shape).copy())
        offset += array.nbytes
    return arrays
