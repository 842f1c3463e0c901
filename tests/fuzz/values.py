"""The numbers, names and arrays that mutations put in. `rng` is a `random.Random`."""

import math

import numpy as np
from helpers.names import AWKWARD_NAMES

_EDGES = [127, 128, 255, 256, 65535, 65536, 10**6, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1]
_FLOATS = [0, -0.0, 1, -1, 0.5, 1e-45, 1e-30, 1e-7, 1e7, 1e30, 3.4e38, math.inf, math.nan]
_SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65]
TYPES = ["float32", "float16", "float64", "bool", "int8", "uint8", "int16", "int32", "int64"]
TYPES += ["uint16", "uint32", "uint64", "complex64"]
MAX_ELEMENTS = 20_000


def integer(rng, old=0, bits=64):
    kind = rng.random()
    if kind < 0.35:
        new = old + rng.choice([-2, -1, 1, 1, 2])
    elif kind < 0.65:
        new = rng.choice([0, 1, 2, 3, 4, -1, -2, -old, 2 * old, rng.randrange(40)])
    else:
        edge = rng.choice(_EDGES)
        new = edge if rng.random() < 0.7 else -edge - rng.randrange(2)
    return min(max(new, -(2 ** (bits - 1))), 2 ** (bits - 1) - 1)


def real(rng, old=1.0):
    if rng.random() < 0.4:
        return old * rng.choice([-1, 0.1, 0.5, 2, 10])
    return rng.choice(_FLOATS) * rng.choice([1, 1, -1])


def size(rng):
    return rng.choice(_SIZES if rng.random() < 0.85 else _EDGES)


def name(rng):
    return rng.choice(AWKWARD_NAMES)


def reshaped(rng, shape):
    """The shape with an axis more, an axis less, or one of another size."""
    shape, kind = list(shape), rng.random()
    if kind < 0.25 or not shape:
        at = rng.randint(0, len(shape))
        shape[at:at] = (
            [rng.choice([1, 1, 2, 0])] if rng.random() < 0.9 else [1] * rng.randint(4, 70)
        )
    elif kind < 0.4:
        del shape[rng.randrange(len(shape))]
    else:
        shape[rng.randrange(len(shape))] = size(rng)
    return shape


def edited_list(rng, items, change):
    """The list with one item changed, dropped, repeated or moved."""
    items, kind = list(items), rng.random()
    if not items:
        return [change(0)]
    at = rng.randrange(len(items))
    if kind < 0.6:
        items[at] = change(items[at])
    elif kind < 0.76:
        items = [change(items[at])] * len(items)
    elif kind < 0.84:
        del items[at]
    elif kind < 0.92:
        items.append(items[at])
    else:
        items.append(items.pop(at))
    return items


def is_small(shape):
    sizes = [max(n, 1) for n in shape]
    return len(shape) <= 32 and min(shape, default=0) >= 0 and math.prod(sizes) <= MAX_ELEMENTS


def fitted(array, dtype, shape):
    """The array's values, repeated or cut to fill that shape."""
    dtype = np.dtype(dtype)
    if (array.dtype.kind in "OU") != (dtype.kind in "OU") or not array.size:
        array = np.array(["a"] if dtype.kind in "OU" else [1])
    if array.dtype != dtype and dtype.kind != "O":
        with np.errstate(all="ignore"):
            array = array.real.astype("float64").astype(dtype)
    return np.resize(array.astype(dtype), shape)


def with_odd_values(rng, array):
    """A copy with one or a few values changed."""
    flat = array.flatten()
    for _ in range(rng.choice([1, 1, 2, 4]) if flat.size else 0):
        at = rng.randrange(flat.size) if rng.random() < 0.9 else slice(None)
        with np.errstate(all="ignore"):
            if flat.dtype.kind in "OU":
                flat[at] = name(rng)
            elif flat.dtype.kind in "iub":
                old = int(flat[at].flat[0])
                flat[at] = np.array(integer(rng, old, max(8 * flat.itemsize, 16))).astype(
                    flat.dtype
                )
            else:
                flat[at] = np.array(real(rng)).astype(flat.dtype)
    return flat.reshape(array.shape)
