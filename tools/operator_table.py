"""Write the manual's operator tables, by asking nnkit what it would do with each operator and type.

    make docs

The samples are onnx's node cases and this project's own. Each is also tried with its data in every
other type, and counts for those that pass validation.
"""

import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cases
import draws
import numpy as np
import onnx
from helpers.models.node_cases import node_cases

from nnkit.formats.circle.importer.registry import BUILTINS
from nnkit.formats.circle.schema import enum_names
from nnkit.formats.onnx.importer.registry import SPECIAL
from nnkit.formats.onnx.read import read_onnx
from nnkit.graph.dtypes import dtype_named, type_name
from nnkit.graph.tensor import Constant, Tensor
from nnkit.ops import OPERATORS
from nnkit.support.errors import Error
from nnkit.validation.backend_support import forecast
from nnkit.validation.validate import Report, check

PAGE = Path(__file__).parents[1] / "docs/operator-table.md"
SHORT = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "float64": "f64"}
SHORT |= {"int64": "i64", "int32": "i32", "int8": "i8", "uint8": "u8", "bool": "bool"}
ORDER = [*SHORT.values(), "string", "qi8", "qu8", "qi16", "dyn"]
DOMAINS = ("", "ai.onnx.ml", "com.microsoft", "custom")
INTRODUCTION = """# Operator table

`make docs` writes this page from the code. [Operators](operators.md) explains what is left out.

Every type listed runs on every backend. Those under *Compiled* have kernels on `cpu` and `cl`.
Those under *In NumPy* count as fallback on `cl`, and one under both depends on the attributes. The
type is that of the operator's data: `qi8`, `qu8` and `qi16` are quantised, and `dyn` is float data
with quantised weights. Only the types that were tried are listed: not int16, float8 or 4 bits, and
quantised ones only where there is a sample. `nnkit validate --backend cl` answers for any model.
"""


def samples(draws_of_each=60):
    for case in node_cases().values():
        if len(case.model.graph.node) == 1:
            model = read_onnx(memoryview(case.model.SerializeToString()), "", None)
            yield model, case.data_sets[0][0]
    seeds = range(draws_of_each)
    drawn = (draw(draws.Dice(seed)) for draw in draws.families().values() for seed in seeds)
    for case in (*cases.table().values(), *drawn):
        yield case.load(), case.inputs


def data_of(node):
    """The operand that gives an operator its type."""
    tensors = [*node.operands, *node.outputs]
    skipped = {"Where": 1, "SELECT": 1, "SELECT_V2": 1, "TRANSPOSE_CONV": 2, "SPLIT": 1}
    return tensors[min(skipped.get(node.kind, 0), len(tensors) - 1)] if tensors else Tensor()


def label(node, types):
    data = data_of(node)
    name = type_name(types.get(data, data).dtype)
    if data.quant:
        return "q" + {"int16": "i16"}.get(name, SHORT.get(name, name))
    return (
        "dyn"
        if name == "float32" and any(x.quant for x in node.operands) and len(node.operands) > 1
        else SHORT.get(name, name)
    )


def retyped(model, old, new):
    """A copy of a model of one operator, with one plain type changed into another."""

    def changed(x):
        if x is None or x.quant or x.dtype is None or x.dtype != old:
            return x
        with np.errstate(all="ignore"):
            return replace(x, dtype=new, constant=x.constant and Constant(x.data.astype(new)))

    graph = model.graph
    tensors = {x: changed(x) for x in (*graph.tensors, *graph.outputs)}
    nodes = [
        replace(
            n,
            inputs=[tensors.get(x, x) for x in n.inputs],
            outputs=[tensors.get(y, y) for y in n.outputs],
        )
        for n in graph.nodes
    ]
    inputs, outputs = ([tensors[x] for x in ends] for ends in (graph.inputs, graph.outputs))
    graph = replace(graph, inputs=inputs, outputs=outputs, nodes=nodes, tensors=[*tensors.values()])
    return replace(model, graphs=[graph, *model.graphs[1:]])


def with_small_inputs_fixed(model, values):
    """Shapes, axes and the like become constants, as they are in real models."""
    for x, value in list(zip(model.inputs, values, strict=False))[1:]:
        if isinstance(value, np.ndarray | np.generic) and value.size <= 16 and value.ndim <= 1:
            x.constant, x.shape = Constant(np.asarray(value)), value.shape
    return model


def survey():
    """By format and operator: the types that are compiled, and those that run in NumPy."""
    found = defaultdict(lambda: defaultdict(lambda: (set(), set())))

    def record(model):
        checked = check(model, lenient=True)
        if not Report(checked.faults).ok or checked.unsupported():
            return
        fate = forecast(checked.graph, checked.inference, "cl", lenient=True)
        for node in (node for graph in model.all_graphs() for node in graph.nodes):
            if node not in fate["unsupported"] and node.domain in DOMAINS:
                kinds = found["onnx" if model.format == "onnx" else "circle"][node.kind]
                kinds[node in fate["fallback"]].add(label(node, checked.inference.types))

    tried = set()
    for model, values in samples():
        record(with_small_inputs_fixed(model, values))
        if len(model.graph.nodes) != 1 or len(model.all_graphs()) != 1:
            continue
        node = model.graph.nodes[0]
        data, key = data_of(node), (model.format, node.kind, model.opsets.get(""))
        if type_name(data.dtype) in ("float32", "int32") and not data.quant and key not in tried:
            tried.add(key)
            for name in SHORT:
                try:
                    record(retyped(model, data.dtype, dtype_named(name)))
                except Error:
                    continue
    return found


def section(title, operators, every, known):
    def types(names):
        return " ".join(name for name in ORDER if name in names)

    lines = [f"\n## {title}\n", "| Operator | Compiled | In NumPy |", "|---|---|---|"]
    for kind, (ours, host) in sorted(operators.items()):
        lines.append(f"| {kind} | {types(ours)} | {types(host)} |")
    others = every - operators.keys()
    for heading, names in (
        ("Supported, with no sample", others & known),
        ("Not supported", others - known),
    ):
        lines += [f"\n{heading}: {', '.join(sorted(names))}."] * bool(names)
    return "\n".join(lines) + "\n"


def page():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = survey()
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    builtins = set(enum_names("BuiltinOperator").values()) - {
        "CUSTOM",
        "PLACEHOLDER_FOR_GREATER_OP_CODES",
    }
    onnx_part = section("ONNX", found["onnx"], standard, {*OPERATORS, *SPECIAL})
    circle_part = section("Circle and TFLite", found["circle"], builtins, set(BUILTINS))
    return INTRODUCTION + onnx_part + circle_part


if __name__ == "__main__":
    PAGE.write_text(page())
