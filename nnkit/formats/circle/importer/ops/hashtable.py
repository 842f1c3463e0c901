"""Hash tables, which text models fill once with their vocabulary. A table is two variables."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.formats.circle.importer.subgraphs import variable_behind
from nnkit.graph.dtypes import INT64
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import has_shape
from nnkit.support.errors import NotSupported


@builtin("HASHTABLE", "", "HashtableOptions")
def _hashtable(
    e: CircleImporter, *, table_id: int, key_dtype: int, value_dtype: int
) -> list[Tensor]:
    """The types are those of what is imported."""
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


def _part(e: CircleImporter, table: Tensor, part: str, like: Tensor) -> Tensor:
    variable = variable_behind(e, table, like, f"the {part} of ")
    return e.op("ReadVariable", variable, name=variable.name)


@builtin("HASHTABLE_FIND", "table keys default")
def _find(e: CircleImporter, table: Tensor, wanted: Tensor, default: Tensor) -> Tensor:
    keys, values = _part(e, table, "keys", wanted), _part(e, table, "values", default)
    return e.op("circle.HashtableFind", wanted, keys, values, default)


@builtin("HASHTABLE_SIZE", "table")
def _size(e: CircleImporter, table: Tensor) -> Tensor:
    return _part(e, table, "size", Tensor("", INT64))
