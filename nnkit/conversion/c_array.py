"""A TFLite model as C source, with the arena size and operator resolver for TensorFlow Lite Micro.

Nothing of the model reaches the source but its bytes, as numbers. The identifiers come from the
output's file name, and the resolver's methods from a table.
"""

import re
import zlib
from collections.abc import Iterator
from pathlib import PurePath

from nnkit.analysis.arena import micro_arena
from nnkit.conversion.output import C_BANNER
from nnkit.formats.circle.read import StoredModel
from nnkit.formats.encoded import Encoded
from nnkit.graph.model import Model
from nnkit.support.errors import Unsupported
from nnkit.support.log import note
from nnkit.targets.micro.arena import ALIGNMENT, resource_handles
from nnkit.targets.micro.resolver import ADD_METHODS

_BYTES_PER_LINE = 16

_HEADER = """\
#ifndef {NAME}_MODEL_H_
#define {NAME}_MODEL_H_

#define {NAME}_CRC32 {crc:#010x}u
#define {NAME}_SIZE {size}u
#define {NAME}_RESOURCE_VARIABLE_COUNT {variables}

{arena}{array}
#ifdef __cplusplus
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

using {name}_op_resolver = tflite::MicroMutableOpResolver<{capacity}>;

{resolver}#endif

#endif
"""
_ARENA = """\
/* The tensor arena's size in bytes; align it to {alignment}. This is what the reference kernels
   need with 64-bit pointers. Optimised kernels, such as CMSIS-NN's, may need more. */
#define {NAME}_ARENA_SIZE {size}u

"""
_DECLARATION = """\
#ifdef __cplusplus
extern "C" {{
#endif
extern const unsigned char {name}_data[{NAME}_SIZE];
#ifdef __cplusplus
}}
#endif
"""
_SOURCE = """\
#include "{header}"

#if {NAME}_CRC32 != {crc:#010x}u
#error "The header was written for another model."
#endif

"""
_ALIGNED = f"""\
#ifdef __cplusplus
alignas({ALIGNMENT})
#elif defined(__GNUC__)
__attribute__((aligned({ALIGNMENT})))
#else
_Alignas({ALIGNMENT})
#endif
"""


def encode_c_array(model: Model, file_name: str, header: str | None) -> Encoded:
    """The source file and its `header`, or without one, a header that holds everything."""
    assert isinstance(model, StoredModel) and model.data is not None
    name, data = _identifier(file_name), model.data
    nodes = [node for graph in model.graphs for node in graph.nodes]
    methods = sorted({ADD_METHODS[node.kind] for node in nodes})
    fields = {"name": name, "NAME": name.upper(), "crc": zlib.crc32(data), "header": header}
    prototype = f"TfLiteStatus {name}_add_operators({name}_op_resolver& resolver)"
    function = f"{prototype} {{\n{_resolver_body(methods)}}}\n"
    values = "".join(_lines(data))
    array = f"const unsigned char {name}_data[{name.upper()}_SIZE] = {{\n{values}}};\n"
    is_cpp = header is not None and PurePath(file_name).suffix != ".c"
    text = C_BANNER + _HEADER.format(
        **fields,
        size=len(data),
        arena=_arena_constant(model, name),
        capacity=max(len(methods), 1),
        variables=len(set(resource_handles(nodes).values())),
        array=_DECLARATION.format(**fields) if header else f"{_ALIGNED}static {array}",
        resolver=f"{prototype};\n" if is_cpp else f"inline {function}",
    )
    if header is None:
        return Encoded([text.encode()])
    source = [C_BANNER, _SOURCE.format(**fields), _ALIGNED, array]
    source += ["\n", function] if is_cpp else []
    return Encoded([part.encode() for part in source], {header: [text.encode()]})


def _arena_constant(model: Model, name: str) -> str:
    try:
        size = micro_arena(model).size
    except Unsupported as error:
        note(f"the arena's size is left out: {error.faults[0].message}")
        return ""
    return _ARENA.format(NAME=name.upper(), alignment=ALIGNMENT, size=size)


def _identifier(file_name: str) -> str:
    name = re.sub("[^a-z0-9]+", "_", PurePath(file_name).stem.lower()).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def _resolver_body(methods: list[str]) -> str:
    calls = [f"  if (resolver.{add}() != kTfLiteOk) return kTfLiteError;\n" for add in methods]
    return "".join(calls or ["  (void)resolver;\n"]) + "  return kTfLiteOk;\n"


def _lines(data: memoryview) -> Iterator[str]:
    for start in range(0, len(data), _BYTES_PER_LINE):
        digits = data[start : start + _BYTES_PER_LINE].hex(" ")
        yield f"  0x{digits.replace(' ', ', 0x')},\n"
