"""What `inspect` returns. The fields are those of the command's JSON document."""

from dataclasses import dataclass
from typing import Any

from nnkit.support.errors import Fault

Size = int | str | None  # a number, a formula in the model's own symbols, or None if not known


@dataclass(frozen=True)
class TensorSummary:
    """A tensor's name in the file, and its inferred type."""

    name: str
    signature_name: str | None
    type: str  # such as "float32[batch,10]"
    dtype: str | None
    shape: list[Size] | None
    quantization: dict[str, Any] | None  # its `scale`, `zero_point` and `axis`, and all as `text`


@dataclass(frozen=True)
class OverridableInput(TensorSummary):
    """An ONNX input that has a default."""

    default: Any  # its values if they are few, or else its type as text


@dataclass(frozen=True)
class WeightSummary(TensorSummary):
    """A constant. The range and the mean are of its finite values, as they are stored."""

    bytes: int
    min: float | None
    max: float | None
    mean: float | None
    zero_share: float | None  # a quantised tensor's zero is its zero point
    nan_count: int
    inf_count: int


@dataclass(frozen=True)
class NodeSummary:
    """One of the file's operators."""

    graph: str
    index: int
    op: str
    name: str
    inputs: list[TensorSummary | None]  # None: an optional operand left out
    outputs: list[TensorSummary]
    attributes: dict[str, Any]
    parameters: int
    macs: Size
    default_attributes: list[str]  # the names of those with the value that a reader would assume
    values: list[Any]  # for each input that is a constant of a few numbers, those; else None
    caption: str  # its window and fused activation, such as "3x3, stride 2, RELU6"


@dataclass(frozen=True)
class SignatureSummary:
    """An entry point of a Circle or TFLite file."""

    key: str
    subgraph: int
    inputs: list[str]
    outputs: list[str]
    input_tensors: dict[str, str]  # the tensor's name for each of the signature's
    output_tensors: dict[str, str]


@dataclass(frozen=True)
class ArenaSummary:
    """The memory that TensorFlow Lite Micro needs."""

    bytes: int
    persistent_bytes: int
    activation_bytes: int
    pointer_bits: int


@dataclass(frozen=True)
class TargetSummary:
    """Whether another runtime runs the model."""

    name: str
    title: str
    version: str
    formats: list[str]
    runs: bool
    faults: list[Fault]


@dataclass(frozen=True)
class MicroTargetSummary(TargetSummary):
    """Whether TensorFlow Lite Micro runs the model, and in how large an arena."""

    arena: ArenaSummary | None
    no_arena_because: str | None


@dataclass(frozen=True)
class Change:
    """A figure or a setting in two models. It is None in one that lacks it."""

    name: str
    before: Any
    after: Any


@dataclass(frozen=True)
class TensorChange:
    """A tensor in two models. It is None in one that lacks it."""

    before: TensorSummary | None
    after: TensorSummary | None
    moved: tuple[int, int] | None = None  # its two positions, if inputs or outputs are reordered


@dataclass(frozen=True)
class NodeChange:
    """The operator that makes a tensor, in two models. Its kind is None in one that lacks it."""

    output: str
    before: str | None
    after: str | None
    changes: list[Change]  # of its wiring and its attributes, if its kind is the same


@dataclass(frozen=True)
class WeightChange:
    """A constant in two models. The figures are of its real values, if those can be compared."""

    before: TensorSummary | None
    after: TensorSummary | None
    max_error: float | None = None
    sqnr: float | None = None  # in dB, with the change as the noise


@dataclass(frozen=True)
class ModelDiff:
    """What changes from a model to another. Each list has only what differs."""

    other: str | None  # its path
    same: bool  # all the lists are empty
    properties: list[Change]  # format, opsets, totals, metadata and signatures
    inputs: list[TensorChange]
    outputs: list[TensorChange]
    operators: list[Change]  # how many of each kind
    operators_in_own_terms: bool  # else the formats differ, and the kinds are nnkit's
    nodes: list[NodeChange]  # empty if the formats differ, or only one model is quantised
    tensors: list[TensorChange]  # the intermediates that both models have
    weights: list[WeightChange]
    equal_weights: int


@dataclass(frozen=True)
class Inspection:
    """What a model holds. The last four fields are None unless they were asked for."""

    path: str | None
    format: str
    format_version: int
    opsets: dict[str, int]
    producer: str
    inputs: list[TensorSummary]
    overridable_inputs: list[OverridableInput]
    outputs: list[TensorSummary]
    graph_count: int
    operator_count: int
    operators: dict[str, int]  # how many of each kind
    parameters: int
    weight_bytes: dict[str, int]  # by element type
    costs_at_batch_1: bool  # only the batch is dynamic, so the next two are for one sample
    macs: Size
    peak_activation_bytes: int | None
    metadata: dict[str, str]
    signatures: list[SignatureSummary]
    valid: bool
    faults: list[Fault]
    unsupported: list[str]  # the kinds of operator that nnkit cannot run
    target: TargetSummary | None = None
    nodes: list[NodeSummary] | None = None
    tensors: list[WeightSummary] | None = None
    diff: ModelDiff | None = None
