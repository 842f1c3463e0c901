"""Stages in the cache. One is a line of JSON, and then the bytes of some arrays."""

from __future__ import annotations

import json
import math
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.graph.dtypes import INT64, Array, dtype_named
from nnkit.kernels.cpu.thread_pool import Batch, BoundBatch, aligned, aligned_zeros, load_kernel
from nnkit.runtime.cache.model_cache import ModelCache
from nnkit.runtime.cache.weight_store import WeightStore
from nnkit.runtime.executor import CacheMiss, DirectPlan, Program, Stage, is_plain, no_launches
from nnkit.support.disk_cache import digest
from nnkit.support.host import require_memory
from nnkit.support.log import note

if TYPE_CHECKING:
    from nnkit.kernels.cpu.cc import Compiler

MAX_WRITTEN = 32  # by one session, however many sizes it meets
MAX_CONSTANT_BYTES = 1 << 24  # among a stage's results
PURPOSE = "running the model at these sizes"

# Part of a buffer: the buffer's number, an offset in bytes, a shape and a type's name.
Region = tuple[int, int, tuple[int, ...], str]


class Blueprint:
    """A `DirectPlan` without addresses.

    slots    Their sizes, slack included.
    buffers  For each, the number of its slot, or else its pack and the offset there.
    inputs   For each that is used, its position among the stage's values, and its region.
    outputs  A region, or a constant's value.
    needed   Bytes of memory in all.
    """

    def __init__(self, batch: Batch | None, needed: int) -> None:
        self.batch, self.needed = batch, needed
        self.slots: list[int] = []
        self.buffers: list[int | tuple[str, int]] = []
        self.inputs: list[tuple[int, Region]] = []
        self.outputs: list[Region | Array] = []
        self.faults: Region | None = None


class PlanStore:
    """Those of one model for this compiler, thread count and `setting`."""

    def __init__(
        self,
        model_cache: ModelCache,
        weight_store: WeightStore,
        compiler: Compiler,
        threads: int,
        setting: str,
    ) -> None:
        self._model_cache, self._weight_store, self._compiler, self._threads = (
            model_cache,
            weight_store,
            compiler,
            threads,
        )
        self._setting = digest(compiler.identity, str(threads), setting)
        self._written = 0

    @property
    def has_room(self) -> bool:
        return self._written < MAX_WRITTEN

    def _file(self, name: str) -> str:
        return f"{digest(self._setting, name)}.plan"

    def keep(self, name: str, blueprint: Blueprint, stage: Stage, notes: list[str]) -> None:
        """For a stage with no work on the host. One with large constant results is not kept."""
        constants = [*stage.constants, *(y for y in blueprint.outputs if not isinstance(y, tuple))]
        if not all(map(is_plain, constants)):
            return
        if sum(array.nbytes for array in constants) > MAX_CONSTANT_BYTES:
            return
        batch = blueprint.batch
        arrays = [*constants, *([batch.steps, batch.arguments, batch.places] if batch else [])]
        document = {
            **vars(blueprint),
            "batch": batch and batch.kernels,
            "outputs": [y if isinstance(y, tuple) else None for y in blueprint.outputs],
            "arrays": [(array.dtype.name, array.shape) for array in arrays],
            "constants": len(stage.constants),
            "picks": stage.picks,
            "rest": stage.rest and (stage.rest.static, stage.rest.name),
            "notes": notes,
        }
        line = json.dumps(document).encode() + b"\n"
        self._model_cache.write(self._file(name), b"".join([line, *(x.tobytes() for x in arrays)]))
        self._written += 1

    def restore(self, name: str) -> Stage | None:
        """None if the stage, or a kernel or a pack that it needs, is missing or damaged."""
        if (data := self._model_cache.read(self._file(name))) is None:
            return None
        line, _, rest = data.partition(b"\n")
        document = json.loads(line)
        names = {place[0] for place in document["buffers"] if not isinstance(place, int)}
        weight_store = {
            name: pack for name in names if (pack := self._weight_store.mapped(name)) is not None
        }
        if len(weight_store) < len(names) or not all(map(load_kernel, document["batch"] or ())):
            return None
        arrays, count = _arrays(document["arrays"], rest), document["constants"]
        plan = self._plan(document, weight_store, arrays[count:])
        static, rest_name = document["rest"] or ([], "")
        following = Program(static, rest_name, self) if rest_name else None
        stage = Stage(plan.run, document["picks"], arrays[:count], None, following)
        stage.is_restored = True
        for message in document["notes"]:
            note(message)
        return stage

    def _plan(
        self, document: Any, weight_store: dict[str, Array], arrays: list[Array]
    ) -> DirectPlan:
        require_memory(document["needed"], PURPOSE)
        starts = [*accumulate(map(aligned, document["slots"]), initial=0)]
        arena = aligned_zeros(starts[-1])  # in one piece, it may get huge pages
        first = {name: array.ctypes.data for name, array in {**weight_store, "": arena}.items()}
        places = [("", starts[x]) if isinstance(x, int) else x for x in document["buffers"]]

        def view(buffer: int, offset: int, shape: list[int], dtype: str) -> Array:
            name, start = places[buffer]
            return np.ndarray(
                shape, dtype_named(dtype), weight_store.get(name, arena), start + offset
            )

        outputs = [view(*y) if y else arrays.pop(0) for y in document["outputs"]]
        launch = no_launches
        if document["batch"]:
            addresses = [first[name] + start for name, start in places]
            batch = Batch(document["batch"], *arrays)
            launch = BoundBatch(batch, addresses, self._compiler, self._threads).run
        inputs = [(position, view(*region)) for position, region in document["inputs"]]
        faults = view(*document["faults"]) if document["faults"] else np.zeros(0, INT64)
        return DirectPlan(
            inputs, launch, outputs, faults, _explain_elsewhere, (arena, weight_store)
        )


def _arrays(forms: list[tuple[str, list[int]]], data: bytes) -> list[Array]:
    arrays, offset = [], 0
    for dtype, shape in forms:
        array = np.frombuffer(data, dtype_named(dtype), math.prod(shape), offset)
        arrays.append(array.reshape(shape).copy())
        offset += array.nbytes
    return arrays


def _explain_elsewhere(words: Array) -> None:
    raise CacheMiss
