"""The cpu backend as a 64-bit Arm machine has it: cross-compiled, and run under qemu-user.

    with emulated_arm(monkeypatch, "armv8.2-a+dotprod", threads=3):
        outputs = case.run("cpu")

The kernels, the thread pool and the choice of vectors are the product's own.
"""

import hashlib
import os
import struct
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from helpers.cli import ROOT, require_program
from nnkit.kernels import launch
from nnkit.kernels.codegen import source
from nnkit.kernels.cpu.cc import CODE_FLAGS, Compiler
from nnkit.kernels.cpu.device import vector_target
from nnkit.kernels.cpu.thread_pool import pool_source
from nnkit.kernels.device import SLACK_BYTES, BoundTable, Device
from nnkit.runtime import open_device

BUILT = ROOT / ".pytest_cache/arm"
# An instruction that the processor lacks stops the emulator.
PROCESSORS = {"armv8-a": "cortex-a53", "armv8.2-a+dotprod": "cortex-a76"}

Request = IntEnum("Request", "ALLOCATE WRITE READ LOAD CREATE_POOL RUN", start=0)


class CrossCompiler(Compiler):
    def __init__(self, architecture):
        self.command = (require_program("aarch64-linux-gnu-gcc"), f"-march={architecture}")
        self.macros = self._output("-dM", "-E", "-x", "c", "-")
        loader = self._output("-print-file-name=ld-linux-aarch64.so.1")
        self.root = Path(loader.strip()).parent.resolve().parent

    def _output(self, *flags, text=""):
        line = [*self.command, *flags]
        done = subprocess.run(line, input=text, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def build(self, text, flags):
        """The path of the library or program, which is kept for the next test run."""
        key = "\n".join([text, self.macros, *flags])
        path = BUILT / hashlib.sha256(key.encode()).hexdigest()
        if not path.exists():
            BUILT.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            self._output(*flags, "-x", "c", "-", "-o", draft, "-lm", "-pthread", text=text)
            draft.replace(path)
        return path


@dataclass(frozen=True)
class Remote:
    """Memory in the emulated process."""

    address: int


class ArmDevice(Device):
    identity = "emulated Arm"

    def __init__(self, compiler, process, threads):
        super().__init__()
        self.name, self.target = "emulated Arm", vector_target(compiler, threads)
        self.threads, self.entries = threads, {}
        self._compiler, self._process = compiler, process
        self._turn = threading.Lock()  # weights are uploaded while kernels are built
        self._ask(Request.CREATE_POOL, 0, threads)

    def _ask(self, request, address, size, data=b""):
        expected = 8 + (size if request == Request.READ else 0)
        with self._turn:
            self._process.stdin.write(struct.pack("<3q", request, address, size) + data)
            self._process.stdin.flush()
            reply = self._process.stdout.read(expected)
        assert len(reply) == expected, f"the emulator ended with status {self._process.wait()}"
        return reply[:-8] if request == Request.READ else struct.unpack("<q", reply)[0]

    def _holding(self, array):
        memory = self.allocate(array.nbytes)
        self.write(memory, array)
        return memory

    def allocate(self, size):
        return Remote(self._ask(Request.ALLOCATE, 0, size + SLACK_BYTES))

    def upload(self, size, contents):
        data = np.zeros(size, np.uint8)
        contents.fill(data)
        return self._holding(data)

    def write(self, memory, array, offset=0):
        self._ask(Request.WRITE, memory.address + offset, array.nbytes, array.tobytes())

    def read(self, reads):
        for memory, array, offset in reads:
            data = self._ask(Request.READ, memory.address + offset, array.nbytes)
            array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)

    def build(self, kernels, keys=()):
        for kernel in set(kernels) - self.entries.keys():
            path = self._compiler.build(source(kernel, "c"), [*CODE_FLAGS, "-fPIC", "-shared"])
            name = self._holding(np.frombuffer(bytes(path) + b"\0", np.uint8))
            self.entries[kernel] = self._ask(Request.LOAD, name.address, 0)
        return []

    def bind(self, table, blocks):
        return ArmTable(self, table, table.addresses([x.address if x else 0 for x in blocks]))


class ArmTable(BoundTable):
    def __init__(self, device, table, addresses):
        self._device, self._table, self._addresses = device, table, addresses

    def set_arguments(self, arguments):
        device, table = self._device, self._table
        first = device._holding(arguments + self._addresses).address
        rows = [
            (device.entries[table.kernels[kernel]], first + 8 * start, arguments[start])
            for kernel, start, _ in table.rows
        ]
        self._steps = device._holding(np.array(rows, np.int64))

    def run(self):
        self._device._ask(Request.RUN, self._steps.address, len(self._table.rows))


@contextmanager
def emulated_arm(monkeypatch, architecture, threads):
    """Within this, a session on `cpu` that is given a loaded model runs on the device it yields."""
    compiler = CrossCompiler(architecture)
    text = pool_source() + Path(__file__).with_name("arm_driver.c").read_text()
    driver = compiler.build(text, CODE_FLAGS)
    emulator = [require_program("qemu-aarch64"), "-cpu", PROCESSORS[architecture]]
    line = [*emulator, "-L", compiler.root, driver]
    with (
        subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        monkeypatch.context() as patch,
    ):
        try:
            arm = ArmDevice(compiler, process, threads)
            patch.setattr(open_device, "open_cpu", lambda *_: arm)
            patch.setattr(launch, "MIN_TASK_WORK", 1)  # so that tiny sizes make many tasks
            yield arm
        finally:
            process.kill()
