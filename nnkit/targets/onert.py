"""onert, the runtime of Samsung's ONE, with its `cpu` backend."""

from collections.abc import Iterable, Iterator

from nnkit.graph.dims import Symbolic
from nnkit.graph.dtypes import FLOAT32, INT8, UINT8, type_name
from nnkit.graph.model import Model, Node
from nnkit.graph.tensor import Tensor
from nnkit.targets import builtins as rules
from nnkit.targets.builtins import (
    ALL,
    ALL_REDUCTIONS,
    ANY_TYPE,
    ARITHMETIC,
    COMPARISONS,
    CRASHES,
    LAYERS,
    POOLS,
    REFUSES,
    WRONG,
    type_label,
    type_words,
)
from nnkit.targets.target import EVERY_OPERATOR, Finding, Target, Types

TARGET = Target("onert", "onert", "0.1.0", ("circle", "tflite"), grows_in_loops=False)

_BYTES = "float32 uint8 q-uint8"
_BOTH_BYTES = f"{_BYTES} int8 q-int8"
_CAST_TYPES = "float32 bool uint8 int32 uint32 int64"
_INTERFACE_TYPES = ("float32", "bool", "int8", "uint8", "int32", "int64")
_LOADED_TYPES = (*_INTERFACE_TYPES, "float16", "int16", "uint32")
_SIZE_OPERANDS = {  # the positions of those that decide the result's shape
    **dict.fromkeys(("RESHAPE", "BROADCAST_TO", "TILE", "PAD", "PADV2", "EXPAND_DIMS"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "TRANSPOSE", "ARG_MAX", "ARG_MIN", "ONE_HOT"), (1,)),
    **dict.fromkeys(("FILL", "SPLIT"), (0,)),
    "SLICE": (1, 2),
}

KERNELS = {
    "ABS SIN COS EXP FLOOR ROUND SQUARE LOG SQRT RSQRT RELU RELU6 ELU GELU LEAKY_RELU": "float32",
    "DIV POW SQUARED_DIFFERENCE SELECT SELECT_V2 BATCH_MATMUL TILE REVERSE_V2 ONE_HOT": "float32",
    "RMS_NORM ROPE custom.TFLite_Detection_PostProcess": "float32",
    "ZEROS_LIKE ADD_N FLOOR_DIV REDUCE_MAX REDUCE_PROD PACK UNPACK BROADCAST_TO": "float32 int32",
    "RANGE": "float32 int32",
    "NEG STRIDED_SLICE FILL": "float32 int32 int64",
    "FLOOR_MOD": "float32 int64",
    "LOGICAL_NOT LOGICAL_AND LOGICAL_OR REDUCE_ANY REDUCE_ALL": "bool",
    "LOGISTIC TANH LOG_SOFTMAX L2_NORMALIZATION FULLY_CONNECTED MEAN": "float32 q-uint8",
    "SOFTMAX CONV_2D DEPTHWISE_CONV_2D QUANTIZE": "float32 q-int8 q-uint8",
    "DEQUANTIZE": "q-int8 q-uint8",
    "ADD SUB MUL": "float32 int32 int64 q-int8 q-uint8",
    "SUM": "float32 int32 q-uint8",
    COMPARISONS: "float32 bool int32 int64 q-uint8",
    "CAST": f"{_CAST_TYPES} q-uint8",
    "MAXIMUM MAX_POOL_2D SLICE SPACE_TO_DEPTH SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": _BYTES,
    "MINIMUM ARG_MAX ARG_MIN TRANSPOSE GATHER": f"{_BYTES} int32",
    "ARG_MAX ARG_MIN": "int8 q-int8",
    "SPLIT": f"{_BYTES} int32 int64",
    "AVERAGE_POOL_2D PAD PADV2": _BOTH_BYTES,
    "RESIZE_BILINEAR": "float32 int8 q-int8 q-uint8",
    "CONCATENATION DEPTH_TO_SPACE": f"{_BOTH_BYTES} int32 int64",
    "RESHAPE SQUEEZE EXPAND_DIMS SHAPE RANK IF WHILE": ANY_TYPE,
    "SPLIT_V UNIDIRECTIONAL_SEQUENCE_LSTM": ANY_TYPE,  # they load, and rules say what follows
}

