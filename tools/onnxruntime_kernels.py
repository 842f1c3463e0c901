"""Print the table of the installed onnxruntime's CPU kernels.

python -m tools.onnxruntime_kernels > nnkit/targets/onnxruntime/kernels.txt
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state as native

from nnkit.formats.onnx.tensors import dtype_of
from nnkit.graph.dtypes import type_name
from nnkit.targets.onnxruntime.kernels import NEWEST_OPSETS

OPEN_ENDED = 2**31 - 1
Form = dict[str, frozenset[str]]  # the element types that a kernel takes, by position


def element_types(names: list[str]) -> frozenset[str]:
    found = (re.fullmatch(r"(?:optional\(|seq\()*tensor\((\w+)\)+", name) for name in names)
    codes = (getattr(onnx.TensorProto, match[1].upper()) for match in found if match)
    return frozenset(type_name(dtype_of(code)) for code in codes)


def form_of(kernel: Any, schema: Any, is_standard: bool) -> Form:
    """Each constraint at the first tensor that it binds, unless the standard says as much."""
    formals = [(f"i{i}", x) for i, x in enumerate(schema.inputs)]
    formals += [(f"o{i}", y) for i, y in enumerate(schema.outputs)]
    form = {}
    for variable, names in kernel.type_constraints.items():
        bound = [(at, x) for at, x in formals if x.typeStr == variable]
        for at, formal in (bound or [(at, x) for at, x in formals if x.name == variable])[:1]:
            types, allowed = element_types(names), element_types(list(formal.types))
            if types:
                form[at] = types & allowed if is_standard else types
    return form


def merged(forms: list[Form]) -> list[Form]:
    """Join the kernels that differ at one position alone."""
    for at in sorted({at for form in forms for at in form}):
        groups: dict[Any, Form] = {}
        for form in forms:
            others = at in form, frozenset((k, v) for k, v in form.items() if k != at)
            joined = groups.setdefault(others, dict(form))
            if at in form:
                joined[at] |= form[at]
        forms = list(groups.values())
    return forms


def describe(kernels: list[Any], schema: Any) -> list[str]:
    """The kernels for one version of an operator. An open range covers its first version only."""
    version = schema.since_version
    is_standard = onnx.defs.has(schema.name, version, schema.domain)
    forms = [
        form_of(kernel, schema, is_standard)
        for kernel in kernels
        for first, last in [kernel.version_range]
        if first == version or first < version <= last < OPEN_ENDED
    ]
    rows = set()
    for form in merged([form for form in forms if all(form.values())]):
        formals = {"i": schema.inputs, "o": schema.outputs}
        narrower = (
            f" {at}={','.join(sorted(types))}"
            for at, types in sorted(form.items())
            if not is_standard or types != element_types(list(formals[at[0]][int(at[1:])].types))
        )
        rows.add("".join(narrower))
    return sorted(rows)


def table() -> Iterator[str]:
    kernels, schemas = defaultdict(list), defaultdict(dict)
    for kernel in native.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            kernels[kernel.domain, kernel.op_name].append(kernel)
    for schema in native.get_all_operator_schema():
        schemas[schema.domain, schema.name][schema.since_version] = schema
    yield f"# The CPU kernels of onnxruntime {onnxruntime.__version__}. A tool writes this file."
    yield "# An operator, its opsets, and the types at an input or output if fewer than ONNX's."
    for domain, op in sorted(kernels):
        versions, rows = schemas[domain, op], {}
        for opset in range(1, NEWEST_OPSETS[domain] + 1):
            schema = versions.get(max((v for v in versions if v <= opset), default=0))
            rows[opset] = (
                describe(kernels[domain, op], schema) if schema and not schema.deprecated else []
            )
        for forms, group in itertools.groupby(rows, rows.get):
            opsets = list(group)
            for form in forms or ():
                yield f"{domain}{'.' if domain else ''}{op} {opsets[0]}-{opsets[-1]}{form}"


if __name__ == "__main__":
    print("\n".join(table()))
