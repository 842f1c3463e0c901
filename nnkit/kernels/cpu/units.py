"""Compile many kernels in few translation units, one for each core.

Starting a compiler, an assembler and a linker takes as long as compiling a small kernel does. But
each kernel's source has its own definitions of the same macros, types and functions. So the sources
are preprocessed first, and then each name at file scope gets a suffix.
"""

import re
from collections.abc import Mapping
from functools import partial
from itertools import pairwise

from nnkit.kernels.codegen import ENTRY
from nnkit.kernels.cpu.cc import Compiler
from nnkit.kernels.cpu.libraries import build_kernel_library, preprocess
from nnkit.support.arithmetic import ceil_div
from nnkit.support.host import usable_cores
from nnkit.support.parallel import in_parallel
from nnkit.support.progress import progress

MAX_KERNELS = 24  # in one unit

_SEPARATOR = "END_OF_KERNEL"
_KEYWORDS = {"static", "inline", "typedef", "struct", "union", "enum", "const", "signed"}
_KEYWORDS |= {"unsigned", "void", "char", "short", "int", "long", "float", "double"}


def compile_kernels(compiler: Compiler, sources: Mapping[str, str]) -> None:
    """Build and load the kernels of these sources, which are keyed by their digests."""

    def compile_unit(digests: list[str]) -> None:
        unit = join_sources(compiler, {digest: sources[digest] for digest in digests})
        build_kernel_library(compiler, unit, digests)
        for _ in digests:
            advance()

    cores = usable_cores()
    count = min(len(sources), cores * ceil_div(len(sources), cores * MAX_KERNELS))
    # Sources of like length have the same body and take about as long, so they are dealt in turn.
    by_length = sorted(sources, key=lambda digest: len(sources[digest]), reverse=True)
    with progress("compiling kernels", len(sources)) as advance:
        in_parallel([partial(compile_unit, by_length[n::count]) for n in range(count)], cores)


def join_sources(compiler: Compiler, sources: Mapping[str, str]) -> str:
    """One translation unit, in which the `ENTRY` of each source has its key as a suffix."""
    if len(sources) == 1:
        ((suffix, source),) = sources.items()
        return _with_suffix(source, {ENTRY}, suffix)
    separate = (f"{x}\n{_undefine(_macros(x))}" for x in sources.values())
    plain = preprocess(compiler, f"{_SEPARATOR}\n".join(separate)).split(_SEPARATOR)
    pairs = zip(sources, map(_without_unused, plain), strict=True)
    return "".join(_with_suffix(text, _file_scope_names(text), suffix) for suffix, text in pairs)


def _macros(source: str) -> set[str]:
    return set(re.findall(r"#define (\w+)", source))


def _undefine(names: set[str]) -> str:
    return "".join(f"#undef {name}\n" for name in sorted(names))


def _with_suffix(source: str, names: set[str], suffix: str) -> str:
    renames = "".join(f"#define {name} {name}_{suffix}\n" for name in sorted(names))
    return f"{renames}{source}\n{_undefine(names)}"


def _file_scope_names(text: str) -> set[str]:
    """The names that preprocessed C declares outside all parentheses and braces, and in enums."""
    outside, depth = re.findall(r"\benum\b[^{;]*{(.*?)}", text, re.DOTALL), 0
    for piece in re.split(r"([(){}])", text):
        if piece in ("(", "{"):
            depth += 1
        elif piece in (")", "}"):
            depth -= 1
        elif depth == 0:
            outside.append(piece)
    return set(re.findall(r"\b[A-Za-z]\w*", " ".join(outside))) - _KEYWORDS


def _without_unused(text: str) -> str:
    """Leave out the inline functions that nothing calls, which are most of each header."""
    kept, used = [], set[str]()
    for part in reversed(_split_after_braces(text)):
        function = re.search(r"\bstatic inline\b[^{;]*?(\w+)\s*\([^(){};]*\)\s*{", part)
        if function and function[1] not in used:
            part = part[: function.start()]
        kept.append(part)
        used.update(re.findall(r"\w+", part))
    return "".join(reversed(kept))


def _split_after_braces(text: str) -> list[str]:
    """Cut C after each closing brace at file scope."""
    cuts, depth = [0], 0
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            cuts.append(brace.end())
    return [text[start:end] for start, end in pairwise([*cuts, len(text)])]
