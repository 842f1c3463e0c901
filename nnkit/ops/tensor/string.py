"""Operators on text. A string tensor is an array of Python strings, and stays on the host."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from nnkit.graph.dims import Shape, unknown
from nnkit.graph.dtypes import BOOL, FLOAT32, INT64, STRING, Array, type_name
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import at_least, broadcast, has_length, has_rank, has_shape, one_of
from nnkit.ops.core.registry import define
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.regex import Pattern
from nnkit.support.text import listing, quote

_OWN_CASE_RULES = ("az", "lt", "tr")  # languages that pair their letters unlike all the others


@define("StringConcat", "string string -> string", "exact")
def string_concat(a: Tensor, b: Tensor) -> Shape:
    return broadcast(a.dims, b.dims)


@string_concat.numpy_kernel
def _numpy_string_concat(a: Tensor, b: Tensor) -> Any:
    return np.add(a.data, b.data)


@define("StringSplit", "string -> string int64?", "exact")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> list[Shape]:
    return [(*x.dims, unknown()), x.dims]


@string_split.numpy_kernel
def _numpy_string_split(x: Tensor, *, delimiter: str, maxsplit: int) -> list[Array]:
    texts = x.data.flat if delimiter else (text.strip() for text in x.data.flat)
    parts = [text.split(delimiter or None, maxsplit) for text in texts]
    counts = np.array([len(row) for row in parts], INT64)
    table = np.full((len(parts), counts.max(initial=0)), "", STRING)
    for row, found in zip(table, parts, strict=True):
        row[: len(found)] = found
    return [table.reshape(*x.sizes, table.shape[1]), counts.reshape(x.sizes)]


@define("StringNormalizer", "string -> string", "exact")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: tuple[str, ...] = (),
) -> Shape:
    one_of("case_change_action", case_change_action, ("LOWER", "UPPER", "NONE"))
    if locale.lower().startswith(_OWN_CASE_RULES):
        raise NotSupported(f"is not supported with the locale {quote(locale)}")
    *rows, words = has_rank(x, "the input", 1, 2)
    has_shape(x, "the input", (*[1] * len(rows), words))
    return (*rows, unknown())


def _recased(text: str, change: Callable[[str], str]) -> str:
    """Letter for letter, so one with no single counterpart, such as the German sharp s, stays."""
    return "".join(new if len(new := change(old)) == 1 else old for old in text)


@string_normalizer.numpy_kernel
def _numpy_string_normalizer(
    x: Tensor,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    stopwords: tuple[str, ...],
    **_: Any,
) -> Array:
    def key(word: str) -> str:
        return word if is_case_sensitive else _recased(word, str.lower)

    dropped = {key(word) for word in stopwords}
    words = [word for word in x.data.flat if key(word) not in dropped] or [""]
    if case_change_action != "NONE":
        change = str.lower if case_change_action == "LOWER" else str.upper
        words = [_recased(word, change) for word in words]
    return np.array(words, STRING).reshape(*x.sizes[:-1], -1)


@define("RegexFullMatch", "string -> bool", "exact")
def regex_full_match(x: Tensor, *, pattern: str) -> Shape:
    Pattern(pattern)
    return x.dims


@regex_full_match.numpy_kernel
def _numpy_regex_full_match(x: Tensor, *, pattern: str) -> Array:
    return np.fromiter(map(Pattern(pattern).matches, x.data.flat), BOOL).reshape(x.sizes)


def ngrams(pool: tuple[Any, ...], starts: tuple[int, ...]) -> list[tuple[Any, ...]]:
    """The pool holds the 1-grams, then the 2-grams and so on, each kind from its start."""
    found = []
    for length, (start, end) in enumerate(pairwise((*starts, len(pool))), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            detail = f"they are {listing(starts)}, for a pool of {len(pool)}"
            raise RuleError("attribute", "has ngram_counts that do not fit its pool", detail)
        found += [pool[at : at + length] for at in range(start, end, length)]
    return found


@define("TfIdfVectorizer", "any -> float32", "exact")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Shape:
    one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    at_least("min_gram_length", [min_gram_length], 1)
    at_least("max_gram_length", [max_gram_length], min_gram_length)
    at_least("max_skip_count", [max_skip_count], 0)
    at_least("ngram_indexes", ngram_indexes, 0)
    if bool(pool_int64s) == bool(pool_strings):
        raise RuleError("attribute", "must have either pool_int64s or pool_strings")
    grams = ngrams(pool_int64s or pool_strings, ngram_counts)
    has_length("ngram_indexes", ngram_indexes, len(grams))
    width = max(ngram_indexes, default=-1) + 1
    if weights:
        has_length("weights", weights, len(grams))
    if (x.type == STRING) != bool(pool_strings):
        detail = f"the input is {type_name(x.type)}"
        raise RuleError("type", "has an input of another type than its pool", detail)
    return (*has_rank(x, "the input", 1, 2)[:-1], width)


@tf_idf_vectorizer.numpy_kernel
def _numpy_tf_idf_vectorizer(
    x: Tensor, *, mode: str, weights: tuple[float, ...], **attrs: Any
) -> Any:
    grams = ngrams(attrs["pool_int64s"] or attrs["pool_strings"], attrs["ngram_counts"])
    places = dict(zip(grams, attrs["ngram_indexes"], strict=True))
    longest = min(attrs["max_gram_length"], len(attrs["ngram_counts"]))
    width, size = max(attrs["ngram_indexes"], default=-1) + 1, x.sizes[-1]
    counts = np.zeros((*x.sizes[:-1], width), FLOAT32)
    for row, found in zip(np.atleast_2d(x.data).tolist(), np.atleast_2d(counts), strict=True):
        for length in range(attrs["min_gram_length"], longest + 1):
            for step in range(1, 2 + (min(attrs["max_skip_count"], size) if length > 1 else 0)):
                for gram in zip(*(row[i * step :] for i in range(length)), strict=False):
                    if gram in places:
                        found[places[gram]] += 1
    scale = np.ones(width, FLOAT32)
    if weights and mode != "TF":
        scale[list(attrs["ngram_indexes"])] = weights
    return (counts > 0 if mode == "IDF" else counts) * scale
