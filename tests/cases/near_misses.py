"""Graphs that look like what a pass rewrites, and on which that rewrite would change a value."""

import numpy as np
from helpers.case import Const, const, data
from helpers.models.onnx_nets import OnnxNet
from onnx.helper import np_dtype_to_tensor_dtype


def casts(x, *types):
    net = OnnxNet()
    for dtype in types:
        x = net.op("Cast", x, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))
    return net.case(x)


def overflowing_product():
    net, a = OnnxNet(), np.int32([2**30, 3 * 2**20, -5])
    x = net.input(a)
    return net.case(net.op("Div", net.op("Mul", x, np.int32([4, 2**12, 7])), x))


def attention_without_keys(queries):
    net = OnnxNet()
    scores = net.op("Add", net.op("MatMul", data(2, queries, 4), data(2, 4, 0)), data(queries, 0))
    y = net.op("MatMul", net.op("Softmax", scores), data(2, 0, 3))
    return net.case(y).gives(np.zeros((2, queries, 3), "float32"))


def matmuls_of_nothing():
    """Two views of one empty tensor, with different numbers of rows."""
    net = OnnxNet()
    x = net.input(data(2, 0))
    sides = x, net.op("Reshape", x, const([3, 0]), allowzero=1)
    products = [net.op("Transpose", net.op("MatMul", a, Const(data(0, 4)))) for a in sides]
    return net.case(*products).gives(np.zeros((4, 2), "float32"), np.zeros((4, 3), "float32"))


def gemm_with_any_true_flag():
    net, x, weights, factors = OnnxNet(), data(3, 4), data(4, 4), data(4)
    y = net.op("Mul", net.op("Gemm", x, Const(weights), transB=2), Const(factors))
    return net.case(y).gives(x @ weights.T * factors)


CASES = {
    "through bool": casts(np.int8([0, 2, 100, -1]), "bool", "int32").gives(np.int32([0, 1, 1, 1])),
    "through float16": casts(np.int16([2049, 5]), "float16", "int32").gives(np.int32([2048, 5])),
    "through float32": casts(np.int32([2**24 + 1]), "float32", "int32").gives(np.int32([2**24])),
    "through uint32": casts(np.int8([-1, 5]), "uint32", "int16", "int32").gives(np.int32([-1, 5])),
    "a product that wraps": overflowing_product().gives(np.int32([0, 0, 7])),
    "attention of one query without keys": attention_without_keys(1),
    "attention without keys": attention_without_keys(9),
    "matmuls of nothing": matmuls_of_nothing(),
    "Gemm with transB of 2": gemm_with_any_true_flag(),
}
