"""Which of an operator's attributes say nothing, and which matter most at a glance."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nnkit.graph.dtypes import INT16
from nnkit.graph.model import Model, Node
from nnkit.ops.core.registry import Trait
from nnkit.ops.core.traits import has_trait
from nnkit.passes.shape_inference import Inference

# What a reader assumes, where a schema states no default or one that no file uses. For a list, it
# is each entry's value. None means that the attribute is always worth showing.
_ONNX_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_CIRCLE_NEUTRAL = {"padding": None, "beta": 1, "depth_multiplier": 1}
_CIRCLE_NEUTRAL |= {f"stride_{axis}": 1 for axis in "dhw"}


def default_attributes(node: Node, model: Model) -> list[str]:
    """The names of the attributes that have the value which a reader would assume."""
    if model.format == "onnx":
        defaults = _onnx_defaults(node.op, model.opsets.get(node.domain, 0), node.domain)
    else:
        defaults = _circle_defaults(node)
    return [
        name
        for name, value in node.attrs.items()
        if value is None or (name in defaults and _equals(value, defaults[name]))
    ]


def _equals(value: Any, default: Any) -> bool:
    if isinstance(value, tuple) and not isinstance(default, tuple):
        return all(item == default for item in value)
    return bool(value == default)


@cache
def _onnx_defaults(op: str, opset: int, domain: str) -> dict[str, Any]:
    import onnx

    from nnkit.formats.onnx.checks import schema_of

    version = min(max(opset, 0), onnx.defs.onnx_opset_version())
    if not (op.isidentifier() and domain.isprintable() and schema_of(op, version, domain)):
        return {}
    stated = {
        name: onnx.helper.get_attribute_value(attribute.default_value)
        for name, attribute in onnx.defs.get_schema(op, version, domain).attributes.items()
        if attribute.default_value.type
    }
    return _ONNX_NEUTRAL | {name: _as_read(value) for name, value in stated.items()}


def _as_read(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_as_read, value))
    return value.decode() if isinstance(value, bytes) else value


def _circle_defaults(node: Node) -> dict[str, Any]:
    from nnkit.formats.circle.read import OPTIONS_TABLE
    from nnkit.formats.circle.schema import bindings, default_options

    table = node.attrs.get(OPTIONS_TABLE)
    if not (isinstance(table, str) and hasattr(bindings, table)):
        return {}
    defaults = default_options(table) | _CIRCLE_NEUTRAL | {OPTIONS_TABLE: table}
    if not any(x.dtype is not None and x.dtype == INT16 for x in node.operands):
        defaults["pot_scale_int16"] = node.attrs.get("pot_scale_int16")
    return defaults


def caption(node: Node, parts: Sequence[Node], inference: Inference) -> str:
    """`3x3, stride 2, RELU6`: the operator's window and fused activation, if it has them.

    `parts` are the core nodes that it was imported as.
    """
    facts = []
    for part in parts:
        kernel = part.attrs.get("kernel_shape")
        if not kernel and has_trait(part, Trait.CONVOLUTION) and (weights := part.input(1)):
            kernel = (inference.of(weights).shape or ())[2:]
        if kernel:
            facts = ["x".join(map(str, kernel))]
            for word in ("stride", "dilation"):
                if set(steps := np.ravel(part.attrs.get(f"{word}s") or 1).tolist()) != {1}:
                    facts.append(f"{word} {'x'.join(map(str, _once_if_equal(steps)))}")
    if (activation := node.attrs.get("fused_activation_function", "NONE")) != "NONE":
        facts.append(str(activation))
    return ", ".join(facts)


def _once_if_equal(steps: list[int]) -> list[int]:
    return steps[:1] if len(set(steps)) == 1 else steps
