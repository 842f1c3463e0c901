"""Stated limits, all well above real use. Past one, nnkit refuses and names it."""

from nnkit.support.errors import Unsupported
from nnkit.support.text import byte_size

MAX_AXES = 32
MAX_NESTING = 24  # subgraphs within subgraphs
MAX_OPERATORS = 500_000  # in a file, and again once its functions and subgraph calls are inlined
MAX_GROWTH, UNPACKED_FREELY = 200, 256_000_000  # a factor, and the bytes to which none applies


def past_limit(what: str, hint: str = "") -> Unsupported:
    """`what` ends with the limit's value."""
    return Unsupported.of("limit", f"{what}, the limit", hint)


def too_deep() -> Unsupported:
    return past_limit(f"functions and subgraphs nest more than {MAX_NESTING} deep")


def check_axes(count: int, what: str) -> None:
    if count > MAX_AXES:
        raise past_limit(f"{what} has {count:,} axes, which is more than {MAX_AXES}")


def check_operators(count: int, when: str = "") -> None:
    if count > MAX_OPERATORS:
        raise past_limit(f"{when}the model has more than {MAX_OPERATORS:,} operators")


def check_unpacking(packed: int, unpacked: int, what: str, hint: str = "") -> None:
    """Refuse what a small file would blow up to."""
    if unpacked > max(UNPACKED_FREELY, MAX_GROWTH * packed):
        sizes = f"from {byte_size(packed)} to {byte_size(min(unpacked, 1 << 200))}"
        bounds = f"over {byte_size(UNPACKED_FREELY)} and {MAX_GROWTH} times as much"
        raise past_limit(f"{what} would unpack {sizes}, which is {bounds}", hint)
