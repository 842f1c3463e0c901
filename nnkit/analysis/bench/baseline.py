"""Compare timings with an earlier result of `bench --json`."""

import json
import math
import os
import platform
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from nnkit.analysis.bench.benchmark import PromptTiming, Timing
from nnkit.graph.model import Model
from nnkit.support.disk_cache import digest
from nnkit.support.errors import UsageError
from nnkit.support.hints import advise_value
from nnkit.support.host import processor_name, usable_cores
from nnkit.support.text import count, listing, quote
from nnkit.validation.shape_args import format_size

VERSION = 1
MIN_CHANGE_MS = 0.02  # waking a thread takes as long
MIN_RUNS = 5


@dataclass(frozen=True)
class Earlier:
    """The figures that every version of the result has, and then those of varying calls."""

    backend: str
    device: str
    threads: int
    runs: int
    min_ms: float
    median_ms: float
    call_ms: list[float] | None = None
    prompt: PromptTiming | None = None


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["slower", "faster", "same"]
    ratio: float  # of the medians, or the median of each call's where they are paired
    backend: str  # this and the rest are the baseline's
    median_ms: float
    limit_ms: float  # a median above this is slower, if the fastest call agrees


@dataclass(frozen=True)
class PromptVerdict(Verdict):
    """For a decoder whose prompt is slower, though its tokens are not."""

    of: str = "prompt"


Figures = Earlier | Timing | PromptTiming


def fingerprint(model: Model) -> str:
    """Equal for models with the same operators and types, whatever their names and weights."""
    nodes = (node for graph in model.all_graphs() for node in graph.nodes)
    known = (
        f"{node.kind}{[x.type_text for x in node.operands if x.constant is not None]}"
        for node in nodes
    )
    return digest(*(x.type_text for x in model.inputs), *known)


def machine() -> str:
    return f"{processor_name()}, {platform.machine()}, {count(usable_cores(), 'core')}"


def _limit(before: Figures, allowed: float) -> float:
    noise = before.median_ms - before.min_ms
    return before.median_ms + max(before.median_ms * allowed + noise, MIN_CHANGE_MS)


def _is_slower(now: Figures, before: Figures, allowed: float) -> bool:
    """Other work on the machine raises the median, but seldom slows every single call."""
    return now.median_ms > _limit(before, allowed) and now.min_ms > before.min_ms * (1 + allowed)


def judge(now: Timing, before: Earlier, allowed: float) -> Verdict:
    """`allowed` is the share by which times may grow."""
    if now.call_ms and before.call_ms:
        found = _judge_pairs(now.call_ms, before.call_ms, before, allowed)
    else:
        found = _judge_medians(now, before, before.backend, allowed)
    if found.verdict != "slower" and now.prompt and before.prompt:
        prompt = _judge_medians(now.prompt, before.prompt, before.backend, allowed)
        return PromptVerdict(**vars(prompt)) if prompt.verdict == "slower" else found
    return found


def _judge_medians(now: Figures, before: Figures, backend: str, allowed: float) -> Verdict:
    figures = now.median_ms / before.median_ms, backend, before.median_ms
    if _is_slower(now, before, allowed):
        return Verdict("slower", *figures, _limit(before, allowed))
    faster = _is_slower(before, now, allowed)
    return Verdict("faster" if faster else "same", *figures, _limit(before, allowed))


def _judge_pairs(now: list[float], then: list[float], before: Earlier, allowed: float) -> Verdict:
    """Compare each call with the same call of the baseline. Three in four must have changed.

    The spread of such times comes from their sizes, and so is no measure of noise.
    """

    def have_grown(new: list[float], old: list[float]) -> bool:
        grown = [
            a > max(b * (1 + allowed), b + MIN_CHANGE_MS) for a, b in zip(new, old, strict=True)
        ]
        return statistics.fmean(grown) >= 0.75

    ratio = statistics.median(a / b for a, b in zip(now, then, strict=True))
    limit = before.median_ms + max(before.median_ms * allowed, MIN_CHANGE_MS)
    figures = ratio, before.backend, before.median_ms, limit
    if have_grown(now, then):
        return Verdict("slower", *figures)
    return Verdict("faster" if have_grown(then, now) else "same", *figures)


def _duration(value: Any) -> float:
    if not 0 < float(value) < math.inf:
        raise ValueError(value)
    return float(value)


