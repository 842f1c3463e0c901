"""`inspect`: say what a model holds, and draw it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from nnkit.analysis.inspection.inspector import Inspector
from nnkit.analysis.inspection.result import Inspection
from nnkit.formats.custom_ops import Ops, note_idle_ops, ops_files, with_ops
from nnkit.formats.load import Source, load
from nnkit.formats.signatures import with_signature
from nnkit.support.files import output_file, refuse_overwrite
from nnkit.targets.names import find_target
from nnkit.validation.shape_args import Sizes, adapt_to_shapes
from nnkit.validation.validate import validate


def inspect(
    model: Source,
    *,
    nodes: bool = False,
    tensors: bool = False,
    target: str | None = None,
    diff: Source | None = None,
    shapes: Sizes | None = None,
    html: str | os.PathLike[str] | BinaryIO | None = None,
    signature: str | None = None,
    lenient: bool = False,
    ops: Ops = None,
) -> Inspection:
    """Say what a model holds. It works on invalid models and unknown operators too.

    nodes    Also list every operator, with its shapes, parameters and cost.
    tensors  Also list the weights, with their range, mean and zeros.
    target   Also say whether this runtime runs it, and for "tflite-micro", in how large an arena.
    diff     Also say what changes from this model to that one. `shapes` is for both.
    html     A path or a binary file, to draw the graph in as one offline page.

    The other keywords are those of `validate` and `Session`.
    """
    if target is not None:
        find_target(target)
    stored = with_ops(load(model), ops)
    note_idle_ops(stored)
    second = None if diff is None else with_ops(load(diff), list(stored.ops.values()))
    model = adapt_to_shapes(with_signature(stored, signature), shapes, lenient)
    inspector = Inspector(model, shapes, lenient)
    if html is not None:
        from nnkit.analysis.page import render_page

        page = render_page(inspector, validate(model, shapes=shapes, lenient=lenient).faults)
        read = [x.path for x in (model, second) if x and x.path]
        _write_page(page.encode(), html, [*read, *ops_files(ops)])
    result = inspector.summary()
    if target is not None:
        from nnkit.analysis.inspection.target_summary import target_summary

        report = validate(model, shapes=shapes, target=target, lenient=lenient)
        result = replace(result, target=target_summary(stored, target, report, bool(shapes)))
    if second is not None:
        from nnkit.analysis.inspection.diff import diff_models

        other = with_signature(second, signature if second.signatures else None)
        other = adapt_to_shapes(other, shapes, lenient)
        result = replace(result, diff=diff_models(inspector, Inspector(other, shapes, lenient)))
    return replace(
        result,
        nodes=inspector.node_summaries() if nodes else None,
        tensors=inspector.weight_summaries() if tensors else None,
    )


def _write_page(page: bytes, to: str | os.PathLike[str] | BinaryIO, read: list[Path]) -> None:
    if isinstance(to, str | os.PathLike):
        refuse_overwrite([Path(to)], read)
        with output_file(Path(to)) as file:
            file.write(page)
    else:
        to.write(page)
