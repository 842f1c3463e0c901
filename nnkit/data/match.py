"""Match the values in files and folders to a model's inputs or outputs, and name its results."""

import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.data.npy import Value, as_key, unreadable
from nnkit.data.read import Labelled, is_table, read_values
from nnkit.graph.dtypes import FLOAT32, Array, is_float
from nnkit.graph.tensor import Tensor
from nnkit.runtime.inputs import described, in_order
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.hints import advise
from nnkit.support.log import note_no_effect, note_once
from nnkit.support.text import count, quote, series

if TYPE_CHECKING:
    from nnkit.graph.maps import MapTable


class InputMatcher:
    """Named values go to their tensors, and the others to the remaining tensors in order.

    The `overridable` inputs are among `by_name`, and take only values that name them. `numbered`
    is what a folder's input_0.pb and so on stand for, if that is more than the `tensors`.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor],
        by_name: Mapping[str, Tensor],
        noun: str,
        overridable: Collection[Tensor] = (),
        numbered: Sequence[Tensor] | None = None,
    ) -> None:
        self.tensors, self.by_name, self.noun = tensors, by_name, noun
        self._overridable, self._numbered = overridable, numbered or tensors
        self.files: list[Path] = []
        self._named: dict[Tensor, Value] = {}
        self._unnamed: list[Value] = []
        self._numbers: list[str] = []  # of the files named like input_3.pb that go by their order

    def add_path(self, path: Path, name: str | None = None) -> None:
        try:
            entries = sorted(path.iterdir())
        except (OSError, ValueError):  # reading it will say what is wrong
            if name is None and (number := self._number(path)):
                self._numbers.append(number)
            self.add(self._read(path, name), name, str(path))
            return
        if name is not None:
            hint = "name a file in it, or give the folder without a name"
            raise unreadable(str(path), f"is a folder, and no value for {quote(name)}", hint)
        self._add_folder(path, entries)

    def add(self, value: Value, name: str | None = None, source: str = "") -> None:
        """`value` may be a dict of several. `source` is where it comes from."""
        if name is None and is_table(value) and (arrays := self._named_columns(value)):
            for tensor, array in arrays.items():
                self._assign(tensor, array)
        elif isinstance(value, dict) and not self._is_map(value, name):
            self._add_several(self._with_sequences(value), name, source)
        elif name is None and self._overrides(value):
            self._assign(self.by_name[value.name], value)
        elif name is None:
            self._unnamed.append(value)
        else:
            in_order({name: value}, self.tensors, self.by_name, self.noun)
            self._assign(self.by_name[name], value)

    def _named_columns(self, table: Value) -> dict[Tensor, Value]:
        """The arrays of the tensors that a table's header names."""
        from nnkit.data.tables.columns import named_columns, read_whole

        columns = named_columns(table, self.by_name)
        return read_whole(table, columns, {})[0] if columns else {}

    def _is_map(self, value: dict[str, Value], name: str | None) -> bool:
        """Whether a JSON object is the value of one map, and not values by name."""
        tensors = [self.by_name.get(name)] if name else self.tensors
        is_flat = all(isinstance(item, str | int | float) for item in value.values())
        return is_flat and bool(tensors) and all(x is not None and x.holds_maps for x in tensors)

    def _overrides(self, value: Value) -> bool:
        return isinstance(value, Labelled) and self.by_name.get(value.name) in self._overridable

    def values(self) -> dict[Tensor, Value]:
        free = [tensor for tensor in self.tensors if tensor not in self._named]
        if len(self._unnamed) > len(free):
            are_samples = self.noun == "input" and len(self.tensors) == 1 < len(self.files)
            cure = advise("each", "for many samples use {}; ") if are_samples else ""
            if isinstance(self._unnamed[-1], int | float):
                cure = "join an option's numbers with commas, and write an array as [1,2]; "
            raise self._too_many(f"{len(self._unnamed) + len(self._named)} were given", cure)
        claims = self._claims(self._unnamed, free)
        others = iter(tensor for tensor in free if tensor not in claims)
        places = [claim or next(others) for claim in claims]
        if places != free[: len(places)]:
            note_once(f".pb files went to the {self.noun}s that they name, not by their order")
        numbers = self._numbers
        if None in claims and sorted(numbers) == numbers != sorted(numbers, key=int):
            message = f"the files are in a shell's order, with {self.noun}_10 before {self.noun}_2"
            raise UsageError.of("usage", message, "give their folder instead")
        return self._named | {x: _bare(v, x) for x, v in zip(places, self._unnamed, strict=True)}

    def _read(self, path: Path, name: str | None = None) -> Value:
        self.files.append(path)
        takers = [self.by_name[name]] if name and name in self.by_name else self.tensors
        sizes = [x.size * x.dtype.itemsize for x in takers if x.is_static and x.dtype is not None]
        return read_values(path, sizes)

    def _number(self, path: Path) -> str | None:
        found = re.fullmatch(rf"{self.noun}_([0-9]{{1,9}})(\.\w+)?", path.name, re.IGNORECASE)
        return found[1] if found else None

    def _assign(self, tensor: Tensor, value: Value) -> None:
        if tensor in self._named:
            message = f"{self.noun} {quote(tensor.name)} is given twice"
            raise UsageError.of(f"{self.noun}-count", message)
        self._named[tensor] = _bare(value, tensor)

    def _too_many(self, given: str, cure: str = "") -> UsageError:
        message = f"the model has {count(len(self.tensors), self.noun)}, and {given}"
        hint = f"{cure}its {self.noun}s: {described(self.tensors)}"
        return UsageError.of(f"{self.noun}-count", message, hint)

    def _claims(self, values: Sequence[Value], free: Sequence[Tensor]) -> list[Tensor | None]:
        """For each value, the free tensor that it alone names."""
        named = [self.by_name.get(v.name) if isinstance(v, Labelled) else None for v in values]
        return [x if x in free and named.count(x) == 1 else None for x in named]

    def _add_several(self, values: dict[str, Value], name: str | None, source: str) -> None:
        if not values:
            raise unreadable(source, "holds no arrays")
        if name is not None:
            if name not in values and len(values) > 1:
                reason = f"holds {count(len(values), 'array')}, and none is {quote(name)}"
                raise unreadable(source, reason, f"it has {series(map(quote, values))}")
            self._assign(self.by_name[name], values.get(name, next(iter(values.values()))))
            return
        # np.savez calls its unnamed arrays arr_0, arr_1...
        unnamed = {k for k in values.keys() - self.by_name if re.fullmatch(r"arr_[0-9]{1,9}", k)}
        self._unnamed += [values[key] for key in sorted(unnamed, key=lambda key: int(key[4:]))]
        for key in [key for key in values if key not in unnamed]:
            in_order({key: None}, self.tensors, self.by_name, self.noun)
            self._assign(self.by_name[key], values[key])

    def _with_sequences(self, values: dict[str, Value]) -> dict[str, Value]:
        """`run -o y.npz` writes a sequence as y[0], y[1]..."""
        values = dict(values)
        for name in [name for name, x in self.by_name.items() if x.is_sequence]:
            if name not in values and f"{name}[0]" in values:
                items = values[name] = []
                while (key := f"{name}[{len(items)}]") in values:
                    items.append(values.pop(key))
        return values

    def _add_folder(self, folder: Path, entries: list[Path]) -> None:
        """As in ONNX's test_data_set_0: input_0.pb and so on. Or else files named for tensors."""
        numbered = [(int(n), file) for file in entries if (n := self._number(file))]
        if not numbered:
            named = [file for file in entries if file.stem in self.by_name and file.is_file()]
            if not named:
                raise self._no_data_set(folder, entries)
            for file in named:
                self.add(self._read(file, file.stem), file.stem, str(file))
            return
        values = [self._read(file) for _, file in numbered]
        claims = self._claims(values, [*self.tensors, *self._overridable])
        for (number, file), value, claim in zip(numbered, values, claims, strict=True):
            if claim is None and number >= len(self._numbered):
                raise self._too_many(f"{quote(folder)} has {file.name}")
            tensor = claim or self._numbered[number]
            if isinstance(value, dict):
                self.add(value, tensor.name, str(file))
            else:
                self._assign(tensor, value)

    def _no_data_set(self, folder: Path, entries: list[Path]) -> UsageError:
        hint = "name a file in it"
        if self.noun == "input":
            hint += advise("each", ", or run on each of its files with {}")
        if sets := [entry for entry in entries if entry.name.startswith("test_data_set")]:
            hint = f"did you mean {quote(sets[0])}?"
        message = f"{quote(folder)} is a folder with no {self.noun}_0.pb or {self.noun}_0.npy"
        return UsageError.of("missing-file", message, hint)


