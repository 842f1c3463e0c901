"""Build kernels for one OpenCL context. The driver's binaries are kept in the disk cache."""

import json
import sys
import threading
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from nnkit.kernels.codegen import ENTRY, source
from nnkit.kernels.kernel import Kernel
from nnkit.kernels.opencl import pocl_link, worker
from nnkit.kernels.opencl.discovery import FoundDevice, device_error, opencl
from nnkit.support import disk_cache
from nnkit.support.host import usable_cores
from nnkit.support.parallel import in_parallel
from nnkit.support.progress import progress
from nnkit.support.subprocesses import run_child
from nnkit.support.text import quote

GPU_OPTIONS = ("-cl-std=CL1.2",)
LOOSE_GROUP = 64  # work-items, where each has a task of its own
UNITS_PER_PROCESS = 5  # at the least, to pay for starting it

# Held while the driver builds. `catch_warnings` changes the whole process's filters, and two
# threads that overlapped in it would leave warnings off for good.
_building = threading.Lock()


class BuiltKernel(NamedTuple):
    program: Any
    group: int  # the work-items in a work-group


def build_options(device: Any, doubles: bool) -> list[str]:
    """The options of every build for pyopencl's device. The GPU's kernels add `GPU_OPTIONS`."""
    options = ["-w"] if doubles else ["-w", "-DNO_DOUBLES"]
    if opencl().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT & device.single_fp_config:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    return options


class Programs:
    """The programs of one context, which all sessions on its device share."""

    def __init__(self, context: Any, found: FoundDevice, doubles: bool = True) -> None:
        self.context, self._found, self._device = context, found, context.devices[0]
        self._options = build_options(self._device, doubles)
        self._built: dict[tuple[Kernel, bool], BuiltKernel] = {}
        self._linked: dict[frozenset[Kernel], Any] = {}

    def build(self, kernels: Iterable[Kernel], gpu: bool) -> None:
        """Build a program for each kernel that has none yet."""
        missing = [kernel for kernel in kernels if (kernel, gpu) not in self._built]
        with progress("compiling kernels", len(missing)) as advance:
            for kernel in missing:
                if gpu:
                    self._built[kernel, gpu] = self._build_for_gpu(kernel)
                else:
                    self._built[kernel, gpu] = BuiltKernel(
                        self._build([source(kernel, "opencl")]), 1
                    )
                advance()

    def single(self, kernel: Kernel, gpu: bool) -> BuiltKernel:
        return self._built[kernel, gpu]

    def smaller_than(self, kernel: Kernel, group: int) -> BuiltKernel | None:
        """The GPU kernel for a smaller work-group than one that the device would not launch."""
        if group == 1:
            return None
        if self._built[kernel, True].group >= group:
            self._built[kernel, True] = self._build_for_gpu(kernel, group // 2)
        return self._built[kernel, True]

    def linked(self, kernels: frozenset[Kernel]) -> Any:
        """A program that runs chains of these kernels."""
        if kernels not in self._linked:
            self._linked[kernels] = self._build(pocl_link.units(kernels))
        return self._linked[kernels]

    def max_group_size(self, program: Any) -> int:
        """The largest work-group for a built kernel, or 0 if it needs too much local memory."""
        cl, device = opencl(), self._device
        ask, about = cl.Kernel(program, ENTRY).get_work_group_info, cl.kernel_work_group_info
        if ask(about.LOCAL_MEM_SIZE, device) > device.local_mem_size:
            return 0
        return int(min(ask(about.WORK_GROUP_SIZE, device), device.max_work_item_sizes[0]))

    def _build_for_gpu(self, kernel: Kernel, most: int = sys.maxsize) -> BuiltKernel:
        """Build with the largest work-group that the device allows. See `source/gpu/entry.h`."""
        text, options = source(kernel, "gpu"), GPU_OPTIONS
        if not (group := int(dict(kernel.defines).get("ITEMS", 0))):
            program = self._build([text], options)
            return BuiltKernel(program, min(self.max_group_size(program), LOOSE_GROUP, most))
        allowed = min(self._device.max_work_group_size, self._device.max_work_item_sizes[0], most)
        while group:
            if group <= allowed:
                try:
                    program = self._build([f"#define GROUP {group}\n{text}"], options)
                    if group <= self.max_group_size(program):
                        return BuiltKernel(program, group)
                except opencl().Error:  # some compilers fail for want of registers or local memory
                    if group == 1:
                        raise
            group //= 2
        message = f"the OpenCL device {quote(self._found.name)} has too little local memory"
        raise device_error("device-error", message)

    def _build(self, units: Sequence[str], more_options: Iterable[str] = ()) -> Any:
        """Make a program from its cached binary, or else from these units of source."""
        cl, options = opencl(), [*self._options, *more_options]
        key = disk_cache.digest("opencl", self._found.identity, *options, *units)
        with _building, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pyopencl passes on whatever a compiler prints
            if entry := disk_cache.find(key):
                with suppress(cl.Error, OSError):  # a driver may refuse its own older binary
                    return cl.Program(self.context, [self._device], [entry.read_bytes()]).build(
                        options
                    )
            program = self._compile(units, options)
        with suppress(cl.Error):
            if binary := program.binaries[0]:
                disk_cache.store(key, bytes(binary))
        return program

    def _compile(self, units: Sequence[str], options: list[str]) -> Any:
        cl = opencl()
        if len(units) == 1:
            return cl.Program(self.context, units[0]).build(options)
        objects: dict[str, Any] = {}

        def here(some: Sequence[str]) -> None:
            for unit in some:
                objects[unit] = cl.Program(self.context, unit).compile(options)
                advance()

        def elsewhere(some: Sequence[str]) -> None:
            with suppress(OSError):  # whatever is left undone is compiled here
                line = worker.command_line(worker.compile_ahead, self._found)
                run_child(line, json.dumps([some, options]))

        # PoCL compiles one unit at a time in a process, but all processes share its cache.
        count = max(min(usable_cores(), len(units) // UNITS_PER_PROCESS), 1)
        shares = [partial(elsewhere if n else here, units[n::count]) for n in range(count)]
        with progress("compiling kernels", len(units) + 1) as advance:
            in_parallel(shares, count)
            here([unit for unit in units if unit not in objects])
            return cl.link_program(self.context, [objects[unit] for unit in units])
