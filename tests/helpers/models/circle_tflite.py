"""Make TFLite models with LiteRT's own bindings, which have fields that Circle's lack."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from helpers.models.circle_nets import CircleNet, table


class _LiteRtSchema:
    """LiteRT's bindings are one module, where Circle's have a module for each table."""

    def __getattr__(self, name):
        return schema_py_generated


TFLITE = _LiteRtSchema()


class _Extending:
    """Passes everything on to a builder, and adds a field to the table that it ends `nth`."""

    def __init__(self, builder, nth=None):
        self.builder, self.nth, self.ended = builder, nth, 0

    def __getattr__(self, name):
        return getattr(self.builder, name)

    def EndObject(self):
        self.ended += 1
        if self.ended == self.nth:
            self.builder.current_vtable.append(0)
            self.builder.PrependInt32Slot(len(self.builder.current_vtable) - 1, 7, 0)
        return self.builder.EndObject()


def add_later_field(entry):
    """Make a table set one more field than its bindings have, as a later schema's writer would."""
    pack = entry.Pack

    def pack_with_it(builder):
        pack(trial := _Extending(flatbuffers.Builder()))  # the tables within it end before it
        return pack(_Extending(builder, trial.ended))

    entry.Pack = pack_with_it


def litert_optimized(model, inputs):
    """The outputs of LiteRT's optimised kernels, which alone multiply by blocks of a block_size."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    net = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    net.allocate_tensors()
    for detail, value in zip(net.get_input_details(), inputs, strict=True):
        net.set_tensor(detail["index"], value)
    net.invoke()
    return [net.get_tensor(detail["index"]) for detail in net.get_output_details()]


def packed(codes, dtype):
    """Integers as a file stores them: those under 8 bits share a byte, lowest first."""
    if dtype[-1] not in "24" or dtype in ("int32", "int64"):
        return np.asarray(codes, dtype)
    bits = int(dtype[-1])
    flat = np.ravel(codes).astype(np.uint8) & (2**bits - 1)
    fields = np.pad(flat, (0, -flat.size % (8 // bits))).reshape(-1, 8 // bits)
    return (fields << np.arange(0, 8, bits)).sum(axis=1).astype(np.uint8)


def block_quantized(net: CircleNet, codes, dtype, scales, zero_points=None, **blocks):
    """Add weights with a scale for each block, and return their index.

    `scales` and `zero_points` are operands. `blocks` is a blockSize or a blockShape.
    """
    indices = {"scales": net.operand(scales), "zeroPoints": net.operand(zero_points)}
    details = table("BlockwiseQuantization", net.schema, **indices, **blocks)
    tag = net.schema.QuantizationDetails.QuantizationDetails.BlockwiseQuantization
    parameters = table("QuantizationParameters", net.schema, details=details, detailsType=tag)
    buffer = net.buffer(packed(codes, dtype))
    return net.tensor(dtype, np.shape(codes), buffer=buffer, quantization=parameters)
