"""Check a call's inputs against what the model declares, and convert them to its types."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from nnkit.graph.dims import Shape, Symbolic, differ, shapes_differ
from nnkit.graph.dtypes import (
    STRING,
    Array,
    DType,
    integer_range,
    is_float,
    is_integer,
    normalize_bools,
    type_name,
)
from nnkit.graph.tensor import MAPS, Tensor
from nnkit.support.errors import UsageError
from nnkit.support.hints import advise, is_given, join_hints, option
from nnkit.support.log import note_once
from nnkit.support.text import count, listing, quote, series, suggestion

if TYPE_CHECKING:
    from nnkit.graph.interface import Interface
    from nnkit.graph.model import Graph

V = TypeVar("V")


def described(tensors: Sequence[Tensor]) -> str:
    """The tensors' names and types, for a message."""
    return series(f"{quote(x.name)} {x.type_text}" for x in tensors) or "none"


def in_order(
    values: Mapping[str, V] | Sequence[V],
    tensors: Sequence[Tensor],
    by_name: Mapping[str, Tensor],
    noun: str,
) -> list[V | None]:
    """Values given by name or by position, one for each tensor. Those left out are None."""
    if not isinstance(values, Mapping):
        if len(values) > len(tensors):
            message = f"the model has {count(len(tensors), noun)}, and {len(values)} were given"
            raise UsageError.of(f"{noun}-count", message, f"its {noun}s: {described(tensors)}")
        return [*values, *[None] * (len(tensors) - len(values))]
    for name in values:
        if name not in by_name:
            hint = f"{suggestion(str(name), by_name)}its {noun}s: {described(tensors)}"
            own = {x.name for x in tensors}
            if others := [quote(other) for other in by_name if other not in own]:
                hint += f"; it also takes {series(others)}"
            raise UsageError.of(f"unknown-{noun}", f"the model has no {noun} {quote(name)}", hint)
    found = {by_name[name]: value for name, value in values.items()}
    if len(found) < len(values):
        note_once(f"an {noun} is given under two of its names, and the later value counts")
    return [found.get(tensor) for tensor in tensors]


def optional_inputs(graph: Graph) -> set[Tensor]:
    """The inputs that only optional operands read, which a caller may therefore leave out."""
    from nnkit.ops import OPERATORS

    optional: set[Tensor | None] = set()
    needed: set[Tensor | None] = set(graph.outputs)
    for node in graph.nodes:
        for position, tensor in enumerate(node.inputs):
            marks = OPERATORS[node.op].signature.operand(position).marks
            may_lack = "?" in marks and "*" not in marks and not node.subgraphs
            (optional if may_lack else needed).add(tensor)
    return {tensor for tensor in graph.inputs if tensor in optional and tensor not in needed}


def bind_inputs(interface: Interface, inputs: Any, shapes: Any, padding: bool) -> list[Any]:
    """Check a call's inputs, and give them in the model's order and in its types."""
    tensors, by_name = interface.inputs, interface.inputs_by_name()
    if not isinstance(inputs, list | tuple | Mapping):
        if len(tensors) != 1 or not isinstance(inputs, np.ndarray):
            message = f"inputs are a list or a dict of arrays, not a {type(inputs).__name__}"
            raise UsageError.of("usage", message, f"the inputs: {described(tensors)}")
        inputs = [inputs]
    values = in_order(inputs, tensors, by_name, "input")
    sizes = in_order(shapes or (), tensors, by_name, "input")
    missing = [
        x
        for x, value in zip(tensors, values, strict=True)
        if value is None and x not in interface.optional and not x.is_optional
    ]
    if missing:
        hint = join_hints("give a value for each input", advise("random", "{} makes them up"))
        raise UsageError.of("missing-input", f"no value is given for {described(missing)}", hint)
    bound = []
    for x, value, shape in zip(tensors, values, sizes, strict=True):
        try:
            bound.append(None if value is None else _fit_value(x, value, shape, padding))
        except UsageError as error:
            if x in interface.resizable:
                advise_resizing(error, x, shape or getattr(value, "shape", None))
            raise
    return bound


def advise_resizing(error: UsageError, x: Tensor, shape: Sequence[int] | None) -> None:
    """Add to the hint of a resizable input's wrong shape how to resize the input instead."""
    fault = error.faults[0]
    if fault.code == "input-shape" and shape is not None and len(shape) == x.rank:
        options = series(filter(None, [advise("lenient", "{}"), option("shapes")]))
        advice = f"with {options} the input is resized, as LiteRT allows"
        error.faults[0] = replace(fault, hint=join_hints(fault.hint, advice))


def is_raw(value: Any) -> bool:
    return isinstance(value, bytes | bytearray | memoryview)


