"""The machine, and what this process may use of it.

All that differs between operating systems is in this package. `system` is the running one, and
`System` says what it offers.
"""

import sys
from functools import cache

from nnkit.support.errors import Unsupported
from nnkit.support.host.base import System
from nnkit.support.text import byte_size

if sys.platform == "linux":
    from nnkit.support.host.linux import Linux as _Running
elif sys.platform == "darwin":
    from nnkit.support.host.macos import MacOS as _Running
elif sys.platform == "win32":
    from nnkit.support.host.windows import Windows as _Running
else:
    from nnkit.support.host.posix import Posix as _Running

system: System = _Running()


def usable_cores() -> int:
    """The number of threads that kernels should run on."""
    return max(system.cores(), 1)


@cache
def _installed_memory() -> int:
    return system.installed_memory()


def usable_memory() -> int:
    """Bytes of memory: the least of the machine's, a container's limit and `ulimit -v` or `-d`."""
    return min([_installed_memory(), *system.memory_limits()])


def require_memory(size: int, purpose: str) -> None:
    """Refuse at once what would otherwise end in swapping or a kill."""
    if size > 1 << 20 and size > usable_memory():  # Python itself needs more than a megabyte
        have = byte_size(usable_memory())
        need = byte_size(min(size, 1 << 200))
        raise Unsupported.of("memory", f"{purpose} needs {need}, and this machine has {have}")


def require_more_memory(size: int, purpose: str) -> None:
    """For one of many allocations that are alive together, and may each fit alone."""
    require_memory(size, purpose)
    if size > 1 << 26 and (held := system.held_memory()):
        require_memory(size + held, f"{purpose}, with the {byte_size(held)} in use,")


@cache
def processor_name() -> str:
    return system.processor_name()


@cache
def boot_id() -> str | None:
    """It changes when the machine restarts, which may have lost writes. None if it is not known."""
    return system.boot_id()
