"""Shrink a model while a fault still shows, and write the result with its inputs."""

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.analysis.reduce.case_files import write_case
from nnkit.analysis.reduce.parts import Parts
from nnkit.analysis.reduce.probes import Finding, Probe
from nnkit.analysis.reduce.search import Search
from nnkit.analysis.reduce.values import record_values
from nnkit.formats.encoded import Encoded
from nnkit.formats.excerpt.source_file import SourceFile
from nnkit.graph.dims import shapes_differ
from nnkit.graph.dtypes import Array
from nnkit.graph.model import Model, Node
from nnkit.runtime.inputs import described
from nnkit.support.errors import Error, Unsupported, UsageError
from nnkit.support.files import partial_path, writing
from nnkit.support.hints import advise
from nnkit.support.log import note

# Hears of each trial: its number, how many operators it had, and whether they showed the fault.
Progress = Callable[[int, int, bool], None]


@dataclass(frozen=True)
class Reduction:
    """What `reduce` wrote, and the fault that it shows."""

    path: Path
    inputs: list[Path]
    finding: Finding  # as the reduced model shows it
    command: str  # that shows it again
    operators: dict[str, int]  # how many of each kind are left
    source_operator_count: int
    trials: int
    confirmed: bool  # whether the files that were written showed it once more

    @property
    def operator_count(self) -> int:
        return sum(self.operators.values())


def reduce_model(
    model: Model,
    inputs: Sequence[Any],
    out: Path,
    probe: Probe,
    *,
    lenient: bool = False,
    protected: Sequence[Path] = (),
    progress: Progress = lambda trial, operators, shows: None,
) -> Reduction:
    """Write to `out` the fewest of the main graph's operators in which `probe` finds the fault.

    Raises an Error with the code `no-fault` if the whole model shows none. No file that is
    `protected` is overwritten.
    """
    _require_arrays(model, inputs)
    trials = _Trials(model, inputs, probe, lenient, progress)
    if (first := trials.examine(None)) is None:
        hint = "no file was written; give the inputs and options with which you saw the fault"
        raise Error.of("no-fault", f"there is nothing to reduce: {probe.no_fault}", hint)
    findings: dict[tuple[Node, ...], Finding] = {}

    def severity(nodes: tuple[Node, ...]) -> float | None:
        if (found := trials.examine(nodes, like=first)) is None:
            return None
        findings[nodes] = found
        return found.severity

    parts = trials.parts()
    kept = Search(parts.nodes, parts.complete, severity, first.kind == "difference").run()
    if first.kind == "check" and len(findings) == trials.count - 1 > 0:
        _note_if_always_failing(trials, kept, first)
    files = write_case(out, *trials.encode(kept if kept in findings else None, out.name), protected)
    again = probe.examine(files)
    confirmed = again is not None and _is_same(again, first)
    if not confirmed:
        note("the fault did not show again in the files that were written, so it comes and goes")
    return Reduction(
        files.model,
        files.inputs,
        again if again and confirmed else findings.get(kept, first),
        probe.command_line(files),
        dict(Counter(node.kind for node in kept)),
        len(parts.nodes),
        trials.count,
        confirmed,
    )


def _require_arrays(model: Model, inputs: Sequence[Any]) -> None:
    pairs = list(zip(model.inputs, inputs, strict=True))
    if missing := [x for x, value in pairs if value is None]:
        hint = advise("random", "{} makes them up")
        raise UsageError.of("missing-input", f"no value is given for {described(missing)}", hint)
    if others := [x for x, value in pairs if not isinstance(value, np.ndarray)]:
        message = f"a reduced model's inputs are .npy files, which cannot hold {described(others)}"
        raise Unsupported.of("unsupported", message)


def _is_same(found: Finding, first: Finding) -> bool:
    return (found.kind, found.identity) == (first.kind, first.identity)


class _Trials:
    """Writes the whole model or a part of it to a temporary folder, and has the probe judge it."""

    def __init__(
        self, model: Model, inputs: Sequence[Array], probe: Probe, lenient: bool, progress: Progress
    ) -> None:
        self._model, self._inputs, self._source = model, inputs, SourceFile(model)
        self._probe, self._lenient, self._progress = probe, lenient, progress
        self._parts: Parts | None = None
        self.count = 0

    def parts(self) -> Parts:
        if self._parts is None:
            values = record_values(self._model, self._inputs, self._probe.backends, self._lenient)
            self._parts = Parts(self._model, values)
        return self._parts

    def encode(self, nodes: Sequence[Node] | None, name: str) -> tuple[Encoded, list[Array]]:
        """The file of these nodes, and its inputs. None is the whole model."""
        source = self._source
        if nodes is None and source.number == 0 and (wiring := source.wiring(self._model)):
            inputs = [self._inputs[position] for position in wiring.inputs]
            declared = zip((x.shape for x in source.graph.inputs), inputs, strict=True)
            if not any(
                shape is not None and shapes_differ(shape, x.shape) for shape, x in declared
            ):
                return source.whole(name), inputs
        part, inputs = self.parts().cut(self.parts().nodes if nodes is None else nodes)
        encoded, wiring = source.excerpt(part, name)
        return encoded, [inputs[position] for position in wiring.inputs]

    def examine(self, nodes: Sequence[Node] | None, like: Finding | None = None) -> Finding | None:
        """What these nodes show. With `like`, any other fault counts as none."""
        if nodes is not None and not any(node.outputs for node in nodes):
            return None
        with partial_path(Path(tempfile.gettempdir())) as folder:
            path = folder / f"model.{self._model.format}"
            with writing(folder):
                folder.mkdir(0o700)
            case = write_case(path, *self.encode(nodes, path.name))
            try:
                found = self._probe.examine(case)
            except Error:
                if like is None:
                    raise
                found = None
        if found and like and not _is_same(found, like):
            found = None
        self.count += 1
        self._progress(self.count, len(nodes or self._model.graph.nodes), found is not None)
        return found


def _note_if_always_failing(trials: _Trials, kept: Sequence[Node], first: Finding) -> None:
    """Every trial has failed. A mistyped command would do that, so try an unrelated operator."""
    parts, kinds = trials.parts(), {node.kind for node in kept}
    others = (node for node in reversed(parts.nodes) if node.kind not in kinds and node.outputs)
    if (other := next(others, None)) and trials.examine(parts.complete([other]), like=first):
        note(f"the command also fails on {other.label} alone, so it may fail on any model")
