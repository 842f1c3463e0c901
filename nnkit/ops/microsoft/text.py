"""onnxruntime's operators on text, with which scikit-learn's vectorisers are exported."""

from collections.abc import Iterator

import numpy as np

from nnkit.graph.dims import Shape, unknown
from nnkit.graph.dtypes import INT32, STRING, Array, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, has_rank
from nnkit.ops.core.registry import define
from nnkit.support.errors import RuleError
from nnkit.support.regex import Pattern

_START, _END = "\x02", "\x03"
_WORD = 0xFFFFFFFF


@define("microsoft.Tokenizer", "string -> string", "exact")
def tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] = (),
    tokenexp: str = "",
) -> Shape:
    """Add an axis with each text's tokens: what lies between `separators`, or matches `tokenexp`.

    Tokens of under `mincharnum` characters are dropped. `mark` adds a first and a last token.
    """
    at_least("mincharnum", [mincharnum], 1)
    if not (separators or tokenexp):
        raise RuleError("attribute", "must have either separators or tokenexp")
    for source in separators or [tokenexp]:
        Pattern(source)
    return (*has_rank(x, "the input", 1, 2), unknown())


@tokenizer.numpy_kernel
def _numpy_tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...],
    tokenexp: str,
) -> Array:
    patterns = [Pattern(source, longest=True) for source in separators or [tokenexp]]

    def tokens(text: str) -> list[str]:
        if separators == ("",) or (not separators and tokenexp == "."):
            return [*text]
        if not separators:
            return [*_matches(patterns[0], text, mincharnum)]
        parts = [text]
        for pattern in patterns:
            parts = [x for part in parts for x in _between(pattern, part) if len(x) >= mincharnum]
        return parts

    rows = [tokens(text) for text in x.data.flat]
    if mark and any(rows):
        rows = [[_START, *row, _END] for row in rows]
    table = np.full((len(rows), max(map(len, rows), default=0)), pad_value, STRING)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table.reshape(*x.sizes, table.shape[1])


def _matches(pattern: Pattern, text: str, shortest: int) -> Iterator[str]:
    """The matches that are long enough. A shorter one is tried again from its second character."""
    position = 0
    while position <= len(text) and (span := pattern.search(text, position)):
        start, end = span
        if end - start >= shortest:
            yield text[start:end]
        position = end if end - start >= shortest else start + 1


def _between(pattern: Pattern, text: str) -> Iterator[str]:
    """The parts between the matches. An empty match takes the character after it."""
    position = 0
    while position <= len(text) and (span := pattern.search(text, position)):
        start, end = span
        yield text[position:start]
        position = max(end, start + 1)
    yield text[position:]


@define("microsoft.MurmurHash3", "any -> any", "exact")
def murmur_hash(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    """The 32-bit hash of each string's UTF-8, or of each number's bytes."""
    if x.dtype is not None and x.dtype != STRING and x.dtype.itemsize not in (4, 8):
        detail = f"the input is {type_name(x.dtype)}; it must hold strings, or 32 or 64 bits"
        raise RuleError("type", "has an input of the wrong type", detail)
    return Tensor("", np.dtype(np.uint32) if positive else INT32, x.shape)


@murmur_hash.numpy_kernel
def _numpy_murmur_hash(x: Tensor, *, positive: int, seed: int) -> Array:
    is_text = x.type == STRING
    keys = (key.encode(errors="surrogatepass") if is_text else key.tobytes() for key in x.data.flat)
    hashes = np.fromiter((_murmur(key, seed & _WORD) for key in keys), np.uint32).reshape(x.sizes)
    return hashes if positive else hashes.view(INT32)


def _murmur(key: bytes, state: int) -> int:
    def rotated(word: int, bits: int) -> int:
        return (word << bits | word >> (32 - bits)) & _WORD

    for start in range(0, len(key), 4):
        block = int.from_bytes(key[start : start + 4], "little")
        state ^= rotated(block * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD
        if start + 4 <= len(key):
            state = (rotated(state, 13) * 5 + 0xE6546B64) & _WORD
    state ^= len(key)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        state = (state ^ state >> shift) * factor & _WORD
    return state ^ state >> 16
