"""Run a case at other sizes, on both sides of each condition of its plans, in one session.

PYTHONPATH=tests python -m helpers.resizing [--backend B] [--draws COUNT] [NAME...]

Axes that are equally long in the case change together, so that most such calls stay valid.
"""

import argparse
import logging
import sys
import traceback
from dataclasses import replace

import numpy as np
import onnx

import nnkit
from helpers.case import assert_same
from helpers.choosing import chosen_cases
from nnkit.runtime import planner

MAX_SIZE = 70  # up to which the conditions of a plan are looked for
MAX_ELEMENTS = 1 << 19  # of an input
MAX_CALLS = 16  # for each set of axes


def with_dynamic_axes(case):
    """The case, with no size declared for any axis of an ONNX model's inputs or outputs."""
    case = case.as_file()
    if case.load().format != "onnx":
        return case
    model = onnx.load_from_string(case.model)
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return replace(case, model=model.SerializeToString())


class Resizing:
    """One session that serves every size, beside `ref`."""

    def __init__(self, case, backend, after_call=lambda: None):
        model = with_dynamic_axes(case).load()
        self.session = nnkit.Session(model, backend, lenient=True)
        self.reference = nnkit.Session(model, "ref", lenient=True)
        self.inputs, self.after_call = case.inputs, after_call
        self.is_onnx = model.format == "onnx"
        self.calls, self.plans = 0, {}  # each with the shapes that it was made for

    def resized(self, old, new):
        """The inputs with each axis of one length at another. Their values repeat as needed."""
        shapes = [[new if size == old else size for size in x.shape] for x in self.inputs]
        if max(map(np.prod, shapes)) > MAX_ELEMENTS:
            return None
        return [np.resize(x, shape) for x, shape in zip(self.inputs, shapes, strict=True)]

    def check(self, inputs):
        """Run a call on both, and return the plan's program unless the call is not valid."""
        shapes = None if self.is_onnx else [x.shape for x in inputs]
        expected = _outcome(self.reference, inputs, shapes)
        found = _outcome(self.session, inputs, shapes)
        self.after_call()
        sizes = f"at {[x.shape for x in inputs]}"
        if isinstance(expected, nnkit.Error) and expected.faults[0].code == "memory":
            return None  # only `ref` lays out a window's padding
        if isinstance(expected, nnkit.Error) or isinstance(found, nnkit.Error):
            assert type(found) is type(expected), f"{sizes}: {found}, and not {expected}"
            return None
        try:
            assert_same(found, expected)
        except AssertionError as error:
            raise AssertionError(f"{sizes}: {error}") from None
        entry = self.session._entry
        program = (self.session._entry_with_shapes(entry, shapes) if shapes else entry).program
        self.calls += 1
        self.plans.setdefault(program.last_stage, [x.shape for x in inputs])
        return program

    def edges(self, program, old):
        """The lengths on either side of each one at which the last call's plan stops to serve."""
        formulas, lengths = program.last_stage.executor.plan.formulas, range(MAX_SIZE)
        shapes = [x.shape for x in self.inputs]
        values = program._describe(self.inputs).sizes[sum(map(len, shapes)) :]

        def serves(length):
            sizes = [length if size == old else size for shape in shapes for size in shape]
            return formulas.evaluate([*sizes, *values]) is not None

        flips = [n for n in lengths if serves(n) != serves(n + 1)]
        return [length for n in flips for length in (n, n + 1)]

    def run(self):
        for old in sorted({size for x in self.inputs for size in x.shape}):
            waiting, tried = [old, old + 1, 2 * old + 3, 2, 17], set()
            while waiting and len(tried) < MAX_CALLS:
                new = waiting.pop(0)
                if new in tried or (inputs := self.resized(old, new)) is None:
                    continue
                tried.add(new)
                if (program := self.check(inputs)) and self.is_onnx and not program.roles.states:
                    waiting += self.edges(program, old)
        return self


def _outcome(session, inputs, shapes):
    session.reset()
    try:
        return session.run(inputs, shapes=shapes)
    except nnkit.Error as error:
        return error


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--draws", type=int, help="so many of each family in tests/draws")
    arguments = parser.parse_args()
    logging.getLogger("nnkit").setLevel(logging.ERROR)
    planner.PINS_AFTER_A_BUG, failures = False, 0
    for name, case in chosen_cases(arguments.names, arguments.draws):
        try:
            done = Resizing(case, arguments.backend).run()
            print(f"{name}: {done.calls} calls, with a new plan at each of", flush=True)
            print(*(f"    {shapes}\n" for shapes in done.plans.values()), sep="", end="")
        except Exception:
            failures += 1
            print(f"{name}: FAILED", traceback.format_exc(limit=-3), flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