def _fit_value(tensor: Tensor, value: Any, shape: Sequence[int] | None, padding: bool) -> Any:
    if tensor.holds_maps:
        return _fit_maps(tensor, value)
    if not tensor.is_sequence:
        return fit(tensor, value, shape, padding)
    if not isinstance(value, list | tuple):
        raise misfit(tensor, "input-type", f"a {type(value).__name__}", "pass a list of arrays")
    item = Tensor(tensor.name, tensor.dtype)  # their shapes may differ, whatever is declared
    return [fit(item, array, None, padding) for array in value]


def _fit_maps(tensor: Tensor, value: Any) -> Any:
    """A dict for a map, which may also come alone in a list; or a list of dicts for a sequence."""
    maps = value if isinstance(value, list | tuple) else [value]
    is_single = tensor.kind in MAPS
    if not all(isinstance(each, Mapping) for each in maps):
        wanted = "a dict, or in JSON an object" if is_single else "a list of dicts"
        raise misfit(tensor, "input-type", "something that is no map", f"give it {wanted}")
    if is_single and len(maps) != 1:
        raise misfit(tensor, "input-type", f"{len(maps)} maps", "it takes one sample at a time")
    fitted = [_fit_map(tensor, each) for each in maps]
    return fitted[0] if is_single else fitted


def _fit_map(tensor: Tensor, entries: Mapping[Any, Any]) -> dict[Any, Any]:
    values = [*entries.values()]
    is_text = tensor.dtype == STRING
    for key, value in entries.items():
        if not isinstance(value, str if is_text else int | float | np.number | np.bool_):
            raise misfit(tensor, "input-type", f"{quote(value)} for the key {quote(key)}")
    if values and not is_text:
        values = fit(Tensor(tensor.name, tensor.dtype), values, None, False).tolist()
    return dict(zip((_fit_key(tensor, key) for key in entries), values, strict=True))


def _fit_key(tensor: Tensor, key: Any) -> Any:
    """An integer may come as text, since JSON has no other keys."""
    try:
        if tensor.key_type != STRING:
            return int(key) if isinstance(key, str) else operator.index(key)
        if isinstance(key, str):
            return key
    except (TypeError, ValueError):
        pass
    raise misfit(tensor, "input-type", f"the key {quote(key)}")


def fit(tensor: Tensor, value: Any, shape: Sequence[int] | None, padding: bool) -> Array:
    """The value as an array of the input's type. It is copied only if need be."""
    if shape is not None and None in shape:
        shape = _complete_shape(tensor, value, shape)
    if isinstance(value, bytes | bytearray | memoryview):
        array = _from_bytes(tensor, memoryview(value), shape, padding)
    else:
        array = normalize_bools(value if type(value) is np.ndarray else _from_object(tensor, value))
        if array.dtype.kind in "OSUT" and (tensor.dtype is None or tensor.dtype == STRING):
            array = _strings(tensor, array)
        elif tensor.dtype is not None and array.dtype != tensor.dtype:
            array = converted(tensor, array, announce=hasattr(value, "dtype"))
        if shape is not None and tuple(shape) != array.shape:
            array = _from_bytes(tensor, np.ascontiguousarray(array).data, shape, padding)
    if array.shape != tensor.shape:
        check_shape(tensor, array.shape)
    return array


def _complete_shape(tensor: Tensor, value: Any, shape: Sequence[int | None]) -> Sequence[int]:
    """Put in the place of each None the array's own size, or else the one that the model fixes."""
    known = tensor.shape if is_raw(value) else _from_object(tensor, value).shape
    if known is not None and len(known) == len(shape):
        sizes = [own if size is None else size for size, own in zip(shape, known, strict=True)]
        if not any(isinstance(size, Symbolic) for size in sizes):
            return cast("list[int]", sizes)
    given = "raw bytes, which have no shape" if is_raw(value) else f"{len(known or ())} axes"
    raise misfit(tensor, "input-shape", given, f"give its whole shape, with {option('shapes')}")


def misfit(tensor: Tensor, code: str, given: str, hint: str = "", *details: str) -> UsageError:
    """The error for a value that does not fit its input."""
    message = f"input {quote(tensor.name)} is {tensor.type_text}, and was given {given}"
    return UsageError.of(code, message, hint, details)


def check_shape(tensor: Tensor, shape: tuple[int, ...]) -> None:
    declared = tensor.shape
    if declared is None or not shapes_differ(declared, shape):
        return
    if len(declared) != len(shape):
        detail = f"it needs {len(declared)} axes, not {len(shape)}"
    else:
        axis = next(i for i, size in enumerate(shape) if differ(declared[i], size))
        detail = f"axis {axis} must be {declared[axis]}, not {shape[axis]}"
    raise misfit(tensor, "input-shape", listing(shape), _shape_hint(declared, shape), detail)


