"""Run the kernel samples on oclgrind's simulated device, and print the kernels that ran.

    oclgrind python -m kit.simulated KIND LANES [--plant FAULT] [SAMPLE...]

oclgrind sees an access outside a buffer, but every buffer ends in slack, which allows loads and not
stores. So each buffer gets memory of its own here, and its slack a pattern that must last.
"""

import argparse
from dataclasses import replace

import numpy as np

from kit.case import assert_same
from kit.kernel_samples import samples
from nnkit.kernels import device, program
from nnkit.kernels.opencl import device as opencl_device
from nnkit.kernels.opencl import discovery
from nnkit.kernels.views import SLACK_BYTES
from nnkit.runtime import memory, plan

PATTERN = np.full(SLACK_BYTES, 0xFF, np.uint8)  # NaNs, which spoil any result that uses them

# Each is a change to the text of gather.cl.
PLANTS = {
    "overrun": ("y[row * slice + at] =", "y[row * slice + at + 4096] ="),
    "slack": ("at < slice; at++", "at < slice + (row == rows - 1); at++"),
    "race": ("if (++i == count)", "fault[1] = row; if (++i == count)"),
}


class CheckedDevice(opencl_device.OpenClDevice):
    ran, buffers = set(), []

    def upload(self, size, contents):
        result = super().upload(size, contents)
        self.write(result, PATTERN, size)
        self.buffers.append((self, result, size))
        return result

    def build(self, kernels):
        self.ran.update(kernel.name for kernel in kernels)
        super().build(kernels)


def check_slack():
    while CheckedDevice.buffers:
        owner, buffer, size = CheckedDevice.buffers.pop()
        found = np.empty_like(PATTERN)
        owner.read(buffer, found, size)
        assert (found == PATTERN).all(), "a kernel stored into the slack"


def simulate(kind, lanes):
    (found,) = [each for each in discovery.find_devices() if "Oclgrind" in each.platform]
    discovery.find_devices = lambda: [replace(found, kind=kind)]
    opencl_device.vector_shape = lambda _: (lanes, 32 if lanes == 16 else 16)
    opencl_device.OpenClDevice = CheckedDevice
    plan.assign_slots = lambda uses: {b: memory.Slot(b.size) for step in uses for b in step}
    device.LEAST_TASK_WORK = 1  # so that tiny sizes still make many tasks


def plant(old, new):
    def source(kernel, language):
        text = program.source(kernel, language)
        assert kernel.name != "gather" or old in text
        return text.replace(old, new)

    opencl_device.source = source


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=["cpu", "gpu"])
    parser.add_argument("lanes", type=int)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--plant", choices=PLANTS)
    arguments = parser.parse_args()
    simulate(arguments.kind, arguments.lanes)
    if arguments.plant:
        plant(*PLANTS[arguments.plant])
    cases = samples()
    for name in arguments.names or cases:
        print(name, flush=True)
        outputs = cases[name].run("cl")
        check_slack()
        assert_same(outputs, cases[name].run("ref"))
    print(*sorted(CheckedDevice.ran))


if __name__ == "__main__":
    main()
