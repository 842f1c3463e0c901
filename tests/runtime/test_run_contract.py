"""The run contract, as a matrix on y = Transpose(Add(x, c)), with x [A,B] and constant c [A,1]."""

import itertools
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest

import nnkit

A, FIXED_B = 3, 2
C = np.array([[10], [20], [30]])
TYPES = ["float32", "float16", "uint8"]
GUARD = 0xA5

# Which tensor is under-specified, and how. The others are fully known, at B = FIXED_B.
UNDER_SPECIFIED = [
    ("nothing", "known"),
    *itertools.product(
        ["input", "constant", "intermediate", "operand", "output", "all"], ["dimension", "rank"]
    ),
    ("operand", "known"),
]
WRONG = [None, "input", "constant", "intermediate", "operand", "output"]
BUFFERS = list(itertools.product(["short", "exact", "long"], ["ordinary", "shared"], [False, True]))


def loose(tensor, loosened):
    return loosened == tensor or (loosened == "all" and tensor not in ("constant", "operand"))


def build(dtype, loosened="nothing", how="known", wrong=None):
    def shape(tensor, known, b_axis):
        sizes = list(known)
        if tensor == wrong:
            sizes[1 - b_axis] += 1
        if loose(tensor, loosened) and how != "known":
            sizes[b_axis] = None
            return None if how == "rank" and tensor != wrong else sizes
        return sizes

    quantized = {"scale": 1.0, "zero_point": 0} if dtype == "uint8" else {}
    builder = nnkit.GraphBuilder()
    x = builder.input("x", dtype, shape("input", [A, FIXED_B], 1), **quantized)
    c = builder.constant(C, dtype, name="c", shape=shape("constant", [A, 1], 1), **quantized)
    total = builder.op("Add", x, c, name="total", shape=shape("intermediate", [A, FIXED_B], 1))
    perm = None
    if "operand" in (loosened, wrong):
        sizes = {"known": [2], "dimension": [None], "rank": None}[
            how if loosened == "operand" else "known"
        ]
        perm = builder.input("perm", "int32", [3] if wrong == "operand" else sizes)
    y = builder.op("Transpose", total, perm, shape=shape("output", [FIXED_B, A], 0))
    builder.output(y, "y")
    return builder.build()


def sample(dtype, b):
    x = np.arange(A * b).reshape(A, b).astype(dtype)
    return x, (x + C.astype(dtype)).T


def outcome(action):
    """The result, or the error's class, its code and its text."""
    try:
        return action()
    except nnkit.Error as error:
        return type(error), error.faults[0].code, str(error)


def assert_refused(found, kind, code, tensor):
    assert isinstance(found, tuple), "it ran"
    assert found[:2] == (kind, code), found[2]
    assert f'"{tensor}"' in found[2]


def assert_gives(found, expected):
    assert isinstance(found, list), found
    (y,) = found
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(y, expected)


def refusal_at_load(loosened, how, wrong):
    """What is provably wrong before any call: the code, and the tensor that it names."""
    if loosened == "constant" or wrong == "constant":
        return "constant-size", "c"
    if wrong == "input":
        return "broadcast", "x"
    if wrong == "operand":
        return None if (loosened, how) == ("all", "rank") else ("permutation", "perm")
    input_unranked = loose("input", loosened) and how == "rank"
    if wrong == "intermediate":
        if not input_unranked:
            return "declared-shape", "total"
        # Nothing is known of the sum, so its declaration is believed, and y contradicts that.
        return None if loosened == "all" else ("declared-shape", "y")
    if wrong == "output" and loosened != "operand" and (loosened, how) != ("all", "rank"):
        return "declared-shape", "y"
    return None


def refusal_at_call(loosened, wrong, b):
    """The first fixed dimension that a call contradicts: the error, its code and the tensor."""
    if b != FIXED_B and not loose("input", loosened):
        return nnkit.UsageError, "input-shape", "x"
    for tensor, name in (("intermediate", "total"), ("output", "y")):
        if wrong == tensor or (b != FIXED_B and not loose(tensor, loosened)):
            return nnkit.InvalidModel, "declared-shape", name
    return None


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("loosened", "how"), UNDER_SPECIFIED)
def test_declared_shapes(loosened, how, dtype, backend):
    for wrong in WRONG:
        print(f"wrong: {wrong}")
        model = build(dtype, loosened, how, wrong)
        session = outcome(lambda model=model: nnkit.Session(model, backend, fallback=False))
        if refusal := refusal_at_load(loosened, how, wrong):
            assert_refused(session, nnkit.InvalidModel, *refusal)
            assert nnkit.validate(model).errors[0].code == refusal[0]
            continue
        assert nnkit.validate(model).ok
        # The permutation is left out in the model, at the call, by being empty, or given.
        perms = [[]] if loosened != "operand" else [[], [None], [np.int32([1, 0])]]
        perms += [[np.int32([])]] * (loosened == "operand" and how != "known")
        for b, perm in itertools.product([1, 2, 1], perms):
            x, y = sample(dtype, b)
            found = outcome(lambda s=session, inputs=(x, *perm): s.run(inputs))
            if refusal := refusal_at_call(loosened, wrong, b):
                assert_refused(found, *refusal)
            else:
                assert_gives(found, y)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("wrong", [None, "intermediate", "output"])
