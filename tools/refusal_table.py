"""Write the manual's list of what `convert` refuses, by converting samples of each operator.

    make docs

The samples are onnx's node cases and this project's own.
"""

import re
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from helpers.exported import rebuilt

from nnkit.graph.dims import unknown
from nnkit.support.errors import Error, Unsupported
from nnkit.support.log import holding
from nnkit.validation.validate import check
from tools.operator_table import data_of, label, samples, with_small_inputs_fixed

PAGE = Path(__file__).parents[1] / "docs/refusals.md"
MAX_SAMPLES = 6  # of an operator in one type
INTRODUCTION = """# What convert refuses

`make docs` writes this page by converting samples of each operator, with small operands such as
shapes and axes as constants. So it lacks what has no sample, and what
[nnkit cannot run](operator-table.md). A target may refuse more.

*Only at fixed sizes* lists the operators with a sample that converts as it is, and is refused once
axes of its first operand are dynamic: the first axis, or else all but the channels. Those are
axis 1 of an ONNX tensor with four axes or more, and otherwise the last.
"""


@dataclass
class Findings:
    """What became of the samples that went to one format."""

    types: set = field(default_factory=set)  # that the format lacks
    reasons: dict = field(default_factory=lambda: defaultdict(set))  # by operator
    converted: set = field(default_factory=set)
    fixed_first_axis: set = field(default_factory=set)
    fixed_other_axes: set = field(default_factory=set)


def refusal(model, target):
    """The message with which the model is refused, or None."""
    try:
        rebuilt(model, target)
    except Unsupported as error:
        return error.faults[0].message
    return None


def needs_fixed(model, axes, target):
    x = model.inputs[0]
    x.shape = tuple(unknown() if axis in axes else dim for axis, dim in enumerate(x.shape))
    for y in model.graph.nodes[0].outputs:
        y.shape = None
    return refusal(model, target) is not None


def record(found, model, target):
    kind, x = model.graph.nodes[0].kind, model.inputs[0]
    message = refusal(model, target)
    if message is None:
        found.converted.add(kind)
        if len(x.shape or ()) < 2 or x is not model.graph.nodes[0].input(0):
            return
        channels = 1 if model.format == "onnx" and x.rank > 3 else x.rank - 1
        whole = x.shape
        if needs_fixed(model, set(range(x.rank)) - {channels}, target):
            x.shape = whole
            is_first = needs_fixed(model, {0}, target)
            (found.fixed_first_axis if is_first else found.fixed_other_axes).add(kind)
    elif lacked := re.search(r'(?:needs|" is) (\w+).*, (?:which|a type that) \w+ lacks', message):
        found.types.add(lacked[1])
    elif not check(model).unsupported():
        reason = message.partition(") ")[2]
        found.reasons[kind].add(re.sub(r"from \w+ to \w+", "between these types", reason))


def survey():
    found, tried = {"tflite": Findings(), "onnx": Findings()}, Counter()
    for model, values in samples(draws_of_each=4):
        if len(model.graph.nodes) != 1 or not model.inputs:
            continue
        if any(0 in (x.shape or ()) for x in model.inputs):  # its result is a constant
            continue
        node = model.graph.nodes[0]
        key = node.kind, label(node, {}), data_of(node).kind
        tried[key] += 1
        if tried[key] > MAX_SAMPLES:
            continue
        target = "tflite" if model.format == "onnx" else "onnx"
        try:
            record(found[target], with_small_inputs_fixed(model, values), target)
        except Error:  # the sample is invalid
            continue
    return found


def section(title, found):
    def listed(heading, names):
        return [f"\n{heading}: {', '.join(sorted(names))}."] if names else []

    lines = [f"\n## {title}", *listed("Types that the format lacks", found.types)]
    by_reason = defaultdict(list)
    for kind, reasons in found.reasons.items():
        for reason in reasons:
            by_reason[kind in found.converted, reason].append(kind)
    lines += ["\n| Operators | Refused | Because it |", "|---|---|---|"]
    for (sometimes, reason), kinds in sorted(by_reason.items()):
        when = "some samples" if sometimes else "every sample"
        lines.append(f"| {', '.join(sorted(kinds))} | {when} | {reason} |")
    others = found.fixed_other_axes - found.fixed_first_axis
    lines += listed("Only at fixed sizes, of the first axis too", found.fixed_first_axis)
    lines += listed("Only at fixed sizes, but for the first axis", others)
    return "\n".join(lines) + "\n"


def page():
    with warnings.catch_warnings(), holding():
        warnings.simplefilter("ignore")
        found = survey()
    to_tflite = section("From ONNX to TFLite and Circle", found["tflite"])
    return INTRODUCTION + to_tflite + section("From TFLite and Circle to ONNX", found["onnx"])


if __name__ == "__main__":
    PAGE.write_text(page())
