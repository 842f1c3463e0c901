"""The fixed-point functions that no single Circle operator pins down."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from kit.circle_nets import Q, circle_op

from nnkit.graph.tensor import Tensor
from nnkit.ops.fixed_point import logistic16, tanh16
from nnkit.passes.rewrite import Rewriter

EVERY = np.arange(2**16).astype("int16")


@pytest.mark.parametrize(
    ("name", "function", "integer_bits"),
    [("LOGISTIC", logistic16, 3), ("TANH", tanh16, 3)],
)
def test_lstm_gates_are_gemmlowps(name, function, integer_bits):
    """LiteRT's optimised kernels use the same functions when the scale is a power of two."""
    case = circle_op(name, Q(EVERY, 2.0 ** (integer_bits - 15)), out=Q("int16", 2**-15))
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    net = Interpreter(model_content=case.model, experimental_op_resolver_type=kernels)
    net.allocate_tensors()
    net.set_tensor(0, EVERY)
    net.invoke()
    found = function(Rewriter(), Tensor.of(EVERY), integer_bits).data
    np.testing.assert_array_equal(found, net.get_tensor(1))


@pytest.mark.parametrize("integer_bits", range(7))
def test_tanh_is_close_at_every_scale(integer_bits):
    found = tanh16(Rewriter(), Tensor.of(EVERY), integer_bits).data / 2**15
    np.testing.assert_allclose(found, np.tanh(EVERY * 2.0 ** (integer_bits - 15)), atol=5e-4)
