"""What a session must know of a valid model before its first call, and its form in the cache."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit.graph.dims import Dim, Symbolic
from nnkit.graph.dtypes import Array, Quantization, dtype_named, type_name
from nnkit.graph.interface import Interface
from nnkit.graph.names import NamePair
from nnkit.graph.tensor import Tensor
from nnkit.runtime.program import InputRoles
from nnkit.support.host import require_memory

if TYPE_CHECKING:
    from nnkit.graph.maps import Labels

MAX_STORED_STATE = 1 << 20  # bytes of first values that are not all alike


class ModelRecord:
    """The interface and the variables of one signature, or of one variant of it.

    variables  Their first values, by names that all signatures share. They follow the inputs.
    roles      What plans make of the inputs and variables.
    notes      What loading and checking the model had to say.
    labels     What makes some results the strings or maps that the model gives, by position.
    """

    def __init__(
        self,
        interface: Interface,
        variables: dict[str, Array],
        roles: InputRoles,
        notes: list[str],
        labels: "dict[int, Labels] | None" = None,
    ) -> None:
        self.interface, self.variables = interface, variables
        self.roles, self.notes, self.labels = roles, notes, labels or {}

    def encode(self) -> bytes | None:
        """The record as JSON, or None if a variable's first value is too large to store."""
        interface = self.interface
        tensors = list(
            dict.fromkeys(
                [*interface.inputs, *interface.overridable, *interface.carried, *interface.outputs]
            )
        )
        number = {tensor: position for position, tensor in enumerate(tensors)}
        variables = {name: _encode_value(value) for name, value in self.variables.items()}
        document = {
            "tensors": [_encode_tensor(tensor) for tensor in tensors],
            "inputs": [number[x] for x in interface.inputs],
            "outputs": [number[y] for y in interface.outputs],
            "optional": [number[x] for x in interface.optional if x in number],
            "overridable": [number[x] for x in interface.overridable],
            "resizable": [number[x] for x in interface.resizable],
            "output_name_pairs": interface.output_names,
            "input_names": {name: number[x] for name, x in interface.inputs_by_name().items()},
            "output_names": {name: number[y] for name, y in interface.outputs_by_name().items()},
            "carried": [(number[x], sizes) for x, sizes in interface.carried.items()],
            "carried_positions": interface.carried_positions,
            "variables": variables,
            "roles": self.roles,
            "notes": self.notes,
            "labels": [(n, each.names, each.are_keys) for n, each in self.labels.items()],
        }
        return json.dumps(document).encode() if all(variables.values()) else None

    @classmethod
    def decode(cls, data: bytes, path: Path | None) -> "ModelRecord":
        document = json.loads(data)
        tensors = [_decode_tensor(*row) for row in document["tensors"]]
        interface = Interface(
            [tensors[number] for number in document["inputs"]],
            [tensors[number] for number in document["outputs"]],
            {name: tensors[number] for name, number in document["input_names"].items()},
            {name: tensors[number] for name, number in document["output_names"].items()},
            path,
        )
        interface.optional = {tensors[number] for number in document["optional"]}
        interface.overridable = [tensors[number] for number in document["overridable"]]
        interface.resizable = [tensors[number] for number in document["resizable"]]
        interface.output_names = [NamePair(*names) for names in document["output_name_pairs"]]
        interface.carried = {tensors[number]: sizes for number, sizes in document["carried"]}
        interface.carried_positions = document["carried_positions"]
        variables = {name: _decode_value(*row) for name, row in document["variables"].items()}
        labels = {position: _decode_labels(*row) for position, *row in document["labels"]}
        return cls(interface, variables, InputRoles(*document["roles"]), document["notes"], labels)


def _decode_labels(names: list[Any], are_keys: bool) -> "Labels":
    from nnkit.graph.maps import Labels

    return Labels(names, are_keys)


def _encode_tensor(x: Tensor) -> list[Any]:
    def encode(dim: Dim) -> Any:
        return list(dim.terms.items()) if isinstance(dim, Symbolic) else int(dim)

    dtype = None if x.dtype is None else type_name(x.dtype)
    shape = None if x.shape is None else [encode(dim) for dim in x.shape]
    quant = x.quant and [
        [*map(float, x.quant.scale)],
        [*map(int, x.quant.zero_point)],
        x.quant.axis,
    ]
    return [x.name, dtype, shape, quant, x.kind]


def _decode_tensor(name: str, dtype: str | None, shape: Any, quant: Any, kind: str) -> Tensor:
    def decode(dim: Any) -> Dim:
        return dim if isinstance(dim, int) else Symbolic({tuple(term): n for term, n in dim})

    return Tensor(
        name,
        None if dtype is None else dtype_named(dtype),
        None if shape is None else tuple(map(decode, shape)),
        quant and Quantization(tuple(quant[0]), tuple(quant[1]), quant[2]),
        kind=kind,
    )


def _encode_value(value: Array) -> list[Any] | None:
    if value.dtype.hasobject:
        return None
    first = value.reshape(-1)[:1]
    kept = first if (value == first).all() else value
    if kept.nbytes > MAX_STORED_STATE:
        return None
    return [value.dtype.name, value.shape, kept.tobytes().hex()]


def _decode_value(dtype: str, shape: list[int], text: str) -> Array:
    kept = np.frombuffer(bytes.fromhex(text), dtype_named(dtype))
    if kept.size != 1:
        return kept.reshape(shape)
    repeated = np.broadcast_to(kept.reshape(()), shape)
    require_memory(repeated.nbytes, "a variable of the model")
    return repeated.copy()
