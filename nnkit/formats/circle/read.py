"""Read a Circle or TFLite model into the common graph, as the file has it.

The bindings verify nothing, so every index is checked here, and whatever they raise on a damaged
file is caught at one boundary.
"""

import struct
from dataclasses import dataclass
from typing import Any

from nnkit.formats import detect
from nnkit.formats.circle import schema
from nnkit.formats.circle.block_quantization import read_blocks
from nnkit.formats.circle.fast_table import read_list, read_root
from nnkit.formats.circle.tensors import (
    COMPRESSED,
    EXTERNAL,
    UNRECOGNIZED,
    describe,
    fill,
    numbers,
    retype_sum,
    text,
)
from nnkit.formats.circle.unknown_fields import (
    UNKNOWN,
    external_buffers,
    unknown_field,
    unknown_in,
    unknown_in_tensor,
)
from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import STRING, stored_bytes
from nnkit.graph.model import Graph, Model, Node, Signature
from nnkit.graph.tensor import Advisory, Tensor
from nnkit.support.errors import Fault, RuleError
from nnkit.support.limits import check_operators, check_unpacking
from nnkit.support.text import byte_size, count

CUSTOM_DOMAIN = "custom"
OPTIONS_TABLE = "options_table"  # the attribute that names the table the others came from
INTERMEDIATES = "intermediates"  # the attribute with an integer LSTM's inner tensors, by index
_CUSTOM_CODE = 32
_MICRO_COMPRESSION = "COMPRESSION_METADATA"  # in which TFLite Micro lists its compressed constants
_TABLE_BYTES, _NUMBER_BYTES = 2000, 64  # what each takes, roughly, once it is read and checked


@dataclass(eq=False, repr=False)
class StoredModel(Model):
    """A model with its file's bytes, which hold more than any reader understands."""

    data: memoryview | None = None
    unknown: tuple[str, ...] = ()  # the fields that it uses and nnkit's bindings lack
    stored_sizes: dict[Tensor, Shape] | None = None  # of the tensors with dynamic dimensions


def read_circle(data: memoryview, name: str) -> Model:
    is_circle = bytes(data[4:8]) == b"CIR0"
    try:
        return _Reader(data, is_circle).model()
    except (struct.error, ValueError, TypeError, IndexError, OverflowError, AssertionError):
        kind = "a Circle" if is_circle else "a TFLite"
        detail = f"its tables do not fit within its {len(data):,} bytes"
        raise detect.damaged(name, kind, detail) from None


def read_metadata(data: memoryview) -> dict[str, bytes]:
    """The whole contents of a valid file's metadata, of which a `Model` keeps only short texts."""
    reader = _Reader(data, bytes(data[4:8]) == b"CIR0")
    entries = read_list(reader.root, "Metadata")
    return {text(entry.Name()): bytes(reader.buffers[entry.Buffer()]) for entry in entries}


def _out_of_range(noun: str, index: int, total: int) -> RuleError:
    return RuleError("index", f"refers to {noun} {index}, of {count(total, noun)} counted from 0")


