"""Operators on text."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.graph.tensor import Tensor
from nnkit.graph.types import BOOL, FLOAT32, INT64, STRING, Array
from nnkit.kernels.reference.registry import kernel
from nnkit.ops.strings import ngrams
from nnkit.support.regex import Pattern


@kernel("StringConcat")
def string_concat(a: Tensor, b: Tensor) -> Any:
    return np.add(a.data, b.data)


@kernel("StringSplit")
def string_split(x: Tensor, *, delimiter: str, maxsplit: int) -> list[Array]:
    texts = x.data.flat if delimiter else (text.strip() for text in x.data.flat)
    parts = [text.split(delimiter or None, maxsplit) for text in texts]
    counts = np.array([len(row) for row in parts], INT64)
    table = np.full((len(parts), counts.max(initial=0)), "", STRING)
    for row, found in zip(table, parts, strict=True):
        row[: len(found)] = found
    return [table.reshape(*x.sizes, table.shape[1]), counts.reshape(x.sizes)]


def _recased(text: str, change: Callable[[str], str]) -> str:
    """Letter for letter, so one with no single counterpart, such as the German sharp s, stays."""
    return "".join(new if len(new := change(old)) == 1 else old for old in text)


@kernel("StringNormalizer")
def string_normalizer(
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


@kernel("RegexFullMatch")
def regex_full_match(x: Tensor, *, pattern: str) -> Array:
    return np.fromiter(map(Pattern(pattern).matches, x.data.flat), BOOL).reshape(x.sizes)


@kernel("TfIdfVectorizer")
def tf_idf_vectorizer(x: Tensor, *, mode: str, weights: tuple[float, ...], **attrs: Any) -> Any:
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
