"""Circle's element-wise builtins in float32, against LiteRT."""

import numpy as np
from helpers.case import const, data
from helpers.models.circle_nets import circle_op

x, y, flags = data(2, 19) * 3, data(19), data(2, 9, dtype=bool)
positive = np.abs(x) + np.float32(0.1)

CASES = {
    name: circle_op(name, x)
    for name in (
        *("ABS", "NEG", "SIGN", "CEIL", "FLOOR", "ROUND", "SQUARE", "EXP", "SIN", "COS"),
        *("RELU", "RELU_0_TO_1", "RELU_N1_TO_1", "ELU", "LOGISTIC", "TANH"),
    )
}
CASES |= {name: circle_op(name, positive) for name in ("LOG", "SQRT")}
CASES |= {
    name: circle_op(name, positive, y)
    for name in ("MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE")
}
CASES |= {
    name: circle_op(name, np.round(x), np.round(y), out="bool")
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
}
CASES |= {
    name: circle_op(name, flags, flags[0], out="bool") for name in ("LOGICAL_AND", "LOGICAL_OR")
}
CASES |= {
    "LOGICAL_NOT": circle_op("LOGICAL_NOT", flags, out="bool"),
    "ADD_N": circle_op("ADD_N", x, positive, x),
    "LEAKY_RELU": circle_op("LEAKY_RELU", x, options="LeakyReluOptions", alpha=0.3),
    "REDUCE_ALL": circle_op(
        "REDUCE_ALL", flags, const([0], "int32"), out="bool", options="ReducerOptions"
    ),
}
