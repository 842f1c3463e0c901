"""A test case: a model file's bytes, its inputs, and what it must give."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import nnkit
from nnkit.graph.maps import MapTable, are_maps, keys_of

RNG = np.random.default_rng(0)
TOLERANCE = {"float16": 1e-3, "float32": 2e-5, "float64": 1e-12}  # of the largest magnitude

_case_seeds = []  # the name that `RNG` starts again from after each case, within `separate_cases`


def seed(name):
    """Start `RNG` on the numbers that belong to this name."""
    RNG.bit_generator.state = np.random.default_rng(list(name.encode())).bit_generator.state


@contextmanager
def separate_cases(name):
    """Seed each case that is made here afresh, so that adding one changes no other's data."""
    before = RNG.bit_generator.state
    seed(name)
    _case_seeds.append(f"a case of {name}")
    try:
        yield
    finally:
        _case_seeds.pop()
        RNG.bit_generator.state = before


@dataclass(frozen=True)
class Const:
    """An operand stored in the model. Plain arrays are fed as inputs."""

    value: object


def const(values, dtype="int64"):
    return Const(np.array(values, dtype))


def data(*shape, dtype="float32", rng=RNG):
    """Values that span the type's range, or for floats, a few units either side of zero."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return np.asarray(rng.normal(0, 1.5, shape), dtype)


@dataclass(frozen=True)
class Case:
    model: bytes
    inputs: list
    expected: list | None = None  # by default, what onnxruntime or LiteRT gives
    compiled: bool = True  # whether the compiled backends must run it without NumPy

    def __post_init__(self):
        if _case_seeds:
            seed(_case_seeds[-1])

    def gives(self, *expected):
        return replace(self, expected=[np.asarray(value) for value in expected])

    def in_numpy(self):
        return replace(self, compiled=False)

    def answer(self):
        from helpers import oracles

        return self.expected if self.expected is not None else oracles.run(self.model, self.inputs)

    def as_file(self):
        """The case with a file's bytes as its model, which only a subclass may lack."""
        return self

    def load(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            path.write_bytes(self.model)
            return nnkit.load(path)

    def run(self, backend):
        session = nnkit.Session(self.load(), backend)
        outputs = session.run(self.inputs)
        assert not (self.compiled and session.fallbacks), f"{session.fallbacks} ran in NumPy"
        return outputs


def assert_same(found, expected):
    """Equal types, shapes and keys. Integers match exactly, and floats within rounding."""
    assert len(found) == len(expected)
    for got, want in zip(found, expected, strict=True):
        if are_maps(want):
            assert (type(got), keys_of(got)) == (type(want), keys_of(want))
            got, want = (MapTable.of(maps, np.dtype("float32")).values for maps in (got, want))
        if want is None or isinstance(want, list):
            assert type(got) is type(want)
            assert_same(got or [], want or [])
            continue
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.name not in TOLERANCE:
            np.testing.assert_array_equal(got, want)
            continue
        want = want.astype(np.float64)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        limit = TOLERANCE[got.dtype.name] * largest
        np.testing.assert_allclose(got.astype(np.float64), want, rtol=0, atol=limit)
