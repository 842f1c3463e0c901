"""Random ONNX graphs, each with the results that onnxruntime gives for its nodes one by one.

A graph is a run of single operators, or a pattern that some pass matches, often with one detail
changed. Either may have further readers and outputs, and is called at several sizes.
"""

from contextlib import suppress

from draws import Dice

from graphs.draft import Draft, Refused, require
from graphs.operators import OPERATORS, any_operator, reshape, transpose
from graphs.patterns import PATTERNS


def random_graph(seed):
    """The same seed gives the same graph."""
    dice = Dice(seed)
    while True:
        with suppress(Refused):
            return _drawn(Draft(dice))


def _drawn(g):
    if g.dice.int(0, 2):
        y = g.dice.one(*PATTERNS)(g)
        following = g.dice.one(0, 0, 0, 1)
    else:
        y = g.input(g.any_shape(), g.any_type())
        following = g.dice.int(1, 4)
    # LiteRT may round to another step, so a quantised graph only gets readers that keep the error.
    choices = [transpose, reshape] if g.step else OPERATORS
    for _ in range(following):
        y = any_operator(g, y, choices)
    require(g.computed)
    outputs = [y]
    for _ in range(g.dice.one(0, 0, 1, 2)):
        intermediate = g.dice.one(*g.computed)
        outputs.append(any_operator(g, intermediate, choices) if g.dice.flip() else intermediate)
    return g.finished(outputs)
