"""The builtin operators' names, and the schema's element types."""

from nnkit.formats.circle.importer import registry as import_rules

BUILTIN_OF = {row.core: name for name, row in import_rules.BUILTINS.items() if row.core}

_PLAIN_TYPES = "bool string float16 bfloat16 float32 float64 complex64 complex128"
SCHEMA_TYPES = {*f"{_PLAIN_TYPES} int4 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()}
