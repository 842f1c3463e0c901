"""Import lookups in embeddings and hash tables. A hash table becomes three variables."""

import numpy as np

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.ops import weight_only
from nnkit.formats.circle.importer.registry import builtin
from nnkit.formats.circle.importer.subgraphs import variable_behind
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dtypes import FLOAT32, INT32, INT64, is_float
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_shape
from nnkit.support.errors import NotSupported, RuleError


@builtin("EMBEDDING_LOOKUP", "ids table")
def _embedding_lookup(e: CircleImporter, ids: Tensor, table: Tensor) -> Tensor:
    """With a quantised table and a float output, only the rows that are picked are dequantised."""
    quant, to = table.quant, e.output.dtype
    if isinstance(quant, BlockQuantization):
        return weight_only.embedding_lookup(e, ids, table)
    if quant is None or to is None or not is_float(to):
        return e.op("Gather", table, ids, negative=0)
    if quant.axis:
        raise NotSupported("is not supported with a scale for each column")
    scale, zero_point = np.array(quant.scale, FLOAT32), np.array(quant.zero_point, INT32)
    return e.op("circle.EmbeddingLookup", table, ids, scale=scale, zero_point=zero_point, to=to)


@builtin("HASHTABLE_LOOKUP", "lookups keys values", outputs=2)
def _hashtable_lookup(e: CircleImporter, *operands: Tensor) -> list[Tensor]:
    return e.emit("circle.HashtableLookup", operands, {}, 2)


@builtin("BUCKETIZE", "input", "BucketizeOptions")
def _bucketize(e: CircleImporter, x: Tensor, *, boundaries: tuple[float, ...] | None) -> Tensor:
    edges = boundaries or ()
    if list(edges) != sorted(edges):
        raise RuleError("attribute", "has boundaries that are not in ascending order")
    return e.op("circle.Bucketize", x, boundaries=edges)


@builtin("ONE_HOT", "indices depth on off", "OneHotOptions")
def _one_hot(e: CircleImporter, *operands: Tensor, axis: int) -> Tensor:
    return e.op("circle.OneHot", *operands, axis=axis)


@builtin("HASHTABLE", "", "HashtableOptions")
def _hashtable(
    e: CircleImporter, *, table_id: int, key_dtype: int, value_dtype: int
) -> list[Tensor]:
    """Name a table. Its types are those of what HASHTABLE_IMPORT puts in it."""
    e.handles[e.output] = f"hash table {table_id}"
    return []


@builtin("HASHTABLE_IMPORT", "table keys values", outputs=0)
def _import(e: CircleImporter, table: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    if keys.constant is None or values.constant is None:
        raise NotSupported("is supported only with constant keys and values")
    has_shape(values, "the list of values", keys.dims)
    size = Tensor.of([len(set(keys.data.flat))], INT64)
    for part, value in (("keys", keys), ("values", values), ("size", size)):
        e.update(variable_behind(e, table, value, f"the {part} of "), e.op("Identity", value))
    return []


def _read_table_part(e: CircleImporter, table: Tensor, part: str, like: Tensor) -> Tensor:
    variable = variable_behind(e, table, like, f"the {part} of ")
    return e.op("ReadVariable", variable, name=variable.name)


@builtin("HASHTABLE_FIND", "table keys default")
def _find(e: CircleImporter, table: Tensor, wanted: Tensor, default: Tensor) -> Tensor:
    keys, values = (
        _read_table_part(e, table, "keys", wanted),
        _read_table_part(e, table, "values", default),
    )
    return e.op("circle.HashtableFind", wanted, keys, values, default)


@builtin("HASHTABLE_SIZE", "table")
def _table_size(e: CircleImporter, table: Tensor) -> Tensor:
    return _read_table_part(e, table, "size", Tensor("", INT64))
