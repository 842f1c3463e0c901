"""Circle's recurrent layers with random sizes and options, in each of their arithmetics."""

import numpy as np

from helpers.case import Const
from helpers.models.circle_nets import RELU, RELU6, TANH, CircleNet, Q


class Floats:
    """Makes a layer's tensors. `d` is a `Dice`."""

    names = ("", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_")

    def __init__(self, d):
        self.d, self.net, self.options = d, CircleNet(), {}
        self.batch, self.depth, self.units = d.int(1, 3), d.int(1, 9), d.int(2, 9)

    def matrix(self, *shape):
        return self.vector(*shape)

    def vector(self, *shape):
        return Const(self.d.data(*shape) / 4)

    def state(self, size):
        return self.net.variable("float32", self.batch, size)

    def form(self):
        """The prefix of the operator's name, its options, and an input."""
        prefix, sizes = self.d.one(*self.names), [self.d.int(1, 4), self.batch]
        options = dict(self.options)
        if prefix:
            options["timeMajor"] = self.d.flip()
            sizes = sizes if options["timeMajor"] else sizes[::-1]
        if prefix.startswith("BI"):  # LiteRT's LSTM overruns its state if it merges batch-major
            options["mergeOutputs"] = options["timeMajor"] and self.d.flip()
        return prefix, options, self.d.data(*(sizes if prefix else sizes[1:]), self.depth)

    def auxiliary(self, x, present, time_major=True):
        """None, an input for the backward direction, or an input with weights for both.

        LiteRT's batch-major RNN ignores the second of these.
        """
        use = self.d.int(0, 2) if time_major else self.d.one(0, 2)
        weights = [
            self.matrix(self.units, self.depth) if use == 2 and wanted else None
            for wanted in present * 2
        ]
        return [self.d.data(*x.shape) if use else None, *weights]

    def case(self, name, operands, table, **options):
        out = ["float32"] * (2 - options.get("mergeOutputs", 1))
        return self.net.case(*self.net.op(name, *operands, out=out, options=table, **options))


class DynamicRange(Floats):
    def __init__(self, d):
        super().__init__(d)
        self.options = {"asymmetricQuantizeInputs": d.flip()}

    def matrix(self, *shape):
        values = np.maximum(self.d.data(*shape, dtype="int8"), -127)
        return Q(Const(values), self.d.int(20, 60) / 9973)


def rnn(f):
    if isinstance(f, DynamicRange):  # LiteRT's bidirectional kernel for these corrupts memory
        f.names = f.names[:2]
    prefix, options, x = f.form()

    def direction():
        weights = f.matrix(f.units, f.depth), f.matrix(f.units, f.units)
        return [*weights, f.vector(f.units), f.state(f.units)]

    operands = [x, *direction()]
    if prefix.startswith("BI"):
        operands += [*direction(), *f.auxiliary(x, [True], options["timeMajor"])]
    table = {"": "", "U": "Sequence", "B": "BidirectionalSequence"}[prefix[:1]] + "RNNOptions"
    activation = f.d.one(0, RELU, RELU6, TANH)
    return f.case(f"{prefix}RNN", operands, table, fusedActivationFunction=activation, **options)


def svdf(f):
    rank, memory = f.d.int(1, 3), f.d.int(1, 5)
    filters = f.units * rank
    weights = f.matrix(filters, f.depth), f.matrix(filters, memory)
    bias, state = f.d.one(None, f.vector(f.units)), f.state(filters * memory)
    operands = f.d.data(f.batch, f.depth), *weights, bias, state
    options = {"rank": rank, "fusedActivationFunction": f.d.one(0, RELU), **f.options}
    return f.case("SVDF", operands, "SVDFOptions", **options)


def lstm(f):
    (prefix, options, x), d, cells = f.form(), f.d, f.units
    gates, peeps, projects = [d.flip(), 1, 1, 1], d.flip(), d.flip()
    width = d.int(1, 6) if projects else cells

    def each(make, *shape, present=gates):
        return [make(*shape) if wanted else None for wanted in present]

    def direction():
        return [
            *each(f.matrix, cells, f.depth),
            *each(f.matrix, cells, width),
            *each(f.matrix, cells, present=[peeps and gate for gate in gates[:3]]),
            *each(f.vector, cells),
            *each(f.matrix, width, cells, present=[projects]),
            *each(f.vector, width, present=[projects and d.flip()]),
        ]

    operands = [x, *direction()]
    if prefix.startswith("BI"):
        operands += [*direction(), *map(f.state, [width, cells] * 2), *f.auxiliary(x, gates)]
    else:
        operands += [f.state(width), f.state(cells), *d.one([], each(f.vector, cells))]
    # A row clipped at both ends has its asymmetric zero point on a tie, which may round either way.
    limit = 0 if options.get("asymmetricQuantizeInputs") else 0.2
    options |= {"cellClip": d.one(0, 0.4), "projClip": d.one(0, limit)}
    table = f"{prefix.title().replace('_', '')}LSTMOptions"
    activation = d.one(TANH, TANH, RELU)
    return f.case(f"{prefix}LSTM", operands, table, fusedActivationFunction=activation, **options)


def _steps(d, dtype, *shape, scale):
    """A symmetric constant with a scale near the one given."""
    values = np.maximum(d.data(*shape, dtype=dtype), -np.iinfo(dtype).max)
    return Q(Const(values), scale * d.int(500, 1500) / 997)


def _biases(d, size):
    return Const(np.int32(d.ints(size, -9000, 9000)))


def integer_svdf(d, repeats=1):
    net, (batch, depth, units, rank, memory) = CircleNet(), d.ints(5, 1, 5)
    batch *= repeats
    operands = (
        Q(d.data(batch, depth, dtype="int8"), 0.02, d.int(-20, 20)),
        _steps(d, "int8", units * rank, depth, scale=0.01),
        _steps(d, "int16", units * rank, memory, scale=2e-5),
        d.one(None, _biases(d, units)),
        net.variable(Q("int16", 1e-3), batch, units * rank * memory),
    )
    options = {"options": "SVDFOptions", "rank": rank, "fusedActivationFunction": RELU}
    y = net.op("SVDF", *operands, out=Q("int8", 0.03, d.int(-128, 20)), **options)
    return net.case(y, operands[4])


def integer_lstm(d, repeats=1):
    net, batch, depth, cells = CircleNet(), d.int(1, 3) * repeats, d.int(1, 20), d.int(2, 20)
    gates, peeps, norms, projects = [d.flip(), 1, 1, 1], d.flip(), d.flip(), d.flip()
    width = d.int(1, 9) if projects and not peeps else cells  # LiteRT's peepholes assume so
    output = Q("int8", d.int(50, 90) / 9973, d.int(-20, 20))
    options = {"cellClip": d.one(0, 0.4, 10), "projClip": d.one(0, 0.3)}
    name, table, sizes = "LSTM", "LSTMOptions", [batch]
    if d.flip():
        name, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions"
        options["timeMajor"] = d.flip()
        sizes.insert(1 - options["timeMajor"], d.int(1, 5))

    def each(dtype, *shape, scale, present=gates):
        return [_steps(d, dtype, *shape, scale=scale) if wanted else None for wanted in present]

    operands = [
        Q(d.data(*sizes, depth, dtype="int8"), 0.013, d.int(-30, 30)),
        *each("int8", cells, depth, scale=0.005),
        *each("int8", cells, width, scale=0.005),
        *each("int16", cells, scale=3e-5, present=[peeps and gate for gate in gates[:3]]),
        *(_biases(d, cells) if gate else None for gate in gates),
        *each("int8", width, cells, scale=0.005, present=[projects]),
        _biases(d, width) if projects and d.flip() else None,
        net.variable(output, batch, width),
        net.variable(Q("int16", 2.0 ** -d.int(9, 15)), batch, cells),
        *each("int16", cells, scale=5e-5, present=[norms and gate for gate in gates]),
    ]
    y = net.op(name, *operands, out=output, options=table, fusedActivationFunction=TANH, **options)
    hidden = Q("int8", 0.007, d.int(-20, 20)) if projects else output
    inner = [*(Q("int16", d.int(2, 9) / 9973) for _ in gates), hidden]
    net.graph.operators[-1].intermediates = [net.tensor(kind) for kind in inner]
    return net.case(y, operands[19])
