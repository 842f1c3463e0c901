"""Regular expressions in RE2's syntax, which ONNX prescribes.

Python's own differ in their classes and escapes, and backtrack, so that a model's pattern could run
for ever. Here each part of a pattern maps the set of positions where it may start to the set where
it may end. A set is an integer, with one bit for each position.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_
from typing import TypeAlias

from nnkit.support.errors import NotSupported, RuleError
from nnkit.support.text import quote

MAX_REPEATS = 1000  # RE2's limit, which nested counts share
MAX_DEPTH = 50  # groups within groups

Test: TypeAlias = Callable[[str], bool]
Step: TypeAlias = Callable[[str, int], int]  # the text and the starts, to the ends

# Pairs of a first and a last character.
_NAMED = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZaz__",
    "xdigit": "09AFaf",
}
_ESCAPED = {"d": _NAMED["digit"], "s": "\t\n\f\r  ", "w": _NAMED["word"]}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))


def _within(pairs: str) -> Test:
    spans = list(zip(pairs[::2], pairs[1::2], strict=True))
    return lambda char: any(first <= char <= last for first, last in spans)


def _at_word_edge(text: str, at: int) -> bool:
    is_word = _within(_NAMED["word"])
    return is_word(text[at - 1 : at] if at else "") != is_word(text[at : at + 1])


_ANCHORS: dict[str, Callable[[str, int], bool]] = {
    r"\A": lambda text, at: at == 0,
    r"\z": lambda text, at: at == len(text),
    r"\b": _at_word_edge,
    r"\B": lambda text, at: not _at_word_edge(text, at),
    "^": lambda text, at: at == 0 or text[at - 1] == "\n",
    "$": lambda text, at: at == len(text) or text[at] == "\n",
}


def _members(positions: int) -> Iterable[int]:
    while positions:
        yield (at := positions.bit_length() - 1)
        positions ^= 1 << at


def _anchor(holds: Callable[[str, int], bool]) -> Step:
    return lambda text, starts: sum(1 << at for at in _members(starts) if holds(text, at))


def _one(test: Test) -> Step:
    return lambda text, starts: sum(
        2 << at for at in _members(starts) if at < len(text) and test(text[at])
    )


def _chain(steps: list[Step]) -> Step:
    return lambda text, starts: reduce(lambda at, step: at and step(text, at), steps, starts)


def _repeated(step: Step, least: int, most: int | None) -> Step:
    def run(text: str, starts: int) -> int:
        ends = fresh = _chain([step] * least)(text, starts)
        for _ in range(len(text) if most is None else most - least):
            if not (fresh := fresh and step(text, fresh) & ~ends):
                break
            ends |= fresh
        return ends

    return run


class Pattern:
    """Raises RuleError for a pattern that RE2 refuses."""

    def __init__(self, source: str) -> None:
        self._source, self._at = source, 0
        self._flags: set[str] = set()
        self._step, _ = self._choice(0)
        if self._at < len(source):
            raise self._error("a parenthesis closes no group")

    def matches(self, text: str) -> bool:
        """Whether the whole text matches."""
        return bool(self._step(text, 1) >> len(text))

    def _error(self, problem: str) -> RuleError:
        detail = f"in {quote(self._source)}, {problem}"
        return RuleError("attribute", "has a pattern that is not valid RE2", detail)

    def _take(self, syntax: str) -> re.Match[str] | None:
        if found := re.compile(syntax, re.DOTALL | re.ASCII).match(self._source, self._at):
            self._at = found.end()
        return found

    def _choice(self, depth: int) -> tuple[Step, int]:
        """Alternatives up to the group's end, and the most that counts within them multiply to."""
        if depth > MAX_DEPTH:
            raise NotSupported(f"has a pattern whose groups nest more than {MAX_DEPTH} deep")
        options: list[list[Step]] = [[]]
        weight = last = 1
        while not self._take(r"(?=\)|\Z)"):
            if self._take(r"\|"):
                options.append([])
            elif found := self._take(r"\(\?(?=.*?\))([imsU]*)(?:-([imsU]+))?\)"):
                self._set_flags(found)
            elif found := self._take(r"\\Q(.*?)(?:\\E|\Z)"):
                options[-1] += [_one(self._cased(char.__eq__)) for char in found[1]]
            elif bounds := self._bounds():
                last *= max(bounds[0], bounds[1] or 1)
                if not options[-1] or self._bounds() or last > MAX_REPEATS:
                    raise self._error("a repetition is misplaced or too large")
                options[-1].append(_repeated(options[-1].pop(), *bounds))
            else:
                step, last = self._group(depth) if self._take(r"\(") else (self._atom(), 1)
                options[-1].append(step)
            weight = max(weight, last)
        chains = [_chain(steps) for steps in options]
        return lambda text, starts: reduce(or_, (run(text, starts) for run in chains)), weight

    def _bounds(self) -> tuple[int, int | None] | None:
        """A repetition. Whether it is greedy makes no difference to a whole match."""
        if found := self._take(r"([*+?])\??"):
            return int(found[1] == "+"), 1 if found[1] == "?" else None
        if (found := self._take(r"\{(\d{1,8})(,(\d{1,8})?)?\}\??")) is None:
            return None
        least, most = int(found[1]), found[3] if found[2] else found[1]
        if most is not None and int(most) < least:
            raise self._error("a repetition ends before it starts")
        return least, None if most is None else int(most)

    def _set_flags(self, found: re.Match[str]) -> None:
        self._flags = (self._flags | set(found[1] or "")) - set(found[2] or "")

    def _group(self, depth: int) -> tuple[Step, int]:
        outer = self._flags
        if (found := self._take(r"\?([imsU]*)(?:-([imsU]+))?:|\?P?<\w+>|(?!\?)")) is None:
            raise self._error("a group is of an unknown kind")
        self._set_flags(found)
        inner = self._choice(depth + 1)
        if not self._take(r"\)"):
            raise self._error("a group is not closed")
        self._flags = outer
        return inner

    def _atom(self) -> Step:
        if found := self._take(r"[$^]|\\[AzbB]"):
            whole_text = {} if "m" in self._flags else {"^": r"\A", "$": r"\z"}
            return _anchor(_ANCHORS[whole_text.get(found[0], found[0])])
        if self._take(r"\."):
            return _one(bool if "s" in self._flags else "\n".__ne__)
        if found := self._take(r"\[(\^?)"):
            tests = [self._member()]
            while not self._take(r"\]"):
                tests.append(self._member())
            negated = bool(found[1])
            return _one(lambda char: any(test(char) for test in tests) != negated)
        return _one(self._class() or self._cased(self._character().__eq__))

    def _member(self) -> Test:
        if found := self._take(r"\[:(\^?)(\w+):\]"):
            if found[2] not in _NAMED:
                raise self._error(f"there is no class {found[2]}")
            return self._cased(_within(_NAMED[found[2]]), bool(found[1]))
        if test := self._class():
            return test
        first = self._character()
        last = self._character() if self._take(r"-(?!\])") else first
        if last < first:
            raise self._error("a range ends before it starts")
        return self._cased(_within(first + last))

    def _class(self) -> Test | None:
        if found := self._take(r"\\([dswDSW])"):
            return self._cased(_within(_ESCAPED[found[1].lower()]), found[1].isupper())
        if (found := self._take(r"\\([pP])(?:(\w)|\{(\^?)(\w+)\})|\\C")) is None:
            return None
        name, negated = found[2] or found[4] or "", (found[1] == "P") != bool(found[3])
        if not re.fullmatch("C[cfos]|L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?", name):
            raise NotSupported(f"is not supported with {found[0]} in its pattern")
        return self._cased(lambda char: unicodedata.category(char).startswith(name), negated)

    def _character(self) -> str:
        if found := self._take(r"([^\\])|\\([\0-/:-@\[-`{-\x7f])"):
            return found[1] or found[2]
        if found := self._take(r"\\([afnrtv])"):
            return _CONTROLS[found[1]]
        if found := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(found[1], 8))
        found = self._take(r"\\x(?:([\da-fA-F]{2})|\{([\da-fA-F]{1,8})\})")
        if found is None or (code := int(found[1] or found[2], 16)) > 0x10FFFF:
            raise self._error("an escape is unknown, or a class is not closed")
        return chr(code)

    def _cased(self, test: Test, negated: bool = False) -> Test:
        """The test under the flags in force, which may ask to ignore case."""
        if "i" not in self._flags:
            return lambda char: test(char) != negated

        def forms(char: str) -> set[str]:
            return {x for x in (char, char.lower(), char.upper(), char.casefold()) if len(x) == 1}

        return lambda char: any(map(test, forms(char))) != negated
