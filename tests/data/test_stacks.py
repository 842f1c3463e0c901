"""Arrays of many samples, in memory and in files."""

import zipfile

import numpy as np
import pytest

from nnkit import UsageError
from nnkit.data import stored_array
from nnkit.data.stack import Stacks
from nnkit.data.stored_array import open_arrays
from nnkit.graph.dims import unknown
from nnkit.graph.tensor import Tensor


def tensor(shape, name="x"):
    dims = shape and tuple(unknown() if dim is None else dim for dim in shape)
    return Tensor(name, np.dtype("float32"), dims)


@pytest.mark.parametrize(
    ("declared", "given", "known_size", "samples"),
    [
        ((None, 3), (4, 3), None, [(1, 3)] * 4),
        ((None, 3), (4, 3), 1, [(4, 3)]),
        ((None, 3), (2, 4, 3), None, [(4, 3)] * 2),
        ((None, 3), (0, 3), None, []),
        ((2, 3), (6, 3), None, [(2, 3)] * 3),
        ((1, 3), (3,), None, [(3,)]),
        ((1, 3), (4, 3), 1, [(1, 3)] * 4),
        ((1, 1, 2, 3), (4, 2, 3), None, [(1, 1, 2, 3)] * 4),
        ((), (4,), None, [()] * 4),
        (None, (4, 3), None, [(4, 3)]),
        (None, (4, 3), 4, [(1, 3)] * 4),
    ],
)
def test_where_the_samples_lie(declared, given, known_size, samples):
    x, array = tensor(declared), np.arange(np.prod(given)).reshape(given)
    found = [values[x] for values in Stacks({x: array}, "it", known_size)]
    assert [sample.shape for sample in found] == samples
    assert [value for sample in found for value in sample.flat] == [*array.flat]


def test_one_sample_serves_all_and_other_counts_must_agree():
    a, b = tensor((None, 1), "a"), tensor((None, 1), "b")
    found = Stacks({a: np.array([[1], [2]]), b: np.array([[7]])}, "it")
    assert [(values[a].item(), values[b].item()) for values in found] == [(1, 7), (2, 7)]
    with pytest.raises(UsageError, match='2 for "a" and 3 for "b"'):
        Stacks({a: np.zeros((2, 1)), b: np.zeros((3, 1))}, "it")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_stored_array_gives_its_rows(save, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_array, "CHUNK_BYTES", 50)
    plain = np.arange(21.0).reshape(7, 3)
    arrays = {"c": plain, "f": np.asfortranarray(plain), "big": plain.astype(">i2")}
    save(tmp_path / "a.npz", **arrays)
    for stored in open_arrays(tmp_path / "a.npz").values():
        assert [row.tolist() for row in stored] == stored.whole().tolist() == plain.tolist()


def test_damage_is_found(tmp_path):
    path, values = tmp_path / "a.npz", np.arange(5000.0)
    np.savez(path, x=values)
    path.write_bytes(path.read_bytes().replace(values[-9].tobytes(), bytes(8)))
    with pytest.raises(UsageError, match="damaged"):
        list(open_arrays(path)["x"])
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("cats/a.png", "")
    with pytest.raises(UsageError, match="unpack it first"):
        open_arrays(path)
    np.save(path := tmp_path / "a.npy", values)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UsageError, match="cut short"):
        open_arrays(path)
