"""Import `ai.onnx.ml`, and the operators of onnxruntime that scikit-learn's exporter uses."""

from typing import Any

import numpy as np

from nnkit.formats.onnx import checks
from nnkit.formats.onnx.checks import ML_DOMAIN, ML_OPERATORS
from nnkit.formats.onnx.importer.contrib import MICROSOFT, core, extension
from nnkit.formats.onnx.importer.importer import OnnxImporter
from nnkit.formats.onnx.importer.registry import special
from nnkit.graph.dtypes import is_float, is_integer, type_name
from nnkit.graph.model import Node
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import one_of
from nnkit.support.errors import NotSupported, RuleError

NEWEST_OPSET = 5

_KEPT_BY_TREES = (
    *("aggregate_function", "post_transform", "base_values"),
    *("classlabels_int64s", "classlabels_strings"),
)


@special(*(f"{ML_DOMAIN}.{op}" for op in ML_OPERATORS))
def _classical(e: OnnxImporter, node: Node, attrs: dict[str, Any]) -> list[Tensor]:
    e.check(node, _schema(node.op, e.opsets.get(ML_DOMAIN)))
    given = ((name, x) for name, x in attrs.items() if x != ())
    attrs = {name: x.data.ravel() if isinstance(x, Tensor) else x for name, x in given}
    if node.op.startswith("TreeEnsemble"):
        with np.errstate(all="ignore"):  # a signalling NaN
            attrs = _with_forest(node.op, attrs)
    return e.emit(f"ml.{node.op}", node.inputs, attrs, len(node.outputs))


def _schema(op: str, opset: int | None) -> checks.Schema:
    if opset is not None and opset > NEWEST_OPSET:
        raise NotSupported(f"is of opset {opset}, and nnkit reads {ML_DOMAIN} up to {NEWEST_OPSET}")
    if schema := checks.schema_of(op, max(opset or 0, 0), ML_DOMAIN):
        return schema
    since = next(n for n in range(1, NEWEST_OPSET + 1) if checks.schema_of(op, n, ML_DOMAIN))
    imported = "none" if opset is None else f"opset {opset}"
    summary = f"needs opset {since} of {ML_DOMAIN}, and the model imports {imported}"
    raise RuleError("opset", summary, hint=f"add an opset_import of {since} or later")


def _with_forest(op: str, attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes, with one `Forest` in the place of all those that list the trees."""
    from nnkit.ops.ml.read_forest import either_form, forest_by_ids, forest_by_positions
    from nnkit.ops.ml.scores import one_list

    for name, x in attrs.items():
        if isinstance(x, np.ndarray) and not (is_float(x.dtype) or is_integer(x.dtype)):
            raise RuleError("attribute", f"has {type_name(x.dtype)} in {name}, which takes numbers")
    kept = {name: attrs[name] for name in _KEPT_BY_TREES if name in attrs}
    if op == "TreeEnsemble":
        targets = attrs.get("n_targets", max(attrs.get("leaf_targetids", ()), default=0) + 1)
        return {**kept, "forest": forest_by_positions(attrs, targets)}
    kept["base_values"] = tuple(map(float, attrs.get(either_form(attrs, "base_values"), ())))
    if op == "TreeEnsembleRegressor":
        targets = attrs.get("n_targets", max(attrs.get("target_ids", ()), default=0) + 1)
        return {**kept, "forest": forest_by_ids(attrs, "target", targets)}
    names = "classlabels_int64s", "classlabels_strings"
    labels = one_list(**{name: attrs.get(name, ()) for name in names})
    return {**kept, "forest": forest_by_ids(attrs, "class", len(labels))}


@extension(MICROSOFT + "CDist", "A B -> C", STRING="metric")
def _distances(e: OnnxImporter, a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    one_of("metric", metric, ("sqeuclidean", "euclidean"))
    squares = e.op("ml.SquaredDistances", a, e.transpose(b, [1, 0]))
    return e.op("Sqrt", squares) if metric == "euclidean" else squares


extension(
    MICROSOFT + "Tokenizer",
    "X -> Y",
    INT="mark! mincharnum!",
    STRING="pad_value! tokenexp",
    STRINGS="separators",
)(core("microsoft.Tokenizer"))
extension(MICROSOFT + "MurmurHash3", "X -> Y", INT="positive seed")(core("microsoft.MurmurHash3"))