def real_values(tensor: Tensor, output: Any) -> Any:
    """A quantised output in float32. Any other stays as it is."""
    if tensor.quant is None or not isinstance(output, np.ndarray) or is_float(output.dtype):
        return output
    from nnkit.graph.quantization import QuantParams

    return QuantParams(tensor.quant, output.dtype).real(output).astype(FLOAT32)


def named_arrays(
    tensors: Sequence[Tensor], outputs: Sequence[Any], dequantize: bool = False
) -> dict[str, Array]:
    """Each array under a name of its own. A sequence gives `name[0]`..., an empty optional none.

    Maps give one matrix, whose columns `map_keys` names.
    """

    def leaves(name: str, value: Any) -> Iterator[tuple[str, Array]]:
        if isinstance(value, list):
            for position, item in enumerate(value):
                yield from leaves(f"{name}[{position}]", item)
        elif value is not None:
            yield name, value

    found: dict[str, Array] = {}
    if not any(tensor.quant for tensor in tensors):
        note_no_effect("no output has a scale and a zero point", dequantize=dequantize)
    for tensor, output in zip(tensors, outputs, strict=True):
        value = real_values(tensor, output) if dequantize else output
        if gives_maps(tensor, value):
            value = map_table(tensor, value).values
        for name, array in leaves(tensor.name, value):
            found[free_key(name, found)] = array
    return found


