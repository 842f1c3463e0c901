"""`Kernel`, which names one compiled function."""

from typing import NamedTuple


class Kernel(NamedTuple):
    """One compiled function, whose text `codegen.source` generates from these fields."""

    name: str  # of its function, and of its file in `source/cpu/`; or else `gpu/` and that
    defines: tuple[tuple[str, str], ...] = ()
    operands: tuple[tuple[str, str], ...] = ()  # those of `expr`: C type and manner of access
    expr: str = ""  # the C function that computes its fused expression
