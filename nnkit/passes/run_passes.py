"""Run a list of passes, and write the graph after each where `$NNKIT_DUMP_GRAPHS` asks for it."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.graph.model import Graph
from nnkit.graph.tensor import Tensor
from nnkit.support.files import writing
from nnkit.support.text import plain, quote

Pass = tuple[str, Callable[[Graph], Graph]]  # a name for the dump's file, and the rewrite

MAX_SHOWN = 8  # a constant with more elements is shown by its type alone

_runs = count(1)


class PassRunner:
    """One run of a pipeline. Its dumps go to a new folder, such as `001-compile-x7k2/`."""

    def __init__(self, pipeline: str) -> None:
        self._folder: Path | None = None
        self._steps = count()
        if chosen := os.environ.get("NNKIT_DUMP_GRAPHS"):
            with writing(Path(chosen)):
                Path(chosen).mkdir(parents=True, exist_ok=True)
                prefix = f"{next(_runs):03}-{pipeline}-"
                self._folder = Path(tempfile.mkdtemp(prefix=prefix, dir=chosen))

    def run(self, graph: Graph, passes: Iterable[Pass]) -> Graph:
        for name, rewrite in passes:
            graph = rewrite(graph)
            self.dump(name, graph)
        return graph

    def dump(self, name: str, graph: Graph) -> None:
        """Write the graph as the next numbered file. `name` must not come from a model."""
        if self._folder is not None:
            path = self._folder / f"{next(self._steps):02}-{name}.txt"
            with writing(path):
                path.write_text("\n".join(_lines(graph, {})) + "\n", "utf-8", "backslashreplace")


def _lines(graph: Graph, numbers: dict[Tensor, int]) -> Iterator[str]:
    """A line for each node. Tensors are numbered, since their names may be empty or repeat."""

    def used(x: Tensor | None) -> str:
        if x is None:
            return "_"
        if x.constant is None:
            return f"%{numbers.setdefault(x, len(numbers))}"
        is_small = x.is_fixed and x.is_static and x.size <= MAX_SHOWN and not x.stays_on_host
        values = f" {x.constant.peek().tolist()}" if is_small else ""
        return f"const {plain(x.type_text)}{values}"

    def defined(x: Tensor) -> str:
        name = f" {quote(x.name)}" if x.name else ""
        return f"{used(x)}{name}: {plain(x.type_text)}{' quantised' if x.quant else ''}"

    yield f"inputs {', '.join(map(defined, graph.inputs))}"
    for node in graph.nodes:
        attrs = [f"{k}={_attribute(v)}" for k, v in node.attrs.items() if not isinstance(v, Graph)]
        arguments = ", ".join([*map(used, node.inputs), *attrs])
        yield f"{', '.join(map(defined, node.outputs))} = {node.op}({arguments})  # {node.label}"
        for name, value in node.attrs.items():
            if isinstance(value, Graph):
                yield f"  {name}:"
                yield from (f"    {line}" for line in _lines(value, numbers))
    yield f"outputs {', '.join(map(used, graph.outputs))}"


def _attribute(value: Any) -> str:
    is_large = isinstance(value, np.ndarray) and value.size > MAX_SHOWN
    return f"{value.dtype}{list(value.shape)}" if is_large else plain(str(value))
