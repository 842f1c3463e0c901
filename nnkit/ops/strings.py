"""Operators on text. A string tensor is an array of Python strings, and stays on the host."""

from itertools import pairwise
from typing import Any

from nnkit.graph.dims import Shape, unknown
from nnkit.graph.tensor import Tensor
from nnkit.graph.types import STRING, type_name
from nnkit.ops.checks import at_least, broadcast, has_length, has_rank, has_shape, one_of
from nnkit.ops.operator import define
from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.regex import Pattern
from nnkit.support.text import listing, quote

_OWN_CASE_RULES = ("az", "lt", "tr")  # languages that pair their letters unlike all the others


@define("StringConcat", "string string -> string", "exact")
def string_concat(a: Tensor, b: Tensor) -> Shape:
    return broadcast(a.dims, b.dims)


@define("StringSplit", "string -> string int64?", "exact")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> list[Shape]:
    return [(*x.dims, unknown()), x.dims]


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


@define("RegexFullMatch", "string -> bool", "exact")
def regex_full_match(x: Tensor, *, pattern: str) -> Shape:
    Pattern(pattern)
    return x.dims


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
