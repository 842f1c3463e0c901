"""Parts of Circle models with variables, subgraphs and strings."""

import numpy as np

from helpers.case import Case, const
from helpers.models.circle_nets import CircleNet

VECTOR, COUNT, HANDLE = ("float32", [3]), ("int32", [1]), ("resource", [])


ONES = np.ones(3, "f")


def add(net, a, b, kind=VECTOR):
    return net.op("ADD", a, b, out=net.tensor(*kind), options="AddOptions")


def handle(net, name="total"):
    return net.op("VAR_HANDLE", out="resource", options="VarHandleOptions", sharedName=name)


def read(net, resource):
    return net.op("READ_VARIABLE", resource, out=net.tensor(*VECTOR))


def assign(net, resource, value):
    return net.op("ASSIGN_VARIABLE", resource, value, out=[])


def accumulate(net, resource, value):
    return assign(net, resource, add(net, read(net, resource), value))


def initialiser(net):
    return net.function(lambda: assign(net, handle(net), const([1, 2, 3], "f")))


def call_once(net, index):
    net.op("CALL_ONCE", out=[], options="CallOnceOptions", initSubgraphIndex=index)


def branch(net, condition, operands, then, otherwise, out=()):
    indices = {"thenSubgraphIndex": then, "elseSubgraphIndex": otherwise}
    return net.op("IF", condition, *operands, out=list(out), options="IfOptions", **indices)


def repeat(net, times, operands, kinds, step):
    """A WHILE that counts down, and gives its other operands to `step`."""
    kinds = [COUNT, *kinds]
    goes_on = net.function(
        lambda n, *_: [net.op("GREATER", n, const([0], "int32"), out="bool")], *kinds
    )
    body = net.function(
        lambda n, *rest: [add(net, n, const([-1], "int32"), COUNT), *step(*rest)], *kinds
    )
    indices = {"condSubgraphIndex": goes_on, "bodySubgraphIndex": body}
    out = [net.tensor(*kind) for kind in kinds]
    return net.op("WHILE", times, *operands, out=out, options="WhileOptions", **indices)[1:]


def counter(initialised=True):
    """The signature "add" adds to a variable, and "get" reads it."""
    net = CircleNet()
    start = initialiser(net)
    for key in ("add", "get"):
        if initialised:
            call_once(net, start)
        inputs = {"amount": net.operand(ONES)} if key == "add" else {}
        if inputs:
            accumulate(net, handle(net), inputs["amount"])
        net.signature(key, inputs, {"total": read(net, handle(net))})
        if inputs:
            net.subgraph()
    return Case(net.serialized(*net.model.subgraphs[0].outputs), []).load()


def strings(net, words):
    """A constant: a count, the offsets of each string and of the end, and then the text."""
    ends = np.cumsum([4 * len(words) + 8, *map(len, words)])
    stored = np.int32([len(words), *ends]).tobytes() + "".join(words).encode()
    return net.tensor("string", [len(words)], buffer=net.buffer(np.frombuffer(stored, "uint8")))
