"""`nnkit inspect`: show what a model holds."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from nnkit.analysis.inspection.result import (
    Inspection,
    MicroTargetSummary,
    NodeSummary,
    OverridableInput,
    SignatureSummary,
    TargetSummary,
    TensorSummary,
    WeightSummary,
)
from nnkit.commands import options, terminal
from nnkit.commands.declaration import Option
from nnkit.commands.inspect_diff import describe_diff, type_text
from nnkit.commands.stdio import check_standard_input, is_standard_output
from nnkit.support.errors import UsageError
from nnkit.support.log import note_no_effect
from nnkit.support.text import byte_size, count, json_value, quote, series
from nnkit.targets.names import TARGETS

EXAMPLES = [
    "inspect model.onnx",
    "inspect model.onnx --shape batch=8 --nodes | grep Conv",
    "inspect model.tflite --tensors",
    "inspect model.tflite --target tflite-micro",
    "inspect model.onnx --diff small.tflite",
    "inspect model.circle --html model.html",
]
LONGEST_METADATA = 72  # characters of a value in the summary; --json has it all
LONGEST_LIST = 16  # items of an attribute in --nodes; --json has them all
LONGEST_REPEATED = 40  # characters of a name that --nodes repeats where the tensor is read
LONGEST_BESIDE_VALUE = 20  # and of the name of a constant whose value it shows
MAX_LISTED = 8  # lines under one label, so that the summary fits a screen
_OF_A_DIFF = ("operator", "tensor", "weight")
# These labels are on each of their lines, for grep.
_ON_EVERY_LINE = ("input", "overridable", "output", "metadata", "signature", *_OF_A_DIFF)
_ON_REQUEST = ("target", "nodes", "tensors", "diff")  # JSON fields that are left out otherwise


def command(
    model_path: options.ModelPath,
    nodes: Annotated[
        bool, Option("--nodes", "List every operator with its shapes, parameters and cost.")
    ] = False,
    tensors: Annotated[
        bool, Option("--tensors", "List the weights with their range, mean and zeros.")
    ] = False,
    target: Annotated[
        str | None,
        Option(
            "--target T",
            "Say whether this runtime runs it, and for tflite-micro, in how large an arena.",
            choices=TARGETS,
        ),
    ] = None,
    diff: Annotated[
        str | None,
        Option("--diff OTHER_MODEL", "Say what changes from MODEL to this one, in any format."),
    ] = None,
    shape: options.Shapes = None,
    html: Annotated[
        Path | None, Option("--html FILE", "Draw the graph as one offline page.")
    ] = None,
    signature: options.Signature = None,
    lenient: options.Lenient = False,
    ops: options.Ops = None,
    as_json: options.Json = False,
) -> int:
    """Show what a model holds. It works on invalid models and unknown operators too."""
    from nnkit.analysis.inspection.inspect import inspect

    check_standard_input([model_path, *filter(None, [diff])])
    is_piped = is_standard_output(str(html))
    if is_piped and as_json:
        raise UsageError.of("usage", "--json and the page cannot share standard output")
    if is_piped:
        note_no_effect(
            "the page takes standard output", nodes=nodes, tensors=tensors, target=target, diff=diff
        )
    elif tensors and not (nodes or html or as_json or target or diff):
        note_no_effect("--tensors lists the weights alone", shapes=shape, lenient=lenient)
    found = inspect(
        model_path,
        nodes=nodes and not is_piped,
        tensors=tensors and not is_piped,
        target=target,
        diff=None if is_piped else diff,
        shapes=shape,
        html=sys.stdout.buffer if is_piped else html,
        signature=signature,
        lenient=lenient,
        ops=ops,
    )
    if is_piped:
        return 0
    if as_json:
        fields = json_value(found)
        terminal.write_json(
            True, **{k: v for k, v in fields.items() if v is not None or k not in _ON_REQUEST}
        )
        return 0
    if found.nodes is not None:
        _show_nodes(found.nodes, found.graph_count > 1, found.costs_at_batch_1)
    if found.tensors is not None:
        _show_weights(found.tensors)
    if found.diff:
        _show_sections(describe_diff(found.diff))
    elif not nodes and not tensors:
        _show_summary(found)
    if found.target:
        _show_sections(_describe_target(found.target, found.format))
    return 0


def _amount(value: int | str | None) -> str:
    return f"{value:,}" if isinstance(value, int) else value or "?"


def _describe_tensor(tensor: TensorSummary) -> str:
    """An input or an output, with its name in the signature or its default."""
    text = f"{quote(tensor.name)} {type_text(tensor)}"
    if tensor.signature_name not in (None, tensor.name):
        text += f", {quote(tensor.signature_name)} in the signature"
    if isinstance(tensor, OverridableInput):
        is_listed = not isinstance(tensor.default, str)
        text += f", by default {tensor.default}" if is_listed else ", with a default"
    return text


def _describe_signature(entry: SignatureSummary) -> str:
    return f"{quote(entry.key)}: {', '.join(entry.inputs)} -> {', '.join(entry.outputs)}"


def _unknown_cost(inputs: list[TensorSummary]) -> str:
    """What to say in the place of a figure. Sizes help only if some are still dynamic."""
    if all(x.shape is not None and all(type(dim) is int for dim in x.shape) for x in inputs):
        return "not known before the model runs"
    return "not known at these input sizes; fix them with --shape"


def _describe_format(summary: Inspection) -> str:
    if summary.format != "onnx":
        name = {"circle": "Circle", "tflite": "TFLite"}[summary.format]
        return f"{name}, schema version {summary.format_version}"
    opsets = ", ".join(f"{domain} {n}" for domain, n in summary.opsets.items())
    return f"ONNX, IR version {summary.format_version}, opset {opsets or 'not stated'}"


def _wrap(items: Iterable[str]) -> list[str]:
    """Join items into lines that fit a terminal. A pipe gets one line."""
    width = sys.maxsize
    if sys.stdout.isatty():
        import shutil

        width = shutil.get_terminal_size().columns - 16
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 2 <= width:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines


def _show_summary(summary: Inspection) -> None:
    dynamic_sizes = _unknown_cost(summary.inputs)
    weights, peak = summary.weight_bytes, summary.peak_activation_bytes
    basis = ", at batch 1" if summary.costs_at_batch_1 else ""
    graphs = f" in {summary.graph_count} graphs" if summary.graph_count > 1 else ""
    metadata = [
        f"{key} = {value[:LONGEST_METADATA]}{'...' if value[LONGEST_METADATA:] else ''}"
        for key, value in summary.metadata.items()
    ]
    errors = sum(fault.severity == "error" for fault in summary.faults)
    sections = {
        "format": [_describe_format(summary)],
        "producer": [summary.producer] if summary.producer else [],
        "input": [*map(_describe_tensor, summary.inputs)],
        "overridable": [*map(_describe_tensor, summary.overridable_inputs)],
        "output": [*map(_describe_tensor, summary.outputs)],
        "operators": [
            f"{summary.operator_count:,}{graphs}",
            *_wrap(f"{kind} {n:,}" for kind, n in summary.operators.items()),
        ],
        "parameters": [f"{summary.parameters:,}"],
        "weights": _wrap(f"{kind} {byte_size(size)}" for kind, size in weights.items()),
        "MACs": [dynamic_sizes if summary.macs is None else _amount(summary.macs) + basis],
        "activations": [dynamic_sizes if peak is None else f"{byte_size(peak)} at the peak{basis}"],
        "metadata": metadata,
        "signature": [*map(_describe_signature, summary.signatures)],
        "cannot run": _wrap(summary.unsupported),
        "invalid": [f"{count(errors, 'error')}, which nnkit validate explains"] if errors else [],
    }
    _show_sections(sections)


def _describe_target(target: TargetSummary, model_format: str) -> dict[str, list[str]]:
    runtime, option = f"{target.title} {target.version}", f"--target {target.name}"
    if target.runs:
        verdict = [f"{runtime} runs it"]
    elif model_format not in target.formats:
        verdict = [
            f"{runtime} loads only {series(target.formats, 'and')} files",
            f"write one with: nnkit convert MODEL model.{target.formats[0]} {option}",
        ]
    else:
        errors = count(len(target.faults), "error")
        verdict = [
            f"{runtime} does not run it",
            f"{errors}, which nnkit validate {option} explains",
        ]
    if not isinstance(target, MicroTargetSummary):
        return {"target": verdict}
    if (arena := target.arena) is None:
        return {"target": verdict, "arena": [f"not known: {target.no_arena_because}"]}
    parts = f"{arena.activation_bytes:,} of activations, {arena.persistent_bytes:,} persistent"
    if rest := arena.bytes - arena.activation_bytes - arena.persistent_bytes:
        parts += f", {rest:,} for loading and alignment"
    basis = f"with {arena.pointer_bits}-bit pointers and the reference kernels"
    return {"target": verdict, "arena": [f"{arena.bytes:,} bytes, {basis}", parts]}


def _show_sections(sections: dict[str, list[str]]) -> None:
    for label, lines in sections.items():
        if len(lines) > MAX_LISTED + 1 and sys.stdout.isatty():
            lines[MAX_LISTED:] = [f"and {len(lines) - MAX_LISTED} more; a pipe or --json has all"]
        for number, line in enumerate(lines):
            repeated = number and label not in _ON_EVERY_LINE
            terminal.write((f"{'' if repeated else label:13}", "bold"), line)


def _show_nodes(rows: list[NodeSummary], several_graphs: bool, at_batch_1: bool) -> None:
    """A tensor's scale, and its name if that is long, are in the row that makes it."""
    makers = {(row.graph, y.name): row for row in rows for y in row.outputs if y.name}

    def operand(row: NodeSummary, x: TensorSummary | None, value: object) -> str:
        if x is None:
            return "-"
        if value is not None:
            name = f"{quote(x.name)}=" if len(x.name) <= LONGEST_BESIDE_VALUE else ""
            return name + _compact(value)
        if (maker := makers.get((row.graph, x.name))) is None:
            return f"{quote(x.name)} {type_text(x)}"
        is_long = len(x.name) > LONGEST_REPEATED and len(maker.outputs) == 1
        return f"{f'#{maker.index}' if is_long else quote(x.name)} {x.type}"

    def line(row: NodeSummary) -> list[str]:
        chosen = {k: v for k, v in row.attributes.items() if k not in row.default_attributes}
        attributes = " ".join(f"{key}={_compact(value)}" for key, value in chosen.items())
        has_name = row.name and all(y.name != row.name for y in row.outputs)
        name = f"name={quote(row.name)}" if has_name else ""
        outputs = ", ".join(f"{quote(y.name)} {type_text(y)}" for y in row.outputs)
        inputs = ", ".join(operand(row, *pair) for pair in zip(row.inputs, row.values, strict=True))
        rest = [
            f"{outputs} <- {inputs}",
            name,
            attributes,
            f"in {row.graph}" if several_graphs else "",
        ]
        numbers = [_amount(row.parameters), _amount(row.macs)]
        return [str(row.index), row.op, *numbers, "  ".join(filter(None, rest))]

    macs = "MACs/sample" if at_batch_1 else "MACs"
    header = ["#", "operator", "parameters", macs, "outputs <- inputs, attributes"]
    terminal.table(map(line, rows), header, right=(0, 2, 3))


def _compact(value: object) -> str:
    """A long list, such as one with an entry for each node of a tree, is shown by its length."""
    if isinstance(value, list) and len(value) > LONGEST_LIST:
        return f"[{len(value):,} values]"
    return str(value).replace(", ", ",")


def _show_weights(rows: Iterable[WeightSummary]) -> None:
    def line(row: WeightSummary) -> list[str]:
        zeros = "-" if row.zero_share is None else f"{row.zero_share:.1%}"
        name = quote(row.name)
        for number, word in ((row.nan_count, "NaN"), (row.inf_count, "inf")):
            if number:
                name += f"  ({number:,} {word})"
        figures = [terminal.number(figure) for figure in (row.min, row.max, row.mean)]
        return [type_text(row), f"{row.bytes:,}", *figures, zeros, name]

    header = ["type", "bytes", "min", "max", "mean", "zeros", "name"]
    terminal.table(map(line, rows), header, right=(1, 2, 3, 4, 5))
