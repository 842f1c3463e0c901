"""Make Circle and TFLite models with Samsung's bindings."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from circle_schema.v0_10 import circle

import nnkit
from helpers import oracles
from helpers.case import Case, Const, assert_same

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


@dataclass(frozen=True)
class Q:
    """A quantised operand (an array or a Const), or a quantised output (a type's name)."""

    value: object
    scale: object
    zero_point: object = 0
    axis: int = 0


def table(table_name, schema=circle, **fields):
    result = getattr(getattr(schema, table_name), f"{table_name}T")()
    for name, value in fields.items():
        assert hasattr(result, name), name
        setattr(result, name, value)
    return result


class CircleNet:
    """An operand is a tensor's index, an array to feed, a Const, a Q of either, or None."""

    def __init__(self, schema=circle):
        self.schema = schema
        self.model = table("Model", schema, operatorCodes=[], subgraphs=[])
        self.model.buffers = [table("Buffer", schema)]
        self.values = []
        self.graph = self.subgraph()

    def subgraph(self):
        """Add a subgraph, to which the next tensors and operators go."""
        self.graph = table("SubGraph", self.schema, tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)
        return self.graph

    def tensor(self, dtype, shape=(), **fields):
        if isinstance(dtype, Q):
            scales = np.atleast_1d(dtype.scale).tolist()
            zero_points = np.broadcast_to(dtype.zero_point, len(scales)).tolist()
            fields["quantization"] = table(
                "QuantizationParameters",
                self.schema,
                scale=scales,
                zeroPoint=zero_points,
                quantizedDimension=dtype.axis,
            )
            dtype = dtype.value
        code = getattr(self.schema.TensorType.TensorType, str(dtype).upper())
        fields = {"name": f"t{len(self.graph.tensors)}", "type": code, **fields}
        self.graph.tensors.append(table("Tensor", self.schema, shape=list(shape), **fields))
        return len(self.graph.tensors) - 1

    def buffer(self, value):
        raw = np.frombuffer(np.asarray(value).tobytes(), np.uint8)
        self.model.buffers.append(table("Buffer", self.schema, data=raw))
        return len(self.model.buffers) - 1

    def operand(self, operand, **fields):
        if operand is None or type(operand) is int:
            return -1 if operand is None else operand
        value = operand.value if isinstance(operand, Q) else operand
        array = np.asarray(value.value if isinstance(value, Const) else value)
        dtype = array.dtype
        if isinstance(operand, Q):
            dtype = Q(dtype, operand.scale, operand.zero_point, operand.axis)
        if isinstance(value, Const):
            return self.tensor(dtype, array.shape, buffer=self.buffer(array), **fields)
        self.graph.inputs.append(self.tensor(dtype, array.shape, **fields))
        self.values.append(array)
        return self.graph.inputs[-1]

    def variable(self, dtype, *shape):
        return self.tensor(dtype, shape, isVariable=True)

    def signature(self, key, inputs, outputs):
        """Make the present subgraph an entry point. Its ends are tensors' indices by name."""
        self.graph.outputs = list(outputs.values())
        inputs, outputs = (
            [table("TensorMap", self.schema, name=name, tensorIndex=i) for name, i in side.items()]
            for side in (inputs, outputs)
        )
        entry = table("SignatureDef", self.schema, inputs=inputs, outputs=outputs)
        entry.signatureKey, entry.subgraphIndex = key, self.model.subgraphs.index(self.graph)
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), entry]

    def function(self, build, *inputs):
        """The index of a new subgraph that gives `build(*inputs)`. Each is a (type, shape)."""
        outer, graph = self.graph, self.subgraph()
        graph.inputs = [self.tensor(dtype, shape) for dtype, shape in inputs]
        graph.outputs = list(build(*graph.inputs))
        self.graph = outer
        return self.model.subgraphs.index(graph)

    def op(self, name, /, *operands, out="float32", options=None, version=1, **fields):
        """`out` is a type, a Q, a tensor's index or a list of them. `options` names the table.

        A name that is no builtin's is a custom operator, and `options` its bytes.
        """
        inputs = [self.operand(operand) for operand in operands]
        kinds = out if isinstance(out, list) else [out]
        outputs = [kind if type(kind) is int else self.tensor(kind) for kind in kinds]
        number = getattr(circle.BuiltinOperator.BuiltinOperator, name, 32)
        code = table("OperatorCode", self.schema, builtinCode=number, version=version)
        code.deprecatedBuiltinCode = min(number, 127)
        operator = table("Operator", self.schema, inputs=inputs, outputs=outputs)
        operator.opcodeIndex = len(self.model.operatorCodes)
        if number == 32:
            code.customCode, operator.customOptions = name, list(options or b"")
        elif options and hasattr(circle.BuiltinOptions2.BuiltinOptions2, options):
            operator.builtinOptions2Type = getattr(
                self.schema.BuiltinOptions2.BuiltinOptions2, options
            )
            operator.builtinOptions2 = table(options, self.schema, **fields)
        elif options:
            operator.builtinOptionsType = getattr(
                self.schema.BuiltinOptions.BuiltinOptions, options
            )
            operator.builtinOptions = table(options, self.schema, **fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs if isinstance(out, list) else outputs[0]

    def serialized(self, *outputs, identifier=b"TFL3"):
        self.model.subgraphs[0].outputs = list(outputs)
        self.model.version = 3 if identifier == b"TFL3" else 0
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), identifier)
        return bytes(builder.Output())

    def case(self, *outputs, identifier=b"TFL3"):
        return Case(self.serialized(*outputs, identifier=identifier), self.values)


def circle_op(name, /, *operands, out="float32", identifier=b"TFL3", **options):
    net = CircleNet()
    outputs = net.op(name, *operands, out=out if isinstance(out, list) else [out], **options)
    return net.case(*outputs, identifier=identifier)


def follows_litert(case, calls, backend):
    """Each call of a session gives what LiteRT does after the same calls, also after a reset."""
    session = nnkit.Session(case.load(), backend)
    for _ in range(2):
        for done, inputs in enumerate(calls, 1):
            assert_same(session.run(inputs), oracles.litert(case.model, *calls[:done]))
        session.reset()
    assert not session.fallbacks