def _earlier(result: Any) -> Earlier:
    times = _duration(result["min_ms"]), _duration(result["median_ms"])
    counts = int(result["threads"]), int(result["runs"])
    found = Earlier(str(result["backend"]), str(result["device"]), *counts, min(times), times[1])
    if calls := result.get("call_ms"):
        found = replace(found, call_ms=[*map(_duration, calls)])
    if prompt := result.get("prompt"):
        figures = (_duration(prompt[key]) for key in ("min_ms", "median_ms", "tokens_per_s"))
        found = replace(found, prompt=PromptTiming(int(prompt["runs"]), *figures))
    return found


def _work(document: Mapping[str, Any]) -> str:
    """A result's kind of calls, in words."""
    ranges, prompt = document.get("ranges"), document.get("prompt")
    if ranges:
        sizes = {name: range(r["min"], r["max"] + 1, r["step"]) for name, r in ranges.items()}
        return ", ".join(f"{quote(name)} {format_size(each)}" for name, each in sizes.items())
    if prompt:
        return f"decoding after a prompt of {prompt['tokens']:,} and a cache of {prompt['cache']:,}"
    return (
        "steps with a carried state" if document.get("carry") else "one size, with nothing carried"
    )


class Baseline:
    """An earlier JSON document, which messages call `subject`.

    Raises UsageError unless it has a result for one of `backends`, or just one result.
    """

    def __init__(self, data: bytes, subject: str, backends: list[str]) -> None:
        try:
            self._document = json.loads(data)
            version = self._document["version"]
            found = [*map(_earlier, self._document["results"])] if version == VERSION else []
            self._work = _work(self._document)
            self._inputs = {str(k): [*v] for k, v in self._document.get("inputs", {}).items()}
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            version, found = VERSION, []
        if not found:
            reason = "is empty" if not data else "holds no result of bench"
            reason = reason if version == VERSION else "is from another version of nnkit"
            hint = "make one with: nnkit bench MODEL --json > FILE"
            raise UsageError.of("baseline", f"{subject} {reason}", hint)
        self.results = {each.backend: each for each in found if each.backend in backends}
        if not self.results and len(found) == 1:
            self.results = dict.fromkeys(backends, found[0])
        if not self.results:
            message = f"{subject} has no result for {' or '.join(backends)}"
            hint = advise_value("backend", ",".join(each.backend for each in found), "use {}")
            raise UsageError.of("baseline", message, hint)

    def result_for(self, backend: str, now: Mapping[str, Any]) -> Earlier | None:
        """What to compare a backend with. It has each call's time only for the same calls."""
        if (before := self.results.get(backend)) is None:
            return None
        sizes = now.get("call_sizes") or []
        if self._document.get("call_sizes") == sizes and len(before.call_ms or ()) == len(sizes):
            return before
        return replace(before, call_ms=None)

    def differences(self, now: Mapping[str, Any], timings: list[Timing]) -> list[str]:
        """Why the times may not be comparable. `now` describes this run, as the document does."""
        found = [*self._other_setting(now), *(t for each in timings for t in self._other_run(each))]
        return list(dict.fromkeys(found))

    def _other_setting(self, now: Mapping[str, Any]) -> Iterator[str]:
        before = self._document
        path = str(before.get("model", now["model"]))
        moved = os.path.normpath(path) != os.path.normpath(now["model"])
        if before["fingerprint"] != now["fingerprint"] if "fingerprint" in before else moved:
            which = quote(path) if moved else "the operators or types have changed"
            yield f"the baseline is for another model: {which}"
        if self._work != _work(now):
            yield f"the baseline is for other work: {self._work}"
        elif before.get("call_sizes") != now.get("call_sizes"):
            yield "the baseline's calls had other sizes, from another seed or number of runs"
        if [*self._inputs.values()] != [[*shape] for shape in now["inputs"].values()]:
            shapes = ", ".join(f"{quote(name)} {listing(s)}" for name, s in self._inputs.items())
            yield f"the baseline is for other shapes: {shapes or 'no inputs'}"
        if before.get("machine", now["machine"]) != now["machine"]:
            yield f"the baseline is from another machine: {before['machine']}"

    def _other_run(self, now: Timing) -> Iterator[str]:
        if (before := self.results.get(now.backend)) is None:
            yield f"the baseline has no result for the backend {now.backend}"
        elif before.backend != now.backend:
            yield f"the baseline is for another backend: {before.backend}"
        elif before.device != now.device:
            yield f"the baseline's {now.backend} ran on another machine or device: {before.device}"
        elif before.threads != now.threads:
            yield f"the baseline's {now.backend} ran on {count(before.threads, 'thread')}"
        if before is not None and min(before.runs, now.runs) < MIN_RUNS:
            yield f"fewer than {MIN_RUNS} runs cannot tell a slowdown from noise"