def test_lenient_trusts_the_computed_shapes(wrong, dtype, backend):
    session = nnkit.Session(build(dtype, "input", "dimension", wrong), backend, lenient=True)
    for b in (1, 2):
        x, y = sample(dtype, b)
        assert_gives(session.run([x]), y)


@pytest.fixture
def room():
    """Makes a buffer of guard bytes: `size` of them, or one element fewer or more."""
    blocks = []

    def make(size, element, length, memory):
        size += {"short": -element, "exact": 0, "long": element}[length]
        if memory == "shared":
            blocks.append(SharedMemory(create=True, size=size))
        buffer = blocks[-1].buf[:size] if memory == "shared" else memoryview(bytearray(size))
        buffer[:] = bytes([GUARD]) * size
        return buffer

    yield make
    for block in blocks:
        block.unlink()
        block.close = lambda: None  # arrays in a failed test's traceback may still view it


SOUND = [("nothing", "known"), ("input", "dimension"), ("input", "rank"), ("output", "dimension")]
SOUND += [("output", "rank"), ("intermediate", "rank"), ("all", "dimension"), ("all", "rank")]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("loosened", "how"), SOUND)
def test_raw_inputs(loosened, how, dtype, backend, room):
    session = nnkit.Session(build(dtype, loosened, how), backend, fallback=False)
    for b, shaped, (length, memory, padding) in itertools.product([1, 2], [True, False], BUFFERS):
        print(f"B={b}, shape given: {shaped}, {length} {memory} buffer, padding: {padding}")
        x, y = sample(dtype, b)
        raw = room(x.nbytes, x.itemsize, length, memory)
        raw[: x.nbytes] = x.tobytes()[: len(raw)]
        before, options = bytes(raw), {"shapes": [x.shape] if shaped else None, "padding": padding}
        found = outcome(lambda raw=raw, options=options: session.run([raw], **options))
        is_open = loose("input", loosened)
        needed = x.nbytes if shaped else A * FIXED_B * x.itemsize
        if (is_open and not shaped) or (shaped and not is_open and b != FIXED_B):
            assert_refused(found, nnkit.UsageError, "input-shape", "x")
        elif len(raw) < needed or (len(raw) > needed and not padding):
            assert_refused(found, nnkit.UsageError, "input-size", "x")
        elif refusal := refusal_at_call(loosened, None, b):
            assert_refused(found, *refusal)
        else:
            assert_gives(found, y)
        assert bytes(raw) == before


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("loosened", "how"), SOUND)
def test_output_buffers(loosened, how, dtype, backend, room):
    session = nnkit.Session(build(dtype, loosened, how), backend, fallback=False)
    for b, typed, (length, memory, padding) in itertools.product([1, 2], [True, False], BUFFERS):
        print(f"B={b}, as an array: {typed}, {length} {memory} buffer, padding: {padding}")
        x, y = sample(dtype, b)
        raw = room(y.nbytes, y.itemsize, length, memory)
        options = {"out": [np.frombuffer(raw, dtype) if typed else raw], "padding": padding}
        found, written = outcome(lambda x=x, options=options: session.run([x], **options)), b""
        if refusal := refusal_at_call(loosened, None, b):
            assert_refused(found, *refusal)
        elif length == "short":
            with pytest.raises(nnkit.OutputTooSmall) as caught:
                session.run([x], **options)
            assert list(caught.value.shapes) == [y.shape]
        elif length == "long" and not padding and not loose("output", loosened):
            assert_refused(found, nnkit.UsageError, "output-size", "y")
        else:
            assert_gives(found, y)
            assert np.shares_memory(found[0], np.frombuffer(raw, np.uint8))
            written = y.tobytes()
        assert bytes(raw) == written + bytes([GUARD]) * (len(raw) - len(written))


def test_memory_mapped_output(backend, tmp_path):
    x, y = sample("float32", 2)
    mapped = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", y.dtype, y.shape)
    nnkit.Session(build("float32"), backend).run([x], out={"y": mapped})
    mapped.flush()
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), y)


@pytest.mark.parametrize(
    "buffer", [bytes(24), np.zeros(6, "int32"), np.zeros((6, 2), "float32")[:, 0], "text"]
)
def test_unusable_output_buffer(buffer):
    found = outcome(
        lambda: nnkit.Session(build("float32"), "ref").run(sample("float32", 2)[:1], out=[buffer])
    )
    assert_refused(found, nnkit.UsageError, "output-buffer", "y")
