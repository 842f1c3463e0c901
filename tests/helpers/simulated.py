"""Run the kernel samples on oclgrind's simulated device, and print the kernels that ran.

    oclgrind python -m helpers.simulated KIND [--lanes N] [--plant FAULT] [SAMPLE...]

KIND is cpu or gpu, each with its own schedules and samples.

oclgrind sees an access outside a buffer, but every buffer ends in slack, which allows loads and not
stores. So each buffer gets memory of its own here, and its slack a pattern that must last.
"""

import argparse
from dataclasses import replace

import numpy as np

from helpers.case import assert_same
from helpers.models import kernel_samples
from nnkit.compiler import memory
from nnkit.kernels import codegen, launch
from nnkit.kernels.device import SLACK_BYTES
from nnkit.kernels.opencl import choice, discovery, probe, programs
from nnkit.kernels.opencl import device as opencl_device

PATTERN = np.full(SLACK_BYTES, 0xFF, np.uint8)  # NaNs, which spoil any result that uses them

# Each is a change to the text of gpu/gather.cl.
PLANTS = {
    "overrun": ("y[task] =", "y[task + 4096] ="),
    "slack": ("y[task] =", "y[task + 1] ="),
    "race": ("y[task] =", "fault[1] = task; y[task] ="),
}


class CheckedDevice(opencl_device.OpenClDevice):
    ran, buffers = set(), []

    def upload(self, size, contents):
        result = super().upload(size, contents)
        self.write(result, PATTERN, size)
        self.buffers.append((self, result, size))
        return result

    def bind(self, table, blocks):
        self.ran.update(kernel.name for kernel in table.kernels)
        return super().bind(table, blocks)


def check_slack():
    while CheckedDevice.buffers:
        owner, buffer, size = CheckedDevice.buffers.pop()
        found = np.empty_like(PATTERN)
        owner.read([(buffer, found, size)])
        assert (found == PATTERN).all(), "a kernel stored into the slack"


def simulate(kind, lanes):
    (found,) = [each for each in discovery.find_devices() if "Oclgrind" in each.platform]
    verdict = probe.Verdict(True, [], kind == "gpu", True, lanes, 32 if lanes == 16 else 16)
    choice.find_devices = lambda: [replace(found, kind=kind)]
    choice.verdict = opencl_device.verdict = lambda _: verdict
    opencl_device.OpenClDevice = CheckedDevice
    memory.assign_slots = lambda uses: {b: memory.ArenaSlot(b.size) for step in uses for b in step}
    launch.MIN_TASK_WORK = 1  # so that tiny sizes still make many tasks


def plant(old, new):
    def source(kernel, language):
        text = codegen.source(kernel, language)
        assert kernel.name != "gpu/gather" or old in text
        return text.replace(old, new)

    programs.source = source


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=["cpu", "gpu"])
    parser.add_argument("--lanes", type=int, default=4)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--plant", choices=PLANTS)
    arguments = parser.parse_intermixed_args()
    simulate(arguments.kind, arguments.lanes)
    if arguments.plant:
        plant(*PLANTS[arguments.plant])
    cases = kernel_samples.samples(gpu=arguments.kind == "gpu")
    for name in arguments.names or cases:
        print(name, flush=True)
        outputs = cases[name].run("cl")
        check_slack()
        assert_same(outputs, cases[name].run("ref"))
    print(*sorted(CheckedDevice.ran))


if __name__ == "__main__":
    main()