def map_keys(tensors: Sequence[Tensor], outputs: Sequence[Any]) -> dict[str, list[Any]]:
    """The keys of the outputs that are maps, by the names that `named_arrays` gives those."""
    maps = ((y, value) for y, value in zip(tensors, outputs, strict=True) if gives_maps(y, value))
    return {as_key(y.name): map_table(y, value).keys for y, value in maps}


def gives_maps(tensor: Tensor, output: Any) -> bool:
    """Whether an output is a map or a sequence of maps. The model may not have declared it so."""
    if isinstance(output, list) and output:
        return isinstance(output[0], dict)
    return tensor.holds_maps and not isinstance(output, np.ndarray)


def map_table(tensor: Tensor, output: Any) -> "MapTable":
    from nnkit.graph.maps import MapTable

    try:
        return MapTable.of(output, FLOAT32 if tensor.dtype is None else tensor.dtype)
    except ValueError as error:
        message = f"output {quote(tensor.name)} has {error}, which make no table"
        raise Unsupported.of("unsupported", message) from None


def free_key(name: str, taken: Container[str]) -> str:
    key = as_key(name)
    while key in taken:
        key += "'"
    return key


def _bare(value: Value, tensor: Tensor) -> Value:
    """The value without the name that its file gives it, and a table as the tensor's array."""
    if is_table(value):
        from nnkit.data.tables.columns import match_columns, read_whole

        arrays, _ = read_whole(value, match_columns(value, {tensor.name: tensor}, tensor), {})
        return arrays[tensor]
    return value.value if isinstance(value, Labelled) else value
