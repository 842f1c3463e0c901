"""Count what calls would expand to, without expanding them."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from nnkit.support.limits import MAX_NESTING, too_deep

ONCE_INLINED = "once its calls are inlined, "

Body = TypeVar("Body", bound=Hashable)


def inlined_size(
    main: Body, own_size: Callable[[Body], int], callees: Callable[[Body], Iterable[Body]]
) -> int:
    """The size of `main` with all calls inlined. A cycle adds nothing: importing reports it."""
    sizes: dict[Body, int] = {}

    def size(body: Body, depth: int) -> int:
        if body not in sizes:
            if depth > 3 * MAX_NESTING:  # as `Importer.collect_subgraph` allows
                raise too_deep()
            sizes[body] = 0
            sizes[body] = own_size(body) + sum(size(other, depth + 1) for other in callees(body))
        return sizes[body]

    return size(main, 0)
