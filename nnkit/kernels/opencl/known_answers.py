"""Questions with known answers, about all that the kernels need a driver to get right.

They make one kernel, so that asking them costs a single build.
"""

import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from nnkit.graph.dtypes import Array
from nnkit.kernels.codegen import with_headers
from nnkit.kernels.opencl.discovery import opencl
from nnkit.kernels.opencl.programs import GPU_OPTIONS, build_options

ITEMS = 256  # work-items, each with operands of its own
MAX_GROUP = 128  # more than any GPU runs in lockstep, so that a barrier matters
TURNS = 300_000  # of the long loop. Mesa's llvmpipe leaves its loops after 65,535.
PADDING = 16  # as in `known_answers.cl`
ROW_BYTES = 8 * ITEMS  # of one question's answers
COMPILING = "compiling"  # the topic of the failure, if the kernel does not build

_TYPES = {"i8": "int8", "u16": "uint16", "i32": "int32", "i64": "int64", "float": "float32"}


class Question(NamedTuple):
    """A C expression of the integers `a` and `b`, and the floats `x`, `y` and `v`."""

    topic: str
    type: str
    expression: str
    answer: Callable[[Any], Any]  # from the `_operands`
    rtol: float = 0  # for what OpenCL lets a device approximate
    needs_groups: bool = False  # whether only the GPU schedules rely on it
    any_order: bool = False


class Attempt(NamedTuple):
    """What came of asking the questions."""

    failures: list[str]
    lanes: int = 4  # floats in a vector
    registers: int = 32
    same_addresses: bool = False  # whether kernels see the host's memory at its own addresses


def _rounded_away(x: Array) -> Any:
    return np.trunc(x + np.copysign(0.5, x.astype(np.float64)))


def _group_sums(o: Any) -> Any:
    return (o.a & 0xFFFF).reshape(-1, o.group).sum(axis=1).repeat(o.group)


_INT64, _ROUNDING, _FLOATS = "64-bit integers", "rounding", "float arithmetic"
QUESTIONS = (
    Question("8-bit integers", "i8", "(i8)a >> 1", lambda o: o.a.astype("int8") >> 1),
    Question(
        "32-bit integers",
        "i32",
        "MODULO((i32)a, (i32)(b >> 40))",
        lambda o: o.a.astype("int32") % (o.b >> 40),
    ),
    Question(_INT64, "i64", "(u64)a * (u64)b + (u64)b", lambda o: o.a * o.b + o.b),
    Question(_INT64, "i64", "MODULO(a, b >> 20)", lambda o: o.a % (o.b >> 20)),
    Question(
        _INT64,
        "i64",
        "(a >> (b & 63)) ^ SHIFT_LEFT(a, b & 63)",
        lambda o: (o.a >> (o.b & 63)) ^ (o.a << (o.b & 63)),
    ),
    Question(_INT64, "i64", "MIN(a, b)", lambda o: np.minimum(o.a, o.b)),
    Question(_INT64, "i64", "a < 0 ? -(u64)a : a", lambda o: abs(o.a)),
    # Mesa 22.3 compares a widened integer with a constant as if it had no sign.
    Question(_INT64, "i8", "(i64)(i32)a < 0", lambda o: o.a.astype("int32") < 0),
    Question(
        _INT64,
        "i32",
        "rescale((i32)a, (i32)(b & 0x7fffffff), 0)",
        lambda o: (o.a.astype("int32") * (o.b & 0x7FFFFFFF) + 2**30) >> 31,
    ),
    Question(
        _INT64,
        "i32",
        "rescale_double(a >> 32, (i64)(1 << 26 | (b & 0xffff)) << 26, -7)",
        lambda o: _rounded_away((o.a >> 32) * ((o.b & 0xFFFF | 2**26) * 2.0**-34)),
    ),
    Question(_ROUNDING, "float", "last(rint(v))", lambda o: np.rint(o.x)),
    Question(_ROUNDING, "float", "last(rounded_away(v))", lambda o: _rounded_away(o.x)),
    Question(_ROUNDING, "float", "last(floor(v))", lambda o: np.floor(o.x)),
    Question(_ROUNDING, "float", "x + 12582912.0f - 12582912.0f", lambda o: np.rint(o.x)),
    Question(_ROUNDING, "float", "(float)(i32)a", lambda o: o.a.astype("int32")),
    Question(_ROUNDING, "i32", "(i32)x", lambda o: np.trunc(o.x)),
    Question(_ROUNDING, "u16", "to_half(x)", lambda o: o.x.astype("float16").view("uint16")),
    Question(_FLOATS, "float", "last(1.0f / v)", lambda o: 1 / o.x, rtol=1e-5),
    Question(_FLOATS, "float", "last(sqrt(absolute(v)))", lambda o: abs(o.x) ** 0.5, rtol=1e-5),
    Question(_FLOATS, "float", "last(log(v * v + 2.0f))", lambda o: np.log(o.x**2 + 2), rtol=1e-5),
    Question(_FLOATS, "float", "last(exponential(v))", lambda o: np.exp(o.x), rtol=1e-5),
    Question(
        "NaN and infinity", "float", "last(maximum(v, splat(y)))", lambda o: np.maximum(o.x, o.y)
    ),
    Question(
        "NaN and infinity",
        "i8",
        "(y != y) + 2 * (y < x)",
        lambda o: np.isnan(o.y) + 2 * (o.y < o.x),
    ),
    Question("doubles", "float", "there_and_back(x)", lambda o: o.x),
    Question("loads", "i32", "LAST_INTEGER(LOAD_LANES(i8, bytes))", lambda o: o.a.astype("int8")),
    Question(
        "private arrays", "i64", "multiple(a >> 4, b & 15)", lambda o: (o.a >> 4) * (o.b & 15)
    ),
    Question("atomics", "i32", "atomic_inc(counter)", lambda o: np.arange(ITEMS), any_order=True),
    Question(
        "local memory and barriers",
        "i32",
        "group_sum(shared, a & 0xffff)",
        _group_sums,
        needs_groups=True,
    ),
    # This one is last, since a driver that cuts it short may cut all later loops short too.
    Question(
        "long loops",
        "i32",
        "slow_power(3, item == 0 ? turns : 0)",
        lambda o: np.array([pow(3, TURNS, 2**32)] + [1] * (ITEMS - 1)),
    ),
)


