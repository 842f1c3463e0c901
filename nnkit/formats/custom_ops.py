"""Give a model the user's definitions of operators, from objects or from Python files."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from nnkit.graph.custom_op import CustomOp
from nnkit.graph.model import Model, Node
from nnkit.support.errors import Error, UsageError
from nnkit.support.files import read_file
from nnkit.support.log import note, note_no_effect
from nnkit.support.text import describe_exception, quote, series

OpSource: TypeAlias = CustomOp | str | os.PathLike[str]
Ops: TypeAlias = OpSource | Sequence[OpSource] | None


def load_ops(ops: Ops) -> list[CustomOp]:
    """The definitions that the keyword `ops` gives. Each file among them is run, once."""
    by_name: dict[str, CustomOp] = {}
    for source in dict.fromkeys(_listed(ops)):
        for op in [source] if isinstance(source, CustomOp) else _run_file(Path(source)):
            if by_name.setdefault(op.name, op) is not op:
                message = f"the custom operator {quote(op.name)} is defined twice"
                raise UsageError.of("custom-op", message, "give one definition of each name")
    return list(by_name.values())


def ops_files(ops: Ops) -> list[Path]:
    return [Path(source) for source in _listed(ops) if not isinstance(source, CustomOp)]


def _listed(ops: Ops) -> list[OpSource]:
    listed: list[object] = list(ops) if isinstance(ops, list | tuple) else [ops] if ops else []
    sources = []
    for each in listed:
        if not isinstance(each, CustomOp | str | os.PathLike):
            message = f"ops is a list of nnkit.CustomOp or of paths, not a {type(each).__name__}"
            raise UsageError.of("usage", message)
        sources.append(each)
    return sources


def _run_file(path: Path) -> list[CustomOp]:
    """The operators among a file's variables, and in its lists.

    The file is not imported: that would keep the module for the next session, and might take
    bytecode from before an edit.
    """
    source, module = bytes(read_file(path)), ModuleType(f"nnkit_ops_{os.urandom(8).hex()}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # `dataclass` looks for it there
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Error:
        raise
    except (Exception, SystemExit) as error:
        summary, place = describe_exception(error)
        message = f"the file of operators {quote(path)} raised {summary}"
        raise UsageError.of("custom-op", message, details=[place] if place else []) from error
    finally:
        del sys.modules[module.__name__]
    values = (x if isinstance(x, list | tuple) else [x] for x in vars(module).values())
    if found := [op for items in values for op in items if isinstance(op, CustomOp)]:
        return found
    hint = 'assign each to a variable: scale = nnkit.CustomOp("com.example.Scale", ...)'
    raise UsageError.of("custom-op", f"{quote(path)} defines no operator", hint)


def with_ops(model: Model, ops: Ops) -> Model:
    """A copy of the model that has these definitions too, or the model itself if there are none."""
    given = {op.name: op for op in load_ops(ops)}
    return replace(model, ops=model.ops | given) if given else model


def is_standard(model: Model, node: Node) -> bool:
    """Whether the model's format says what the operator means, so that no definition can."""
    if node.domain or model.format in ("circle", "tflite"):
        return not node.domain
    if model.format == "onnx":
        from nnkit.formats.onnx.checks import first_opset

        return first_opset(node.op) is not None
    from nnkit.ops.core.registry import OPERATORS, full_name

    return full_name(node.op) in OPERATORS and node.op != "Custom"


def name_to_define(model: Model, node: Node) -> str:
    return node.kind if model.format == "onnx" else node.op


def definition_of(model: Model, node: Node) -> CustomOp | None:
    """The user's definition of an operator. It may also have the name that `inspect` shows."""
    if not model.ops:
        return None
    found = model.ops.get(name_to_define(model, node)) or model.ops.get(node.kind)
    return None if found is None or is_standard(model, node) else found


def note_idle_ops(*models: Model) -> None:
    """Tell the user if the models use none of their definitions, or one names a standard node."""
    if not (names := list(models[0].ops)) or any(model.functions for model in models):
        return
    nodes = [(m, node) for m in models for graph in m.all_graphs() for node in graph.nodes]
    used = {op.name for model, node in nodes if (op := definition_of(model, node))}
    for kind in dict.fromkeys(n.kind for _, n in nodes if n.kind in names and n.kind not in used):
        note(f"{quote(kind)} is a standard operator here, so it keeps its own meaning")
    listed = series(map(quote, names), "or")
    note_no_effect(f"the model has no custom operator named {listed}", ops=not used)