class _Reader:
    """Reads one file, and collects its faults and the fields that nnkit does not know."""

    def __init__(self, data: memoryview, is_circle: bool) -> None:
        self.data, self.is_circle = data, is_circle
        self.root = read_root(data)
        self.faults: list[Fault] = []
        self.misread: list[tuple[Node, RuleError]] = []  # reported once their tensors are read
        self.operators = self.unpacked = 0  # counts so far, of operators and of bytes
        self.unknown: dict[str, None] = {}  # all that the file uses and the bindings lack
        self.unknown_of: dict[Tensor, str] = {}
        self.stored_sizes: dict[Tensor, Shape] = {}  # of the tensors that have dynamic dimensions
        self._record_unknown(external_buffers(self.root, is_circle))
        self.unknown_in_model = self._unknown_in(self.root)
        buffers, codes = self._items(self.root, "Buffers"), self._items(self.root, "OperatorCodes")
        self.buffers = [self._buffer(buffer) for buffer in buffers]
        self.kinds = [self._kind(code) for code in codes]
        self.unknown_in_buffers = [self._unknown_in(buffer) for buffer in buffers]
        self.unknown_in_codes = [self._unknown_in(code) for code in codes]
        self.metadata = dict(map(self._metadata, self._items(self.root, "Metadata")))

    def model(self) -> Model:
        graphs = [
            self._graph(stored, i) for i, stored in enumerate(self._items(self.root, "Subgraphs"))
        ]
        self.faults += [node.fault(error) for node, error in self.misread]
        if not graphs:
            self.faults.append(Fault("subgraph", "the model holds no graph"))
        signatures = self._signatures(graphs)
        self._mark_advisory_shapes(graphs, {0, *(signature.graph for signature in signatures)})
        return StoredModel(
            "circle" if self.is_circle else "tflite",
            graphs or [Graph()],
            self.root.Version(),
            producer=text(self.root.Description()),
            metadata=self.metadata,
            signatures=signatures,
            faults=self.faults,
            data=self.data,
            unknown=tuple(self.unknown),
            stored_sizes=self.stored_sizes,
        )

    def _mark_advisory_shapes(self, graphs: list[Graph], entry_points: set[int]) -> None:
        """Mark inner shapes as mere hints, which runtimes compute anew for a resized input."""
        for number, graph in enumerate(graphs):
            is_entry = number in entry_points
            inputs = (graph if is_entry else graphs[0]).inputs
            if sizes := {x: self.stored_sizes[x] for x in inputs if x in self.stored_sizes}:
                advisory = Advisory(sizes)
                for y in graph.producers().keys() - (graph.outputs if is_entry else ()):
                    y.advisory = advisory

    def _record_unknown(self, unknown: str) -> str:
        if unknown:
            self.unknown[unknown] = None
        return unknown

    def _unknown_in(self, stored: Any) -> str:
        return self._record_unknown(unknown_in(stored, self.is_circle))

    def _spend(self, size: int) -> None:
        """Count bytes against the limit: shared tables let a small file hold a vast model."""
        self.unpacked += size
        check_unpacking(len(self.data), self.unpacked, "the model's tables and sparse constants")

    def _items(self, table: Any, field: str) -> list[Any]:
        length = getattr(table, f"{field}Length")()
        self._span(0, 4 * length)
        self._spend(_TABLE_BYTES * length)
        return read_list(table, field)

    def _numbers(self, vector: Any) -> list[Any]:
        if found := numbers(vector):
            self._spend(_NUMBER_BYTES * len(found))
        return found

    def _text(self, value: bytes | None) -> str:
        self._spend(len(value or b""))
        return text(value)

    def _span(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self.data):
            raise ValueError
        return self.data[offset : offset + size]

    def _buffer(self, stored: Any) -> memoryview:
        if stored.Offset() > 1:  # past the flatbuffer, as in files over 2 GB
            return self._span(stored.Offset(), stored.Size())
        return memoryview(stored.DataAsNumpy() if stored.DataLength() else b"")

    def _kind(self, stored: Any) -> tuple[str, str]:
        """An operator's name and domain. Old files have only the one-byte code, which is signed."""
        code = stored.BuiltinCode() or stored.DeprecatedBuiltinCode()
        if code == _CUSTOM_CODE:
            return self._text(stored.CustomCode()), CUSTOM_DOMAIN
        return schema.operator_name(code - 256 if 247 <= code <= 254 else code, self.is_circle), ""

    def _graph(self, stored: Any, number: int) -> Graph:
        self._span(0, 4 * stored.OperatorsLength())
        self.operators += stored.OperatorsLength()
        check_operators(self.operators)
        graph = Graph(name=self._text(stored.Name()))
        scope = f"subgraph {number}" if number else ""
        entries = self._items(stored, "Tensors")
        graph.tensors = [
            Tensor(self._text(entry.Name()) or f"#{i}") for i, entry in enumerate(entries)
        ]
        graph.inputs = self._tensors_at(
            graph, self._numbers(stored.InputsAsNumpy()), f"an input of subgraph {number}"
        )
        graph.outputs = self._tensors_at(
            graph, self._numbers(stored.OutputsAsNumpy()), f"an output of subgraph {number}"
        )
        graph.nodes = [
            self._node(op, i, graph, scope) for i, op in enumerate(self._items(stored, "Operators"))
        ]
        self._read_tensors(graph, entries)
        self._correct_stale_types(graph, entries)
        shared = [self.unknown_in_model, self._unknown_in(stored)]
        for node in graph.nodes:
            of_node = node.attrs.pop(UNKNOWN)
            if not self.unknown:
                continue
            inner = [
                graph.tensors[i] for i in node.attrs.get(INTERMEDIATES, ()) if not node.damaged
            ]
            of_tensors = (self.unknown_of.get(x) for x in (*node.operands, *node.outputs, *inner))
            if found := [*filter(None, (*of_node, *of_tensors, *shared))]:
                node.attrs[UNKNOWN] = tuple(dict.fromkeys(found))
        return graph

    def _read_tensors(self, graph: Graph, entries: list[Any]) -> None:
        fed, made = set(graph.inputs), set(graph.producers())
        # Most writers leave has_rank unset, so an input with no shape is taken for a scalar.
        writes_rank = any(entry.HasRank() for entry in entries)
        in_blocks = []
        for tensor, entry in zip(graph.tensors, entries, strict=True):
            try:
                describe(tensor, entry, self.is_circle)
                if tensor.quant:
                    self._spend(_NUMBER_BYTES * len(tensor.quant.scale))
                self._keep_opaque(tensor, unknown_in_tensor(entry, self.is_circle))
                self._read_contents(tensor, entry, tensor in fed or tensor in made)
                if not tensor.is_static:
                    self.stored_sizes[tensor] = tuple(numbers(entry.ShapeAsNumpy()))
                parameters = entry.Quantization()
                if tensor.kind == "tensor" and parameters and parameters.DetailsType():
                    in_blocks.append((tensor, parameters.Details()))
            except RuleError as error:
                self._report(tensor, error)
            if tensor.shape == () and not (entry.HasRank() or tensor.constant or tensor.variable):
                tensor.shape = None if writes_rank or tensor in made else ()
        for tensor, details in in_blocks:  # their scales are other tensors, which are read by now
            try:
                read_blocks(tensor, details, graph.tensors)
            except RuleError as error:
                self._report(tensor, error)

    def _correct_stale_types(self, graph: Graph, entries: list[Any]) -> None:
        pairs, ends = zip(graph.tensors, entries, strict=True), {*graph.inputs, *graph.outputs}
        inner = {x: e for x, e in pairs if not (x in ends or x.constant or x.damaged)}
        for node in graph.nodes:
            if node.outputs and (y := node.outputs[0]) in inner and retype_sum(node, inner[y]):
                summary = f"is declared float32, and {node.kind} makes it {y.type.name}"
                error = RuleError("stale-declaration", summary, hint="correct the declared type")
                self.faults.append(y.fault("tensor", error, "warning"))

    def _report(self, tensor: Tensor, error: RuleError) -> None:
        noun = "constant" if "constant" in error.code else "tensor"
        self.faults.append(tensor.fault(noun, error))
        tensor.damaged = True

    def _keep_opaque(self, tensor: Tensor, unknown: str) -> None:
        """Keep a tensor's bytes opaque if an unknown field may change their meaning."""
        if self._record_unknown(unknown):
            self.unknown_of[tensor] = unknown
            if tensor.kind == "tensor":
                tensor.kind, tensor.quant = UNRECOGNIZED, None

    def _read_contents(self, tensor: Tensor, entry: Any, has_source: bool) -> None:
        index = entry.Buffer()
        if index >= max(len(self.buffers), 1):
            raise _out_of_range("buffer", index, len(self.buffers))
        data = self.buffers[index] if self.buffers else memoryview(b"")
        if self.buffers and (len(data) or not has_source):
            self._keep_opaque(tensor, self.unknown_in_buffers[index])
        if _MICRO_COMPRESSION in self.metadata and tensor.kind == "tensor" and tensor.is_static:
            is_short = 0 < len(data) < stored_bytes(tensor.type, tensor.size)
            tensor.kind = COMPRESSED if is_short and not entry.Sparsity() else tensor.kind
        if tensor.variable or (has_source and not len(data)):
            return
        is_elsewhere = tensor.kind in (EXTERNAL, UNRECOGNIZED)
        if len(data) or is_elsewhere or entry.Sparsity() or 0 in tensor.dims:
            fill(tensor, entry, data)
            if entry.Sparsity() or tensor.dtype == STRING:  # each is decoded for itself
                self._spend(len(data) + tensor.size * getattr(tensor.dtype, "itemsize", 0))

    def _tensors_at(self, graph: Graph, indices: list[int], what: str) -> list[Tensor]:
        for index in indices:
            if not 0 <= index < len(graph.tensors):
                error = _out_of_range("tensor", index, len(graph.tensors))
                self.faults.append(Fault(error.code, f"{what} {error.summary}"))
        return [graph.tensors[index] for index in indices if 0 <= index < len(graph.tensors)]

    def _node(self, stored: Any, index: int, graph: Graph, scope: str) -> Node:
        errors, tensors = [], graph.tensors

        def tensor(position: int) -> Tensor:
            if 0 <= position < len(tensors):
                return tensors[position]
            errors.append(_out_of_range("tensor", position, len(tensors)))
            return Tensor(f"#{position}", damaged=True)

        inputs = [None if i == -1 else tensor(i) for i in self._numbers(stored.InputsAsNumpy())]
        outputs = [tensor(i) for i in self._numbers(stored.OutputsAsNumpy())]
        if (code := stored.OpcodeIndex()) >= len(self.kinds):
            errors.append(_out_of_range("operator code", code, len(self.kinds)))
        op, domain = self.kinds[code] if code < len(self.kinds) else ("UNKNOWN", "")
        options, unknown = self._options(stored, is_custom=bool(domain))
        unknown += [self._unknown_in(stored), *self.unknown_in_codes[code : code + 1]]
        node = Node(op, inputs, outputs, options, "", domain, index, scope)
        for value in options.values():
            if isinstance(value, bytes | str | tuple):
                self._spend(len(value) * (_NUMBER_BYTES if isinstance(value, tuple) else 1))
        if inner := self._numbers(stored.IntermediatesAsNumpy()):
            errors += [
                _out_of_range("tensor", i, len(tensors)) for i in inner if not 0 <= i < len(tensors)
            ]
            node.attrs[INTERMEDIATES] = tuple(inner)
        node.attrs[UNKNOWN], node.damaged = unknown, bool(errors)
        self.misread += [(node, error) for error in errors]
        return node

    def _options(self, stored: Any, is_custom: bool) -> tuple[dict[str, Any], list[str]]:
        """An operator's options, and what is unknown in them.

        Runtimes read only the custom options of a custom operator, and never those of a builtin.
        """
        if is_custom:
            code = stored.CustomOptionsFormat()
            unknown = self._record_unknown(f"CustomOptionsFormat {code}" if code else "")
            raw = self._custom_options(stored)
            return {"custom_options": raw} if raw else {}, [unknown]
        options: dict[str, Any] = {}
        found = []
        for union in ("BuiltinOptions", "BuiltinOptions2"):
            tag, table = getattr(stored, f"{union}Type")(), getattr(stored, union)()
            if not tag or table is None:
                continue
            if name := schema.options_name(union, tag, self.is_circle):
                options = options or {OPTIONS_TABLE: name, **schema.read_options(name, table)}
                found.append(self._record_unknown(unknown_field(table, name, self.is_circle)))
            else:
                found.append(self._record_unknown(f"table {tag} of {union}"))
        return options, found

    def _custom_options(self, stored: Any) -> bytes:
        if (offset := stored.LargeCustomOptionsOffset()) > 1:
            return bytes(self._span(offset, stored.LargeCustomOptionsSize()))
        return bytes(stored.CustomOptionsAsNumpy()) if stored.CustomOptionsLength() else b""

    def _metadata(self, entry: Any) -> tuple[str, str]:
        self._unknown_in(entry)
        name, index = self._text(entry.Name()), entry.Buffer()
        if index >= len(self.buffers):
            error = _out_of_range("buffer", index, len(self.buffers))
            self.faults.append(Fault(error.code, f"metadata {name!r} {error.summary}"))
            return name, ""
        data = self.buffers[index]
        value = text(bytes(data[:1024]).rstrip(b"\0"))
        readable = len(data) <= 1024 and value.isprintable() and "\\x" not in value
        return name, value if readable else f"({byte_size(len(data))})"

    def _signatures(self, graphs: list[Graph]) -> list[Signature]:
        found = []
        for stored in self._items(self.root, "SignatureDefs"):
            self._unknown_in(stored)
            key, number = self._text(stored.SignatureKey()), stored.SubgraphIndex()
            if number >= len(graphs):
                error = _out_of_range("subgraph", number, len(graphs))
                self.faults.append(Fault(error.code, f"signature {key!r} {error.summary}"))
                continue
            inputs, outputs = (
                self._signature_tensors(
                    self._items(stored, side), graphs[number], f"signature {key!r}"
                )
                for side in ("Inputs", "Outputs")
            )
            found.append(Signature(key, number, inputs, outputs))
        return found

    def _signature_tensors(self, entries: list[Any], graph: Graph, what: str) -> dict[str, Tensor]:
        found = {}
        for entry in entries:
            self._unknown_in(entry)
            for tensor in self._tensors_at(graph, [entry.TensorIndex()], what):
                found[self._text(entry.Name())] = tensor
        return found