def _questions(gpu: bool) -> list[Question]:
    return [question for question in QUESTIONS if gpu or not question.needs_groups]


@cache
def source(gpu: bool) -> str:
    """The kernel's text, in the manner of the GPU schedules or of the CPU's."""
    statements = (
        f"((GLOBAL {question.type} *)(answers + {row * ROW_BYTES}))[item] = {question.expression};"
        for row, question in enumerate(_questions(gpu))
    )
    lines = [f"#define QUESTIONS {' '.join(statements)}", f"#define MAX_GROUP {MAX_GROUP}"]
    if gpu:
        lines.append("#define GPU")
    return "\n".join([*lines, with_headers(Path(__file__).with_suffix(".cl").read_text(), set())])


def _operands(group: int) -> SimpleNamespace:
    """Random integers, and floats of which a quarter lie halfway between two integers."""
    random, limits = np.random.default_rng(0), np.iinfo(np.int64)
    a, b = random.integers(limits.min, limits.max, (2, ITEMS))
    x, y = (random.integers(1, 40 << 10, (2, ITEMS)) / 1024).astype(np.float32)
    x[::4] = np.floor(x[::4]) + 0.5
    x[::3] *= -1
    y[:3] = np.nan, np.inf, -np.inf
    return SimpleNamespace(a=a, b=b, x=x, y=y, group=group)


def ask(context: Any, gpu: bool, doubles: bool) -> Attempt:
    """Build the kernel as a schedule's kernels are built, run it, and check its answers."""
    cl, device = opencl(), context.devices[0]
    program = cl.Program(context, source(gpu))
    try:
        with warnings.catch_warnings(action="ignore"):  # pyopencl passes on a compiler's remarks
            program.build([*build_options(device, doubles), *(GPU_OPTIONS if gpu else ())])
    except cl.RuntimeError as error:
        errors = [line.strip() for line in str(error).splitlines() if "error" in line.lower()]
        return Attempt([f"{COMPILING}: {errors[0] if errors else 'the kernel was refused'}"])
    kernel = program.known_answers
    operands = _operands(_group_size(kernel, device) if gpu else 1)
    answers, (lanes, registers, same_addresses) = _run(context, kernel, operands)
    failures = map(_failure, _questions(gpu), answers, [operands] * len(answers))
    return Attempt([*filter(None, failures)], lanes, registers, bool(same_addresses))


def _group_size(kernel: Any, device: Any) -> int:
    """The largest power of two that the device allows, up to `MAX_GROUP`."""
    allowed = kernel.get_work_group_info(opencl().kernel_work_group_info.WORK_GROUP_SIZE, device)
    return 1 << int(min(allowed, device.max_work_item_sizes[0], MAX_GROUP)).bit_length() - 1


def _run(context: Any, kernel: Any, o: SimpleNamespace) -> tuple[Array, list[int]]:
    """A row of bytes for each question's answers, and the kernel's `traits`."""
    cl = opencl()
    answers, traits = np.zeros((len(QUESTIONS), ROW_BYTES), np.uint8), np.zeros(3, np.int32)
    arrays = [np.pad(operand, (PADDING, 0)) for operand in (o.a, o.b, o.x, o.y)]
    arrays += [np.zeros(1, np.int32), answers]
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
    in_place = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=traits)
    queue, read_back = cl.CommandQueue(context), np.empty_like(traits)
    numbers = np.uint64(traits.ctypes.data), np.int64(TURNS)
    kernel(queue, (ITEMS,), (o.group,), *buffers, in_place, *numbers)
    cl.enqueue_copy(queue, answers, buffers[-1])
    cl.enqueue_copy(queue, read_back, in_place)
    return answers, read_back.tolist()


def _failure(question: Question, row: Array, operands: SimpleNamespace) -> str:
    """A sentence about the first wrong answer, or "" if all are right."""
    found = row.view(_TYPES[question.type])[:ITEMS]
    found = np.sort(found) if question.any_order else found
    expected = question.answer(operands).astype(found.dtype)
    if question.type == "float":
        right = np.isclose(found, expected, question.rtol, atol=0, equal_nan=True)
    else:
        right = found == expected
    if right.all():
        return ""
    at = right.argmin()
    return f"{question.topic}: {question.expression} gave {found[at]!s}, not {expected[at]!s}"
