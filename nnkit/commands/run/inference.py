"""One inference of `nnkit run`: from the values given, to named outputs and their report."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from nnkit.commands import terminal
from nnkit.commands.run import report
from nnkit.data import read_inputs
from nnkit.data.match import map_keys, named_arrays

if TYPE_CHECKING:
    from nnkit.analysis.carried_inputs import CarriedInputs
    from nnkit.analysis.compare.tolerance import Difference
    from nnkit.data.labels import Labels, Names
    from nnkit.data.npy import Value
    from nnkit.data.pixel_options import Pixels
    from nnkit.graph.dtypes import Array
    from nnkit.graph.model import Model
    from nnkit.graph.names import NamePair
    from nnkit.graph.tensor import Tensor
    from nnkit.runtime.model_source import ModelSource
    from nnkit.runtime.session import Session

    Checks = list[tuple[str, Difference]]

Values: TypeAlias = "dict[Tensor, Value]"


class Recipe(NamedTuple):
    """The options that decide the outputs' values, beside the model and the inputs."""

    backend: str
    signature: str | None
    tensor: Sequence[str]
    shape: Sequence[str]
    random_seed: int | None
    padding: bool
    lenient: bool
    pixels: Pixels | None
    dequantize: bool
    device: str | None = None
    signature_names: bool = False
    carry: Sequence[str] = ()
    sample_rate: int | None = None

    def __str__(self) -> str:
        """The text in a result's digest. An option with a default is in it only if it is set."""
        defaults = self._field_defaults
        options = [
            f"{name}={value!r}"
            for name, value in self._asdict().items()
            if name not in defaults or value != defaults[name]
        ]
        return f"Recipe({', '.join(options)})"


class Reporting(NamedTuple):
    """The options that decide how the outputs are shown and checked."""

    top: int | None
    labels: Labels | None
    atol: float | None
    rtol: float | None
    as_json: bool
    stdout_is_taken: bool  # by the outputs themselves


class Record(NamedTuple):
    """The values for one call, and what goes with them to the outputs.

    place     Names the call among many: ("record", 3).
    rows      How many rows of a table, or pieces of sound, the call is for.
    kept      The columns to pass along, each with a cell for each row.
    expected  The outputs that the stream itself says it should give.
    margins   Of a piece of sound: how many samples of overlap precede it, and of padding follow.
    """

    values: Values
    place: tuple[str, int | str] | None = None
    rows: int | None = None
    kept: Mapping[str, Sequence[Any]] = {}
    expected: Mapping[Tensor, Value] = {}
    margins: tuple[int, int] = (0, 0)


class Result(NamedTuple):
    """A call's outputs as the session gives them, and as arrays by name."""

    record: Record
    outputs: list[Any]
    arrays: dict[str, Array]