rules.require_kernels(TARGET, rules.kernel_table(KERNELS))
rules.limit_result_rank(TARGET, EVERY_OPERATOR, 6, CRASHES)
rules.limit_result_rank(TARGET, f"MAXIMUM MINIMUM SLICE {COMPARISONS}", 4, WRONG)
rules.limit_result_rank(TARGET, f"PAD PADV2 BATCH_MATMUL {ALL_REDUCTIONS}", 4)
rules.limit_result_rank(TARGET, "BROADCAST_TO", 5, WRONG)
rules.limit_rank(TARGET, "STRIDED_SLICE", 0, 5, range(1))
rules.limit_rank(TARGET, "SQUARED_DIFFERENCE", 1, 4, ALL)
rules.limit_rank(TARGET, "FULLY_CONNECTED", 2, 6, range(1))
rules.limit_rank(TARGET, "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", 4, 4, range(1))
rules.require_int32(
    TARGET, "ARG_MAX ARG_MIN RESHAPE PAD PADV2 BROADCAST_TO REVERSE_V2", range(1, 2)
)
rules.require_int32(TARGET, "STRIDED_SLICE TILE", range(1, 4), WRONG)
rules.require_constant(TARGET, f"{ALL_REDUCTIONS} STRIDED_SLICE", range(1, 4), CRASHES)
rules.require_constant(TARGET, "SPACE_TO_BATCH_ND", range(1, 3))
rules.forbid_activations(TARGET, f"{ARITHMETIC} {LAYERS} {POOLS}", "TANH SIGN_BIT", REFUSES)
rules.forbid_activations(TARGET, "CONCATENATION", "RELU RELU6 RELU_N1_TO_1 TANH", WRONG)
rules.forbid_activations(TARGET, "L2_NORMALIZATION", "RELU RELU6 TANH", WRONG)
rules.require_one_scale(TARGET, "MAXIMUM MINIMUM", ALL, REFUSES)
rules.require_one_scale(TARGET, "PAD PADV2", range(1), REFUSES)
TARGET.rule()(rules.has_no_blocks)
TARGET.rule("DEQUANTIZE")(rules.one_scale_on_input)
TARGET.rule("CONV_2D DEPTHWISE_CONV_2D")(rules.has_bias)
TARGET.rule("DEPTHWISE_CONV_2D")(rules.states_multiplier)
TARGET.rule("STRIDED_SLICE")(rules.plain_strided_slice)
TARGET.rule("TRANSPOSE")(rules.counts_axes_forward)


@TARGET.rule("LOGICAL_AND LOGICAL_OR FLOOR_DIV FLOOR_MOD SELECT_V2 ADD_N")
def _broadcasts_few_axes(node: Node) -> Iterator[Finding]:
    rank = node.outputs[0].rank
    if rules.broadcasts(node) and (rank > 4 or node.op == "ADD_N"):
        yield Finding(f"broadcasts at rank {rank}", WRONG, "give the inputs one shape")


@TARGET.rule()
def _has_no_empty_constant(node: Node) -> Iterator[Finding]:
    if any(x.constant is not None and not x.size for x in node.operands):
        hint = "use SQUEEZE to make a scalar" if node.op == "RESHAPE" else "do without it"
        yield Finding("has an empty constant", CRASHES, hint)


@TARGET.rule("ARG_MAX ARG_MIN")
def _orders_unsigned(node: Node) -> Iterator[Finding]:
    if node.operands[0].type == INT8:  # it reads them as uint8
        yield Finding("has int8 data", WRONG, "use uint8 or float32")


