"""Make a model, its inputs and nnkit's own results from a form and an element type."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

import nnkit
from helpers.probes.forms import FORMS, Bias, Data, Fed, Form, Weights
from nnkit.formats.circle.exporter.serialize import pack
from nnkit.graph.dtypes import Quantization
from nnkit.graph.model import Graph, Node
from nnkit.graph.tensor import Tensor

USUAL_TYPES = ("float32", "int32", "bool", "q-int8", "q-uint8", "q-int16")
RARE_TYPES = ("float16", "float64", "int8", "uint8", "int16", "int64", "uint32")

_SCALES = {"q-int8": (1 / 32, -3), "q-uint8": (1 / 32, 125), "q-int16": (1 / 4096, 0)}
_OTHER_SCALES = {"q-int8": (0.07, 5), "q-uint8": (0.07, 133), "q-int16": (0.0007, 0)}
_FIXED_SCALES = {  # of an int8 result
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}


@dataclass(frozen=True)
class Probe:
    form: Form
    type: str

    def __str__(self):
        return f"{self.form.op} {self.type} ({self.form.label})"


@dataclass(frozen=True)
class Built:
    files: dict[str, bytes]  # by format
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    tolerance: float


def all_probes():
    """Each form in the usual types. An operator's first form comes in the rare ones too."""
    seen = set()
    for form in FORMS:
        is_first = form.op not in seen or form.op in ("CAST", "QUANTIZE", "DEQUANTIZE")
        seen.add(form.op)
        for name in USUAL_TYPES + RARE_TYPES if is_first else USUAL_TYPES:
            yield Probe(form, name)


def _tensor(name, shape, rescaled=False):
    scale, zero = (_OTHER_SCALES if rescaled else _SCALES).get(name, (None, None))
    quant = scale and Quantization((scale,), (zero,))
    return Tensor("", np.dtype(name.removeprefix("q-")), shape, quant)


def _data(spec, name, rng):
    x = _tensor(spec.type or name, spec.shape, spec.rescaled)
    real = rng.uniform(
        1 if spec.positive or (x.type.kind == "u" and not x.quant) else -3, 3.9, x.shape
    )
    if x.quant:
        real = np.round(real / x.quant.scale[0]) + x.quant.zero_point[0]
    return x, np.asarray(real > 0.5 if x.dtype == bool else real).astype(x.dtype)


def _weights(spec, name, rng):
    if not (name.startswith("q-") or spec.hybrid):
        return Tensor("", np.dtype(name), spec.shape), rng.normal(0, 0.3, spec.shape).astype(name)
    dtype, zero = (np.uint8, 120) if name == "q-uint8" else (np.int8, 7 * spec.shifted)
    dtype = np.int16 if spec.wide and name == "q-int16" else dtype
    count = 1 if spec.axis is None else spec.shape[spec.axis]
    scales = tuple(0.002 * (1 + channel) for channel in range(count))
    quant = Quantization(scales, (zero,) * count, spec.axis or 0)
    values = (rng.integers(-100, 100, spec.shape) + zero).astype(dtype)
    return Tensor("", values.dtype, spec.shape, quant), values


def _bias(spec, name, rng, earlier):
    if not name.startswith("q-"):
        return Tensor("", np.dtype(name), (spec.units,)), rng.normal(size=spec.units).astype(name)
    scales = tuple(_SCALES[name][0] * scale for scale in earlier[1].quant.scale)
    dtype = "int64" if name == "q-int16" and not spec.narrow else "int32"
    values = rng.integers(-9000, 9000, spec.units).astype(dtype)
    return Tensor("", values.dtype, values.shape, Quantization(scales, (0,) * len(scales))), values


def _operands(probe):
    """The operator's operands, and the values of those that are inputs of the model."""
    rng, operands, fed = np.random.default_rng(zlib.crc32(str(probe).encode())), [], {}
    for spec in probe.form.operands:
        if spec is None:
            operands.append(None)
            continue
        if isinstance(spec, Data):
            x, value = _data(spec, probe.type, rng)
        elif isinstance(spec, Weights):
            x, value = _weights(spec, probe.type, rng)
        elif isinstance(spec, Bias):
            x, value = _bias(spec, probe.type, rng, operands)
        else:
            value = np.asarray(spec.value if isinstance(spec, Fed) else spec)
            x = Tensor("", value.dtype, value.shape)
        if getattr(spec, "constant", not isinstance(spec, Fed)):
            x = replace(Tensor.of(value), quant=x.quant)
        else:
            x.name, fed[x] = f"x{len(fed)}", value
        operands.append(x)
    return operands, fed


def _result(probe, kind):
    y = _tensor(probe.type if kind in ("", "rescaled") else kind, None, kind == "rescaled")
    if y.quant and not kind and probe.form.op in _FIXED_SCALES:
        scale, zero = _FIXED_SCALES[probe.form.op]
        scale, zero = {"q-int8": (scale, zero), "q-uint8": (scale, zero + 128)}.get(
            probe.type, (2**-15, 0)
        )
        y.quant = Quantization((scale,), (zero,))
    return y


def _file(graph, tflite):
    return b"".join(pack(graph, "serving_default", {}, {}, tflite))


def build(probe):
    """The probe's model with its inputs and right results. None if the model would be invalid."""
    form, (operands, fed) = probe.form, _operands(probe)
    results = [_result(probe, kind) for kind in form.results]
    for number, y in enumerate(results):
        y.name = f"y{number}"
    options = {"pot_scale_int16": False} if form.op in ("ADD", "SUB") else {}
    graph = Graph([*fed], results, [Node(form.op, operands, results, options | form.options)])
    try:
        session = nnkit.Session(nnkit.load(_file(graph, True)), backend="ref", lenient=True)
        outputs = [np.asarray(y) for y in session.run([*fed.values()])]
    except nnkit.Error:
        return None
    for y, value in zip(results, outputs, strict=True):
        y.shape = value.shape
    files = {"tflite": _file(graph, True), "circle": _file(graph, False)}
    return Built(files, [*fed.values()], outputs, _tolerance(probe, results[0]))


def _tolerance(probe, y):
    if y.quant:
        return 64 if y.type.itemsize > 1 else 1  # the int16 kernels interpolate in tables
    if any(getattr(spec, "hybrid", False) for spec in probe.form.operands):
        return 0.15  # the kernels quantise the input
    return {"float16": 2e-2, "float32": 1e-4, "float64": 1e-4}.get(y.type.name, 0)
