"""Further sizes for a model's dynamic dimensions, at which to verify its conversion."""

from collections.abc import Iterator, Mapping
from itertools import count

from nnkit.graph.dims import Dim, Shape
from nnkit.graph.tensor import Tensor
from nnkit.validation.default_sizes import batch_dimensions, is_cache, with_sizes

Shapes = Mapping[Tensor, Shape]

# Tried in turn for the smallest size, since strides and windows rule some out.
_SMALL_SIZES = (1, 2, 3, 4, 8, 16, 32)
_STRIDE = 32  # what most image networks need their sizes to be a multiple of


def size_candidates(declared: Shapes, first: Shapes) -> list[Iterator[Shapes]]:
    """For each further call, the inputs' shapes to try until the model accepts some.

    `declared` has the shapes with their dynamic dimensions, and `first` those of the first call.
    """
    sizes: dict[Dim, Dim] = {
        dim: size
        for x, shape in declared.items()
        for dim, size in zip(shape, first[x], strict=True)
        if not isinstance(dim, int)
    }
    if not sizes:
        return []
    candidates = [
        _smallest_sizes(declared),
        _distinct_sizes(declared, sizes),
        _larger_sizes(declared, sizes),
    ]
    return [*candidates, _unequal_sizes(declared)]


def _smallest_sizes(declared: Shapes) -> Iterator[Shapes]:
    """A batch of 1 and an empty key-value cache, with as little as possible of the rest."""
    own: dict[Dim, Dim] = dict.fromkeys(batch_dimensions(declared), 1)
    past: dict[Dim, Dim] = {shape[-2]: 0 for x, shape in declared.items() if is_cache(x)}
    for size in _SMALL_SIZES:
        yield from with_sizes(declared, past | own, size)


def _distinct_sizes(declared: Shapes, dims: Mapping[Dim, Dim]) -> Iterator[Shapes]:
    """Small sizes that all differ, so that none can stand in for another."""
    yield from with_sizes(declared, dict(zip(dims, count(2))))


def _larger_sizes(declared: Shapes, sizes: Mapping[Dim, Dim]) -> Iterator[Shapes]:
    """Sizes a little past the first call's, and odd where those were even, if the model allows."""
    batch = batch_dimensions(declared)
    for start, step in ((1, 2), (_STRIDE, _STRIDE), (0, 0)):
        grown = zip(sizes.items(), count(start, step))
        larger = {dim: size + (1 if dim in batch else more) for (dim, size), more in grown}
        yield from with_sizes(declared, larger)


def _unequal_sizes(declared: Shapes) -> Iterator[Shapes]:
    """Another size for each use of a name. Exporters give one name to sizes that may differ."""
    dynamic = [dim for shape in declared.values() for dim in shape if not isinstance(dim, int)]
    if len(set(dynamic)) < len(dynamic):
        sizes = count(2)
        yield {
            x: tuple(dim if isinstance(dim, int) else next(sizes) for dim in shape)
            for x, shape in declared.items()
        }