@TARGET.rule("RANGE")
def _has_fixed_length(node: Node) -> Iterator[Finding]:
    if not node.outputs[0].is_static:
        yield Finding("has a length that is known only at run time", REFUSES, "fix the sizes")


@TARGET.rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _never_recurs(node: Node) -> Iterator[Finding]:
    yield Finding("keeps its state in variables", CRASHES, "write it with simpler operators")


@TARGET.file_rule
def _has_flat_loops(model: Model, types: Types) -> Iterator[Finding]:
    """A loop cannot allocate its tensors a second time."""
    loops = [[node for node in graph.nodes if node.op == "WHILE"] for graph in model.graphs]
    bodies = {loop.attrs.get("body_subgraph_index") for own in loops for loop in own}
    for number, own in enumerate(loops):
        for node in own if number in bodies else ():
            yield Finding("is inside another loop", REFUSES, "unroll one of them", node)


@TARGET.file_rule
def _has_branches_of_one_shape(model: Model, types: Types) -> Iterator[Finding]:
    """An IF's results get the shapes of its first branch, whichever has run."""

    def dynamic_sizes(tensors: Iterable[Tensor]) -> set[str]:
        dims = (dim for x in tensors for dim in types.get(x, x).shape or ())
        terms = (term for dim in dims if isinstance(dim, Symbolic) for term in dim.terms)
        return {name for term in terms for name in term}

    for node in (node for graph in model.graphs for node in graph.nodes if node.op == "IF"):
        has_ranks = all(types.get(y, y).shape is not None for y in node.outputs)
        if not (has_ranks and dynamic_sizes(node.outputs) <= dynamic_sizes(node.operands)):
            hint = "give both branches the same shapes, or fix the sizes"
            yield Finding("has branches whose shapes may differ", WRONG, hint, node)


@TARGET.rule("SELECT")
def _selects_by_element(node: Node) -> Iterator[Finding]:
    if node.operands[0].rank == 1 < node.operands[1].rank:
        hint = "use SELECT_V2, with the condition reshaped"
        yield Finding("has a vector condition", WRONG, hint)


@TARGET.file_rule
def _has_options(model: Model, types: Types) -> Iterator[Finding]:
    for node in (node for graph in model.graphs for node in graph.nodes):
        if node.kind in ARITHMETIC.split() and not node.attrs:
            yield Finding("has no options table", CRASHES, "write one, even if empty", node)


@TARGET.rule("CAST")
def _casts_to(node: Node) -> Iterator[Finding]:
    if (to := type_name(node.outputs[0].type)) not in _CAST_TYPES.split():
        yield Finding(f"gives {to}", REFUSES, "use float32 or int32")
    if node.operands[0].type.name == "uint32":
        yield Finding("has uint32 data", WRONG, "use int32 or int64")


@TARGET.doubt("CAST")
def _casts_bytes(node: Node) -> bool:
    return UINT8 in (node.operands[0].dtype, node.outputs[0].dtype)


@TARGET.file_rule
def _keeps_cast_bytes_apart(model: Model, types: Types) -> Iterator[Finding]:
    """The loader gives a CAST's uint8 tensors a type that few other kernels take."""
    for graph in model.graphs:
        casts = [node for node in graph.nodes if node.op == "CAST"]
        retyped = {x for node in casts for x in (*node.operands, *node.outputs) if x.dtype == UINT8}
        for node in graph.nodes:
            shares = not retyped.isdisjoint((*node.operands, *node.outputs))
            if shares and node.op not in ("CAST", "SHAPE", "RANK", "ARG_MAX", "ARG_MIN"):
                summary = "shares a uint8 tensor with a CAST"
                yield Finding(summary, REFUSES, "use DEQUANTIZE or QUANTIZE for the CAST", node)


@TARGET.doubt("CONV_2D")
def _may_be_resized(node: Node) -> bool:
    return node.operands[0].dtype == INT8 and not node.operands[0].is_static