class RunJob:
    """A session with the options of one `nnkit run`, for each of that command's calls."""

    def __init__(
        self, session: Session, source: ModelSource, recipe: Recipe, reporting: Reporting
    ) -> None:
        self.session, self.recipe, self.reporting = session, recipe, reporting
        self.interface, self.source = session.interface, source
        self.use = read_inputs.OptionUse(is_random=recipe.random_seed is not None)
        self._has_header = False
        self._first_values: dict[str, Value] = {}  # of the carried inputs, as last given
        self._makers: dict[Model, CarriedInputs] = {}
        self._length = 0  # of a carried state that grows, as far as made-up inputs need it

    def files(self) -> list[Path]:
        """What the command reads, beside its inputs."""
        labels, source = self.reporting.labels, self.source
        return [*source.paths, *filter(None, [source.path, labels.path if labels else None])]

    def reset(self) -> None:
        """Return the model to its first state, with the values given for carried inputs."""
        self.session.reset()
        self._first_values, self._length = {}, 0

    def run(self, values: Values) -> list[Any]:
        """Run the model on these values, and return its outputs."""
        recipe, session = self.recipe, self.session
        self.use.add(self.interface, values)
        if overridden := read_inputs.Given(values, []).overridden(self.interface):
            session = session.view(overridden)
            # Only ONNX has defaults, and there each input has a name of its own.
            by_name = session.interface.inputs_by_name()
            values = {by_name[x.name]: value for x, value in values.items()}
        # A file for a carried input is its first value, and does not replace it at every record.
        carried = session.interface.carried
        values = {
            x: value
            for x, value in values.items()
            if x not in carried or self._first_values.get(x.name) is not value
        }
        self._first_values |= {x.name: values[x] for x in carried if x in values}
        inputs = read_inputs.call_inputs(
            session.interface,
            read_inputs.Given(values, []),
            recipe.shape,
            random_seed=None if carried else recipe.random_seed,
            padding=recipe.padding,
            lenient=recipe.lenient,
            pixels=recipe.pixels,
            loaded=lambda: session.model,
            sample_rate=recipe.sample_rate,
        )
        if carried and recipe.random_seed is not None:
            inputs = self._completed(session, inputs, recipe.random_seed)
        return session.run(inputs)

    def _completed(self, session: Session, inputs: list[Value], seed: int) -> list[Value]:
        """The inputs, with the missing ones made up to suit the carried state's present length."""
        from nnkit.analysis.carried_inputs import CarriedInputs
        from nnkit.runtime.carry import carried_pairs
        from nnkit.validation.shape_args import chosen_shapes

        model, recipe = session.model, self.recipe
        if model not in self._makers:
            pairs = carried_pairs(session.source.model(), model, session.carry)
            chosen = chosen_shapes(model, recipe.shape)
            self._makers[model] = CarriedInputs(model, pairs, chosen, seed, recipe.lenient)
        given = {x: v for x, v in zip(model.inputs, inputs, strict=True) if v is not None}
        call = self._makers[model].complete(given, self._length)
        self._length = call.past + call.new
        return [call.values.get(x) for x in model.inputs]

    def name_outputs(self, outputs: list[Any]) -> dict[str, Array]:
        arrays = named_arrays(self.interface.outputs, outputs, self.recipe.dequantize)
        if self.reporting.labels:  # those that do not fit are refused before anything is written
            self.reporting.labels.by_output(arrays)
        return arrays

    def report(
        self,
        outputs: list[Any],
        arrays: dict[str, Array],
        is_written: bool,
        expected: Values,
        place: tuple[str, int | str] | None = None,
    ) -> bool:
        """Show the outputs, and return whether they are as expected.

        `place` names a call among many: ("record", 3).
        """
        tensors, how, dequantize = self.interface.outputs, self.reporting, self.recipe.dequantize
        keys = map_keys(tensors, outputs)
        labels: dict[str, Names] = {name: dict(enumerate(map(str, keys[name]))) for name in keys}
        labels |= how.labels.by_output(arrays) if how.labels else {}
        names = report.name_pairs(self.interface)
        checks: Checks = []
        if expected:
            from nnkit.commands.run.expect import compare_with_expected

            checks = compare_with_expected(
                tensors, outputs, expected, how.atol, how.rtol, dequantize
            )
        ok = all(difference.ok for _, difference in checks)
        if how.as_json:
            with_values = not (is_written or how.top)
            rows = [
                report.output_row(name, y, with_values, how.top, labels.get(name), keys.get(name))
                | report.name_fields(name, names)
                for name, y in arrays.items()
            ]
            write = terminal.write_json_line if place else terminal.write_json
            write(
                ok,
                **dict([place] if place else []),
                **self.backend_fields(),
                outputs=rows,
                expected=[
                    {"name": name, **vars(difference), **report.name_fields(name, names)}
                    for name, difference in checks
                ],
            )
        else:
            self._show(arrays, names, labels, keys, is_written, checks, place)
        sys.stdout.flush()
        return ok

    def backend_fields(self) -> dict[str, Any]:
        return {
            "backend": self.recipe.backend,
            "device": self.session.device_name,
            "fallbacks": self.session.fallbacks,
        }

    def _show(
        self,
        arrays: dict[str, Array],
        names: dict[str, NamePair],
        labels: dict[str, Names],
        keys: dict[str, list[Any]],
        is_written: bool,
        checks: Checks,
        place: tuple[str, int | str] | None,
    ) -> None:
        top, to = self.reporting.top, sys.stderr if self.reporting.stdout_is_taken else None
        others = {name: other for name, pair in names.items() if (other := pair.other_than(name))}

        def table(
            rows: Iterable[Sequence[str]], header: Sequence[str], right: Sequence[int] = ()
        ) -> None:
            if others:
                rows = ([*row, others.get(row[0], "")] for row in rows)
                header = [
                    *header,
                    "tensor name" if self.recipe.signature_names else "signature name",
                ]
            if place:
                rows, header = ([str(place[1]), *row] for row in rows), [place[0], *header]
                right = [column + 1 for column in right]
            terminal.table(rows, header, right, to=to, continued=self._has_header)
            self._has_header = True

        if top:
            report.show_top(arrays, top, labels, show=table)
        elif not is_written:
            report.show_outputs(arrays, keys, show=table)
        where = f"{place[0]} {place[1]}: " if place else ""
        for name, difference in checks:
            verdict = ("matches", "green") if difference.ok else ("differs", "bold red")
            label = f"{name} ({others[name]})" if name in others else name
            terminal.write(f"{where}{label} ", verdict, f": {difference.summary}", to=to)
