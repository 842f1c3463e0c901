"""Generate a kernel's source text: a body from `source/` with its defines in front.

Nothing from a model reaches this text. Sizes and constants are arguments, and a fused expression is
made of the element-wise table's own entries. So models that need the same kernel share its code.
"""

import re
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from nnkit.kernels.kernel import Kernel

SOURCES = Path(__file__).with_name("source")
ENTRY = "entry"
NARROW = ("NARROW", "1")  # among a kernel's defines, if its indices and arguments are int32

# The last three are OpenCL C: for a CPU, for a chain of launches on one, and for a GPU.
Language = Literal["c", "opencl", "link", "gpu"]

_ENTRIES = {
    "c": "entry_c.h",
    "opencl": "entry_opencl.h",
    "link": "entry_link.h",
    "gpu": "gpu/entry.h",
}
_SHARED = " LOCAL Shared *shared,"  # the second parameter of a body that a work-group runs


class Parameter(NamedTuple):
    name: str
    type: str
    kind: Literal["buffer", "table", "integer", "float"]


@cache
def _file(name: str) -> str:
    """A header from `include/` or a body from `cpu/`, unless the name has a folder."""
    folder = "" if "/" in name else "include" if name.endswith(".h") else "cpu"
    return (SOURCES / folder / name).read_text()


@cache
def _signature(name: str) -> str:
    """The body's own parameters after the task number."""
    pattern = rf"KERNEL void {name.rpartition('/')[2]}\(idx task,(.*?)\)"
    signature = re.search(pattern, _file(f"{name}.cl"), re.DOTALL)
    assert signature is not None
    return signature[1]


@cache
def _own_parameters(name: str) -> tuple[Parameter, ...]:
    found, signature = [], _signature(name).removeprefix(_SHARED)
    for text in signature.replace("AND_OPERANDS", "").replace("restrict", "").split(","):
        *words, parameter = text.replace("*", " * ").split()
        ctype = " ".join(words)
        if "*" in words:
            found.append(Parameter(parameter, ctype, "buffer"))
        elif ctype in ("idx", "float"):
            found.append(Parameter(parameter, ctype, "integer" if ctype == "idx" else "float"))
        else:
            found.append(Parameter(parameter, ctype, "table"))
    return tuple(found)


@cache
def parameters(kernel: Kernel) -> tuple[Parameter, ...]:
    operands = (
        Parameter(f"operand{n}", f"GLOBAL const {ctype} *", "buffer")
        for n, (ctype, _) in enumerate(kernel.operands)
    )
    return (*_own_parameters(kernel.name), *operands)


def source(kernel: Kernel, language: Language) -> str:
    """One translation unit, whose `ENTRY` takes its arguments as an array of `idx`.

    There a buffer is an address in C and in a link, and elsewhere an offset into a buffer
    argument. A table is the position, further on in the same array, of its first entry. The array
    starts with the number of tasks.
    """
    rows = [f"X({n}, {ctype}, {access}, a, b)" for n, (ctype, access) in enumerate(kernel.operands)]
    defines = [*kernel.defines, ("OPERAND_COUNT", len(rows)), ("OPERANDS(X, a, b)", " ".join(rows))]
    included: set[str] = set()
    parts = [f"#define {name} {value}" for name, value in defines]
    if language == "gpu":
        parts.append("#define GPU")
    prelude = "prelude_c.h" if language == "c" else "prelude_opencl.h"
    parts += [_include(name, included) for name in (prelude, "vector.h")]
    if NARROW in kernel.defines:
        parts.append("#define idx i32")
    if kernel.expr:
        parts += [_include("math.h", included), with_headers(kernel.expr, included)]
    return "\n".join([*parts, _include(f"{kernel.name}.cl", included), _entry(kernel, language)])


def _include(name: str, included: set[str]) -> str:
    """A file's text with its headers in place. Each file is included only once."""
    if name in included:
        return ""
    included.add(name)
    return with_headers(_file(name), included)


def with_headers(text: str, included: set[str]) -> str:
    """The text with its headers in place, but for those already `included`."""
    return re.sub(r'#include "(.+)"', lambda found: _include(found[1], included), text)


def _entry(kernel: Kernel, language: Language) -> str:
    arguments, buffers = ["task"], []
    if _signature(kernel.name).startswith(_SHARED):
        arguments.append("&shared")
    for position, (name, ctype, kind) in enumerate(parameters(kernel), 1):
        value = f"arguments[{position}]"
        if kind == "buffer" and language in ("opencl", "gpu"):
            buffers.append(f", GLOBAL u8 *{name}")
            value = f"({name} + {value})"
        value = f"(arguments + {value})" if kind == "table" else value
        arguments.append(f"FLOAT_ARGUMENT({value})" if kind == "float" else f"({ctype}){value}")
    run = f"#define RUN_TASK {kernel.name.rpartition('/')[2]}({', '.join(arguments)})"
    return "\n".join([f"#define BUFFERS {''.join(buffers)}", run, _file(_ENTRIES[language])])