@TARGET.file_rule
def _knows_sizes_in_time(model: Model, types: Types) -> Iterator[Finding]:
    """Sizes that follow from the inputs' are worked out before a call, and others only in it."""
    late: set[Tensor] = set()
    hint = "fix the inputs' sizes, and make the operands that give sizes constants"
    for node in model.graph.nodes:
        settings = (node.input(position) for position in _SIZE_OPERANDS.get(node.op, ()))
        if late.isdisjoint(node.operands) and all(x is None or x.constant for x in settings):
            continue
        late.update(node.outputs)
        is_open = (y.shape and not y.is_static and y not in model.outputs for y in node.outputs)
        if any(is_open) or (node.op == "CONV_2D" and node.operands[0].dtype == INT8):
            yield Finding("has sizes that are computed at run time", REFUSES, hint, node)
            return


@TARGET.file_rule
def _reads_no_output(model: Model, types: Types) -> Iterator[Finding]:
    """An output's memory is used again once its last reader has run."""
    graph = model.graph
    read = {x for node in graph.nodes for x in node.operands} & graph.producers().keys()
    for y in filter(read.__contains__, graph.outputs):
        hint = "make the output a copy, with RESHAPE"
        yield Finding("is an output that an operator reads too", WRONG, hint, y)


@TARGET.rule("QUANTIZE")
def _quantizes_to(node: Node) -> Iterator[Finding]:
    x, y = node.operands[0], node.outputs[0]
    summary = f"converts {type_words(type_label(x))} to {y.type.name}"
    if y.type not in (INT8, UINT8) or x.type == y.type:
        yield Finding(summary, REFUSES, "convert only between int8 and uint8, or from float32")
    elif (x.type, y.type) == (FLOAT32, INT8):  # negative results become 0
        yield Finding(summary, WRONG, "quantise to uint8, and then from that to int8")
    if y.quant and y.quant.per_channel:
        yield Finding("has a scale for each channel", WRONG, "use one scale")


@TARGET.rule("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED")
def _takes_its_weights(node: Node) -> Iterator[Finding]:
    x, weights = node.operands[:2]
    if node.op == "CONV_2D" and x.size_at(3) != weights.size_at(3):
        yield Finding("has groups", WRONG, "convolve each group on its own")
    if (quant := weights.quant) is None:
        return
    if weights.type not in (INT8, UINT8) or (x.quant and x.type != weights.type):
        yield Finding(f"has {weights.type.name} weights", REFUSES, "give them the data's type")
    elif x.type == FLOAT32:
        if not _is_sound_hybrid(node):
            summary = "has float data, and quantised weights in this form"
            yield Finding(summary, WRONG, "store the weights as float32")
    elif x.type == UINT8 and quant.per_channel and node.op == "FULLY_CONNECTED":
        yield Finding("has weights scaled by channel", WRONG, "give them one scale")
    if weights.type == INT8 and any(quant.zero_point):
        yield Finding("has int8 weights with a zero point", REFUSES, "quantise them symmetrically")
    if x.type == INT8 and node.op == "CONV_2D" and weights.constant is None:
        yield Finding("has int8 weights that are not constant", REFUSES, "use uint8")


def _is_sound_hybrid(node: Node) -> bool:
    weights, options = node.operands[1], node.attrs
    scales = len(weights.quant.scale) if weights.quant else 0
    if node.op != "CONV_2D":
        return node.op == "FULLY_CONNECTED" and scales == 1
    is_dilated = options.get("dilation_h_factor", 1) * options.get("dilation_w_factor", 1) > 1
    keeps_its_edge = options.get("padding") == "SAME" or weights.sizes[1:3] == (1, 1)
    is_one_image = node.operands[0].dims[0] == 1
    return 1 < scales == weights.size_at(0) and is_one_image and keeps_its_edge and not is_dilated