def _shape_hint(declared: Shape, shape: tuple[int, ...]) -> str:
    def fits(sizes: Iterable[int]) -> bool:
        return not shapes_differ(declared, tuple(sizes))

    if fits((1, *shape)):
        return "add a batch axis: x[None]"
    if shape[:1] == (1,) and fits(shape[1:]):
        return "drop the first axis: x[0]"
    batch = (1,) if len(declared) == len(shape) + 1 else ()
    batched, rank = (*batch, *shape), len(declared)
    if len(batched) == rank and rank in (3, 4, 5):
        inner, space = range(2, rank), {3: "W", 4: "HW", 5: "DHW"}[rank]
        for order, place, layout in (
            ((0, rank - 1, *range(1, rank - 1)), "first", f"NC{space}"),
            ((0, *inner, 1), "last", f"N{space}C"),
        ):
            if fits(batched[axis] for axis in order):
                given = f"N{space}C" if place == "first" else f"NC{space}"
                cure = f"x{'[None]' if batch else ''}.transpose{order}"
                return (
                    f"the model seems to take channels {place} ({layout}, not {given}): use {cure}"
                )
    if shape and declared and fits((1, *shape[1:])):
        return "it takes one sample at a time" + _how_to_split()
    if all(isinstance(dim, int) for dim in declared) and math.prod(declared) == math.prod(shape):
        return f"if the values are in the model's order, use x.reshape({listing(declared)})"
    return ""


def _how_to_split() -> str:
    return ": save them apart" if is_given("each") else advise("each", ": save them apart, for {}")


def _from_object(tensor: Tensor, value: Any) -> Array:
    try:
        return np.asarray(value)
    except (ValueError, TypeError):
        raise misfit(tensor, "input-type", "something that is no array") from None


def _strings(tensor: Tensor, array: Array) -> Array:
    """An array of Python strings. Bytes are taken as UTF-8."""
    try:
        items = [x.decode() if isinstance(x, bytes) else x for x in array.ravel().tolist()]
    except UnicodeDecodeError:
        raise misfit(tensor, "input-type", "bytes that are not UTF-8") from None
    if not all(isinstance(item, str) for item in items):
        raise misfit(tensor, "input-type", "objects that are not strings")
    return np.array(items, STRING).reshape(array.shape)


def converted(tensor: Tensor, array: Array, announce: bool) -> Array:
    """The array in the input's type. Rounding to a float type is accepted, and no other loss."""
    dtype, source = tensor.type, array.dtype
    if source.newbyteorder("=") == dtype:
        return array.astype(dtype)
    given = f"{type_name(source)} data"
    if not (_is_number(source) and _is_number(dtype)):
        raise misfit(tensor, "input-type", given)
    if tensor.quant and (is_float(source) or (announce and source.itemsize == dtype.itemsize)):
        hint = f"quantise it to {dtype.name} first, with {tensor.quant}"
        raise misfit(tensor, "input-type", given, hint)
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        kept = np.isfinite(result) == np.isfinite(array) if is_float(dtype) else result == array
    if not kept.all():
        culprit = array[~kept].flat[0]
        detail = f"the value {culprit} does not fit {dtype.name}"
        hint = f"convert it to {dtype.name} as you intend"
        if is_integer(dtype) and is_float(source) and 0 < float(culprit) % 1 < 1:
            detail += ", as it is a fraction"
            hint = f"round it as you intend, such as with np.rint(x).astype(np.{dtype.name})"
        elif is_integer(dtype):
            hint = "it holds whole numbers from {:,} to {:,}".format(*integer_range(dtype))
        raise misfit(tensor, "input-type", given, hint, detail)
    if announce:
        note_once(f"input {quote(tensor.name)}: {given} was converted to {dtype.name}")
    return result


def _is_number(dtype: DType) -> bool:
    return dtype.kind == "b" or is_float(dtype) or is_integer(dtype)


def _from_bytes(
    tensor: Tensor, data: memoryview, shape: Sequence[int] | None, padding: bool
) -> Array:
    if shape is None and not tensor.is_static:
        hint = f"give its whole shape, with {option('shapes')}"
        raise misfit(tensor, "input-shape", "raw bytes, which have no shape", hint)
    sizes = tensor.sizes if shape is None else tuple(map(int, shape))
    if min(sizes, default=0) < 0 or tensor.dtype is None or tensor.dtype == STRING:
        raise misfit(tensor, "input-shape", f"raw bytes of shape {listing(sizes)}")
    check_shape(tensor, sizes)
    needed = math.prod(sizes) * tensor.type.itemsize
    if data.nbytes < needed or (data.nbytes > needed and not padding):
        hint = advise("padding", "with {} the rest is ignored") if data.nbytes > needed else ""
        each = data.nbytes / (math.prod(sizes) or math.inf)
        if each in (1, 2, 4, 8):
            cure = f"if each value takes {count(int(each), 'byte')}, save them as a .npy file"
            hint = f"{cure}; else {hint}" if hint else cure
        detail = f"{listing(sizes)} takes {needed:,} bytes"
        raise misfit(tensor, "input-size", f"{data.nbytes:,} bytes", hint, detail)
    raw = np.frombuffer(data if data.c_contiguous else data.tobytes(), np.uint8, needed)
    return normalize_bools(raw.view(tensor.type)).reshape(sizes)
