"""Loops and branches: a body is scheduled once, between labels and jumps."""

from collections.abc import Sequence

from nnkit.compiler.plan import FAULT_WORDS
from nnkit.compiler.schedule.scheduler import Scheduler, schedule_rule
from nnkit.compiler.schedule.steps import Assign, Jump, Label
from nnkit.graph.dtypes import INT64
from nnkit.graph.model import Graph, Node
from nnkit.graph.sizes.env import UNBOUNDED
from nnkit.graph.sizes.symint import smaller, surely, wrap
from nnkit.kernels.buffer import View
from nnkit.ops.tensor.control_flow import LoopControl


def _always(node: Node) -> bool:
    return True


def _variable(s: Scheduler, first: int | View) -> int:
    """A new run-time symbol with a first value. Nothing is assumed of it, so it may change."""
    symbol: int = wrap(s.env, s.env.symbol(0, (-UNBOUNDED, UNBOUNDED), 0, run_time=True))
    s.result.steps.append(Assign(symbol, first))
    return symbol


def _assign(s: Scheduler, symbols: Sequence[int], values: Sequence[int]) -> None:
    s.result.steps += [Assign(symbol, value) for symbol, value in zip(symbols, values, strict=True)]


@schedule_rule("ReadValues", when=_always)
def _read_values(s: Scheduler, node: Node) -> View:
    x = s.view(node.operands[0])
    line = s.reshape(x, [x.size])
    s.result.steps += [Assign(symbol, line.at(n)) for n, symbol in enumerate(node.attrs["symbols"])]
    return x


@schedule_rule("PlannedIf", when=_always)
def _if(s: Scheduler, node: Node) -> list[View]:
    results = [View.allocate(y.type, y.sizes) for y in node.outputs]
    shared, otherwise, end = [s.view(x) for x in node.operands], Label(), Label()

    def branch(body: Graph) -> None:
        with s.body():
            s.run(body, shared[: len(body.inputs)])
            for y, result in zip(body.outputs, results, strict=False):
                s.copy(s.view(y), result)

    s.result.steps.append(Jump(otherwise, unless=node.attrs["condition"]))
    branch(node.attrs["then_branch"])
    s.result.steps += [Jump(end), otherwise]
    branch(node.attrs["else_branch"])
    s.result.steps.append(end)
    return results


@schedule_rule("PlannedLoop", when=_always)
def _loop(s: Scheduler, node: Node) -> list[View]:
    body: Graph = node.attrs["body"]
    control: LoopControl = node.attrs["control"]
    count, operands = node.attrs["states"], [s.view(x) for x in node.operands]
    states = [s.copy(x, View.allocate(x.dtype, x.shape)) for x in operands[:count]]
    stacked = node.outputs[count : len(node.outputs) - len(control.carried)]
    stacks = [View.allocate(y.type, y.sizes) for y in stacked]

    counter, going = _variable(s, 0), _variable(s, control.starts)
    carried = [[_variable(s, number) for number in x.first.numbers()] for x in control.carried]
    head, end, checks = Label(), Label(), len(s.result.checked)
    goes_on = going if control.count is None else smaller(going, counter < control.count)
    s.result.steps += [head, Jump(end, unless=goes_on), Assign(control.counter, counter)]
    for x, numbers in zip(control.carried, carried, strict=True):
        _assign(s, x.symbols, numbers)

    s.replaces.update(zip(body.outputs, states, strict=False))
    with s.body():
        s.run(body, [*states, *operands[count : len(body.inputs)]])
        results = [s.view(y) for y in body.outputs[: count + len(stacks)]]
        s.node = node
        for row, stack in zip(results[count:], stacks, strict=True):
            s.copy(row, stack.at(control.counter))
        for source, state in s.overwrites(states, results[:count]):
            s.copy(source, state)

    for x, numbers in zip(control.carried, carried, strict=True):
        _assign(s, numbers, x.following.numbers())
    _assign(s, [going, counter], [control.again, counter + 1])
    if not surely(control.again):
        _leave_on_fault(s, checks, end)
    s.result.steps += [Jump(head), end]
    finals = zip(control.carried, carried, strict=True)
    return [*states, *stacks, *(s.numbers(n, x.first.type, x.first.sizes) for x, n in finals)]


def _leave_on_fault(s: Scheduler, first_check: int, end: Label) -> None:
    """After a bad index the data means nothing, and a condition on it might never end the loop."""
    for check in range(first_check, len(s.result.checked)):
        flag = _variable(s, View(s.result.faults, INT64, (), (), check * FAULT_WORDS))
        s.result.steps.append(Jump(end, unless=flag == 0))
