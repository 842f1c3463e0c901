"""Many launches in one enqueue, on a CPU whose kernels can use the host's addresses.

PoCL puts its threads to sleep after each command, and waking them takes longer than a small launch
does. So a plan's kernels are linked into one program, whose entry walks a table of launches.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnkit.graph.dtypes import INT64, Array
from nnkit.kernels.codegen import source
from nnkit.kernels.kernel import Kernel
from nnkit.support.disk_cache import digest

MIN_CHAINED = 24  # a shorter plan uses the kernels' own programs, which need no linking
MAX_AT_ONCE = 64  # launches in an enqueue; a core that gave up waiting joins in at the next
MAX_LINKED = 3  # programs for one session; further sizes make do with these and single kernels


def link_name(kernel: Kernel) -> int:
    """It depends on the kernel alone, so the driver compiles that once for all models."""
    return int(digest(repr(kernel))[:15], 16)


def units(kernels: frozenset[Kernel]) -> list[str]:
    """The sources to compile apart and link."""
    named = sorted((link_name(kernel), source(kernel, "link")) for kernel in kernels)
    links = " ".join(f"X({name})" for name, _ in named)
    entry = f"#define LINKS(X) {links}\n{Path(__file__).with_name('pocl_link.cl').read_text()}"
    return [*(f"#define LINK link_{name}\n{text}" for name, text in named), entry]


def chain_header(kernels: Sequence[Kernel], starts: Sequence[int]) -> Array:
    """The rows that `pocl_link.cl` walks. The launches' arguments follow them, at these starts."""
    names = {kernel: link_name(kernel) for kernel in set(kernels)}
    pairs = zip(kernels, starts, strict=True)
    return np.array([(names[kernel], 2 * len(kernels) + at) for kernel, at in pairs], INT64).ravel()
