"""nnkit behind ONNX's standard backend interface, `onnx.backend`.

    import nnkit.onnx_backend as backend

    outputs = backend.prepare(model).run(inputs)

The device "CPU" means the backend `cpu`, and "OPENCL" or "OPENCL:1" means `cl`. Keywords go to
`nnkit.Session`, so `backend="ref"` chooses the reference kernels.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from nnkit.formats.load import load
from nnkit.ops import CORE_OPSET
from nnkit.runtime.session import Session
from nnkit.support.errors import Error, UsageError
from nnkit.support.text import quote
from nnkit.validation.validate import check

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = base.namedtupledict("Outputs", [y.name for y in session.model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs by position or by name. The outputs can be indexed in either way too."""
        if isinstance(inputs, Mapping):
            inputs = {name: _plain(value) for name, value in inputs.items()}
        outputs: tuple[Any, ...] = self._outputs(*self.session.run(_plain(inputs), **kwargs))
        return outputs


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, _, index = device.upper().partition(":")
        if kind != "OPENCL":
            return kind == "CPU"
        from nnkit.kernels.opencl.choice import choose_device

        try:
            choose_device(index or None)
        except Error:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model is valid, and nnkit has all its operators."""
        try:
            check(load(model), lenient=kwargs.get("lenient", False)).require_runnable()
        except Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        kind, _, index = device.upper().partition(":")
        if kind not in ("CPU", "OPENCL"):
            message = f"there is no device {quote(device)}"
            raise UsageError.of("usage", message, "choose CPU or OPENCL")
        chosen: dict[str, Any] = {"backend": "cl", "device": index or None}
        # onnx's test runner passes each case's tolerances along with the options.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(Session(model, **(chosen if kind == "OPENCL" else {}) | options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the newest. `outputs_info` is not needed."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(names, inputs, strict=False))
        values = {name: _plain(value) for name, value in inputs.items()}
        declared = [_declared(name, values.get(name)) for name in dict.fromkeys(names)]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = min(CORE_OPSET, onnx.defs.onnx_opset_version())
        versions = {node.domain: 1, "ai.onnx": kwargs.pop("opset_version", newest)}
        opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        return cls.run_model(
            helper.make_model(graph, opset_imports=opsets), values, device, **kwargs
        )


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    """An input of the value's type: a list is a sequence, and None an optional."""
    if value is None:
        return helper.make_value_info(name, helper.make_optional_type_proto(onnx.TypeProto()))
    if isinstance(value, list):
        item = _declared(name, value[0]).type if value else onnx.TypeProto()
        return helper.make_value_info(name, helper.make_sequence_type_proto(item))
    array = np.asarray(value)
    dtype = np.dtype(object) if array.dtype.kind in "SUT" else array.dtype
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