@TARGET.rule("FULLY_CONNECTED")
def _gives_rows(node: Node) -> Iterator[Finding]:
    if len(node.inputs) < 3:
        yield Finding("lists no bias", REFUSES, "give it a bias of zeros")
    if node.attrs.get("keep_num_dims") and node.operands[0].rank != 2:
        yield Finding("has the option keep_num_dims", WRONG, "reshape the result instead")


@TARGET.rule("BATCH_MATMUL")
def _multiplies_floats(node: Node) -> Iterator[Finding]:
    left, right = node.operands
    if left.constant is not None:
        yield Finding("has a constant on the left", REFUSES, "swap and transpose the operands")
    if right.type != left.type:
        yield Finding("has float data and narrower weights", REFUSES, "store them as float32")


@TARGET.rule("RESIZE_BILINEAR")
def _places_samples(node: Node) -> Iterator[Finding]:
    if node.attrs.get("half_pixel_centers") and node.operands[0].type == INT8:
        yield Finding("has int8 data and half_pixel_centers", WRONG, "use uint8")


@TARGET.rule(ALL_REDUCTIONS)
def _reduces_usual_axes(node: Node) -> Iterator[Finding]:
    x, y = node.operands[0], node.outputs[0]
    if node.op == "SUM" and x.type == UINT8 and x.quant == y.quant:
        yield Finding("keeps the scale of quantised data", REFUSES, "sum in float32")
    if x.rank == 4 and y.rank == 2 and y.dims != (x.dims[0], x.dims[3]):
        summary = "makes a matrix of an image, other than by its height and width"
        yield Finding(summary, REFUSES, "keep the axes, and then reshape")
    elif (
        x.rank == 4
        and y.rank == 3
        and y.dims not in (x.dims[:3], _without_one_side(x.dims, y.dims))
    ):
        yield Finding("drops this axis of an image", REFUSES, "keep it, and then reshape")


def _without_one_side(image: tuple[object, ...], result: tuple[object, ...]) -> tuple[object, ...]:
    """The image's shape with its height or its width alone, whichever the result has."""
    return image[0], image[1] if result[1] == image[1] else image[2], image[3]


@TARGET.rule("RESHAPE")
def _has_shape_operand(node: Node) -> Iterator[Finding]:
    if node.input(1) is None:
        yield Finding("has its shape in an option alone", REFUSES, "give it as an operand")


@TARGET.rule("CONCATENATION")
def _joins_one_scale(node: Node) -> Iterator[Finding]:
    y = node.outputs[0]
    if y.type == INT8 and any(x.quant != y.quant for x in node.operands):
        yield Finding("changes the scale or the zero point", REFUSES, "use uint8")


@TARGET.rule("SPLIT_V")
def _never_splits(node: Node) -> Iterator[Finding]:
    yield Finding("splits by sizes", WRONG, "use SPLIT or SLICE")


@TARGET.rule("REVERSE_V2")
def _reverses_one_axis(node: Node) -> Iterator[Finding]:
    if node.operands[1].size != 1:
        yield Finding("reverses several axes", REFUSES, "reverse one axis at a time")


@TARGET.rule("GATHER")
def _gathers_one_batch(node: Node) -> Iterator[Finding]:
    if node.attrs.get("batch_dims"):
        yield Finding("has the option batch_dims", WRONG, "number the rows, and gather from those")


@TARGET.file_rule
def _has_usual_types(model: Model, types: Types) -> Iterator[Finding]:
    interface = {*model.inputs, *model.outputs}
    for x in dict.fromkeys(x for graph in model.graphs for x in graph.tensors):
        known = _INTERFACE_TYPES if x in interface else _LOADED_TYPES
        if x.dtype is not None and (name := type_name(x.dtype)) not in known:
            summary = f"is an input or output of {name}" if x in interface else f"is {name}"
            yield Finding(summary, REFUSES, "use float32, int32 or 8 bits", x)
