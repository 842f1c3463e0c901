"""Make ONNX models with the onnx package."""

import numpy as np
from onnx import helper, numpy_helper, parser

from helpers.case import Case, Const


def declared(name, dtype=None, shape=None):
    if dtype is None:
        return helper.make_empty_tensor_value_info(name)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class OnnxNet:
    """An operand is a tensor's name, an array to feed, a Const, or None."""

    def __init__(self, opset=21, prefix=""):
        self.opsets, self.prefix = {"": opset}, prefix
        self.nodes, self.inputs, self.weights, self.values = [], [], [], []

    def input(self, value, name=None, shape=...):
        name = name or f"{self.prefix}x{len(self.inputs)}"
        self.inputs.append(declared(name, value.dtype, value.shape if shape is ... else shape))
        self.values.append(value)
        return name

    def operand(self, value):
        if isinstance(value, Const):
            name = f"{self.prefix}w{len(self.weights)}"
            self.weights.append(numpy_helper.from_array(np.asarray(value.value), name))
            return name
        return value or "" if value is None or isinstance(value, str) else self.input(value)

    def op(self, op, /, *operands, outputs=None, **attrs):
        """The output's name, or a list of them if `outputs` gives a count."""
        inputs = [self.operand(value) for value in operands]
        names = [f"{self.prefix}{op}{len(self.nodes)}_{i}" for i in range(outputs or 1)]
        self.nodes.append(helper.make_node(op, inputs, names, **attrs))
        if domain := attrs.get("domain"):
            self.opsets.setdefault(domain, 1)
        return names if outputs else names[0]

    def graph(self, *outputs):
        results = [declared(y) if isinstance(y, str) else y for y in outputs]
        return helper.make_graph(self.nodes, "net", self.inputs, results, self.weights)

    def model(self, *outputs):
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        return helper.make_model(self.graph(*outputs), ir_version=10, opset_imports=opsets)

    def case(self, *outputs):
        return Case(self.model(*outputs).SerializeToString(), self.values)


def onnx_text(text, *inputs, opset=21):
    """A case from ONNX's own syntax: a graph and then any functions, of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return Case(parser.parse_model(header + text).SerializeToString(), list(inputs))


def onnx_model(signature, body, **constants):
    """A model's bytes, from a graph in ONNX's own syntax and the arrays that it names."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{{body}}}')
    arrays = (numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    model.graph.initializer.extend(arrays)
    return model.SerializeToString()


def onnx_op(op, /, *operands, opset=21, outputs=1, **attrs):
    net = OnnxNet(opset)
    return net.case(*net.op(op, *operands, outputs=outputs, **attrs))
