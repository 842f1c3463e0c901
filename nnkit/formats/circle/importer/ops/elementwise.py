"""Import element-wise operators, activations and casts."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.ops import weight_only
from nnkit.formats.circle.importer.registry import builtin, same_as
from nnkit.graph.block_quantization import BlockQuantization
from nnkit.graph.dtypes import BOOL, UINT8
from nnkit.graph.tensor import Tensor

for _core in ("Add", "Sub", "Mul", "Div"):
    same_as(_core.upper(), _core, "left right", f"{_core}Options")
for _name, _core in {
    "POW": "Pow",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "SQUARED_DIFFERENCE": "SquaredDifference",
    "FLOOR_DIV": "FloorDiv",
    "FLOOR_MOD": "FloorMod",
    "ATAN2": "Atan2",
    "BITWISE_XOR": "BitwiseXor",
    "RIGHT_SHIFT": "circle.RightShift",
    "EQUAL": "Equal",
    "NOT_EQUAL": "NotEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
}.items():
    same_as(_name, _core, "left right")
for _core in ("Abs", "Neg", "Sign", "Sqrt", "Rsqrt", "Exp", "Log", "Sin", "Cos"):
    same_as(_core.upper(), _core, "input")
for _core in ("Floor", "Ceil", "Round", "Relu", "Tanh", "Elu"):
    same_as(_core.upper(), _core, "input")
same_as("LOGISTIC", "Sigmoid", "input")
same_as("HARD_SWISH", "HardSwish", "input")
same_as("LOGICAL_NOT", "Not", "input")
same_as("PRELU", "PRelu", "input alpha")
same_as("ADD_N", "Sum", "input*")
same_as("SELECT", "circle.Select", "condition true false")
same_as("SELECT_V2", "Where", "condition true false")
same_as("RFFT2D", "circle.Rfft2D", "input lengths")
same_as("REAL", "circle.ComplexPart", "input", part="real")
same_as("IMAG", "circle.ComplexPart", "input", part="imaginary")
same_as("COMPLEX_ABS", "circle.ComplexPart", "input", part="abs")


def _define_comparison(name: str, core: str) -> None:
    @builtin(name, "left right")
    def translate(e: CircleImporter, *operands: Tensor) -> Tensor:
        """False is less than true."""
        booleans = all(x.dtype == BOOL for x in operands)
        return e.op(core, *(e.cast(x, UINT8) if booleans else x for x in operands))


_define_comparison("LESS", "Less")
_define_comparison("LESS_EQUAL", "LessOrEqual")
_define_comparison("GREATER", "Greater")
_define_comparison("GREATER_EQUAL", "GreaterOrEqual")


@builtin("RELU6", "input")
@builtin("RELU_N1_TO_1", "input")
@builtin("RELU_0_TO_1", "input")
def _clamp(e: CircleImporter, x: Tensor) -> Tensor:
    return e.activate(x, e.node.op)


@builtin("SQUARE", "input")
def _square(e: CircleImporter, x: Tensor) -> Tensor:
    return e.op("Mul", x, x)


@builtin("LEAKY_RELU", "input", "LeakyReluOptions")
def _leaky_relu(e: CircleImporter, x: Tensor, *, alpha: float) -> Tensor:
    return e.op("LeakyRelu", x, alpha=alpha)


@builtin("GELU", "input", "GeluOptions")
def _gelu(e: CircleImporter, x: Tensor, *, approximate: bool) -> Tensor:
    return e.op("Gelu", x, approximate="tanh" if approximate else "none")


@builtin("CAST", "input", "CastOptions")
def _cast(e: CircleImporter, x: Tensor) -> Tensor:
    """A complex number loses its imaginary part, and a real one gains a zero."""
    to = e.output_type()
    if x.dtype is not None and x.dtype.kind == "c" and to.kind != "c":
        x = e.op("circle.ComplexPart", x, part="real")
    return e.op("Cast", x, to=to)


@builtin("BITCAST", "input")
def _bitcast(e: CircleImporter, x: Tensor) -> Tensor:
    return e.op("circle.Bitcast", x, to=e.output_type())


@builtin("QUANTIZE", "input")
@builtin("DEQUANTIZE", "input")
def _requantize(e: CircleImporter, x: Tensor) -> Tensor:
    """Import QUANTIZE and DEQUANTIZE. The latter also widens float16 weights."""
    if isinstance(x.quant, BlockQuantization):
        return weight_only.dequantize(e, x)
    if e.output.quant:
        return e.op("Requantize", x)
    return _cast(e, e.op("Requantize", x))


@builtin("FAKE_QUANT", "input", "FakeQuantOptions")
def _fake_quant(e: CircleImporter, x: Tensor, *, min: float, max: float, num_bits: int) -> Tensor:
    return e.op("circle.FakeQuant", x, low=min, high=max, bits=num_bits)
