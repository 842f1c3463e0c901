"""What `bench` prints: the timings side by side, and a backend's profile."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence

from nnkit.analysis.bench.baseline import PromptVerdict, Verdict
from nnkit.analysis.bench.benchmark import GroupTiming, Timing
from nnkit.analysis.bench.profile import Row
from nnkit.analysis.bench.result import BackendResult, Benchmark, TunedTile
from nnkit.commands import terminal
from nnkit.support.errors import Fault
from nnkit.support.hints import advise, join_hints
from nnkit.support.text import byte_size, count, listing
from nnkit.validation.shape_args import format_size

BAR_CELLS = 10
MAX_SHOWN = 20  # operators, on a terminal
WIDEST_NAME, WIDEST_FUSED = 24, 26  # likewise
FIGURES = ["time", "share", "GFLOP/s", "GB/s"]


def duration(ms: float) -> str:
    if ms < 10:
        return f"{ms:.3f} ms"
    return f"{ms:.1f} ms" if ms < 10_000 else f"{ms / 1e3:.1f} s"


def show_benchmark(done: Benchmark) -> None:
    _show_setting(done)
    if done.tuned:
        _show_tuned(done.tuned)
    _show_timings(done.results, is_carried=bool(done.carry))
    for result in done.results:
        if result.profile:
            show_profile(result.backend, result.profile)


def slowdown_fault(backend: str, verdict: Verdict) -> Fault:
    subject = f"{backend}'s prompt" if isinstance(verdict, PromptVerdict) else backend
    message = f"{subject} takes {verdict.ratio:.2f} times as long as in the baseline"
    detail = f"a median of up to {duration(verdict.limit_ms)} would pass"
    cures = advise("profile", "find the cause with {}"), "allow more with --max-slowdown"
    return Fault("slower", message, join_hints(*cures, separator=", or "), details=(detail,))


def _show_setting(done: Benchmark) -> None:
    """Print the model, its inputs' shapes, and how the calls differ."""
    shapes = (
        f"{name} {listing(map(_span, done.smallest_inputs[name], shape))}"
        for name, shape in done.inputs.items()
    )
    terminal.write(", ".join([done.model, *shapes]))
    if ranges := done.ranges:
        sizes = {name: range(r["min"], r["max"] + 1, r["step"]) for name, r in ranges.items()}
        drawn = ", ".join(f"{name}={format_size(each)}" for name, each in sizes.items())
        terminal.write(
            f"each call draws {drawn}; the first had {_sizes(done.first_run_sizes or {})}"
        )
    elif prompt := done.prompt:
        cache = f" on a cache of {prompt['cache']:,}" if prompt["cache"] else ""
        terminal.write(
            f"a prompt of {count(prompt['tokens'], 'token')}{cache}, then a token a call"
        )


def _span(smallest: int, largest: int) -> str:
    return str(largest) if smallest == largest else f"{smallest}..{largest}"


def _sizes(sizes: Mapping[str, int]) -> str:
    return " x ".join(map(str, sizes.values()))


def _show_tuned(tuned: Sequence[TunedTile]) -> None:
    rows = (
        [x.work, listing(x.default_tile), duration(x.default_ms), listing(x.tile), duration(x.ms)]
        for x in tuned
    )
    terminal.table(rows, ["tuned", "default tile", "time", "best tile", "time"], right=[2, 4])
    terminal.write()


def _show_timings(timings: Sequence[BackendResult], is_carried: bool) -> None:
    columns = [_column(timing, is_carried) for timing in timings]
    if any(timing.baseline for timing in timings):
        for column, timing in zip(columns, timings, strict=True):
            found = timing.baseline
            part = " for the prompt" if isinstance(found, PromptVerdict) else ""
            column["baseline"] = duration(found.median_ms) + part if found else "-"
            column["change"] = f"{found.ratio - 1:+.1%}, {found.verdict}" if found else "-"
    rows = ([label, *(column[label] for column in columns)] for label in columns[0])
    backends = [timing.backend for timing in timings]
    terminal.table(rows, ["backend", *backends])
    if timings[0].by_size:
        is_decoding = timings[0].prompt is not None
        groups = zip(*(timing.by_size or () for timing in timings), strict=True)
        title = "cache" if is_decoding else " x ".join(timings[0].by_size[0].smallest)
        terminal.write()
        lines = (_group_row(each, is_decoding) for each in groups)
        terminal.table(lines, [f"median by {title}", "runs", *backends], right=[1])


def _group_row(groups: Sequence[GroupTiming], is_decoding: bool) -> list[str]:
    """One group of calls, with each backend's time."""
    ends = dict.fromkeys(map(_sizes, (groups[0].smallest, groups[0].largest)))
    cells = [" to ".join(ends), f"{groups[0].runs:,}"]
    for group in groups:
        rate = f", {1e3 / group.median_ms:,.1f} tokens/s" if is_decoding else ""
        cells.append(duration(group.median_ms) + rate)
    return cells


def _column(timing: Timing, is_carried: bool) -> dict[str, str]:
    unit = "tokens" if timing.prompt else "steps" if is_carried else "runs"
    column = {"device": timing.device, "threads": str(timing.threads)}
    if prompt := timing.prompt:
        column["prompt"] = f"{duration(prompt.median_ms)}, {prompt.tokens_per_s:,.1f} tokens/s"
    column |= {
        unit: f"{timing.runs:,} after {timing.warmup} to warm up",
        "min": duration(timing.min_ms),
        "median": duration(timing.median_ms),
        "p90": duration(timing.p90_ms),
        "p99": duration(timing.p99_ms),
    }
    if timing.by_size:
        column |= {"max": duration(timing.max_ms), "mean": duration(timing.mean_ms)}
    column |= {
        "throughput": f"{timing.throughput:,.1f} {unit}/s",
        "load": duration(timing.load_ms),
        "first run": duration(timing.first_run_ms),
    }
    if timing.by_size:
        column["plans"] = f"{timing.plans:,} made, {timing.timed_plans:,} of them in timed runs"
    peak = timing.peak_memory_bytes
    return column | {"peak memory": byte_size(peak) if peak else "-"}


def show_profile(backend: str, profile: Row) -> None:
    """Print the time of each operator and each kind.

    A terminal gets bars and the slowest operators. A pipe gets every one, with full names.
    """
    on_terminal = sys.stdout.isatty()
    operators = sorted(profile["operators"], key=lambda row: -row["ms"])
    if on_terminal and len(operators) > MAX_SHOWN + 1:
        operators, others = operators[:MAX_SHOWN], operators[MAX_SHOWN:]
        rest = {figure: sum(row[figure] for row in others) for figure in ("ms", "share")}
        operators.append({"op": f"{len(others)} more", "rest": True, **rest})
    labels = [_operator_cells(row, on_terminal) for row in operators]
    terminal.write()
    terminal.write((f"{backend}: {duration(profile['total_ms'])} in all", "bold"))
    _show_rows(["operator", "fused with", "name"], labels, operators, on_terminal)

    rows = [*profile["kinds"], *profile["transfers"], profile["outside"]]
    labels = [[row["op"], count(row["count"], "operator")] for row in profile["kinds"]]
    labels += [[f"transfers {t['direction']}", byte_size(t["bytes"])] for t in profile["transfers"]]
    terminal.write()
    _show_rows(["by kind", ""], [*labels, ["outside kernels", ""]], rows, on_terminal)


def _operator_cells(row: Row, on_terminal: bool) -> list[str]:
    kinds = Counter(other["op"] for other in row.get("fused", ()))
    fused = ", ".join(kind if n == 1 else f"{kind} x{n}" for kind, n in kinds.items())
    name = row.get("name") or row.get("output", "")
    if on_terminal:  # exporters' names differ at their ends
        name = name if len(name) <= WIDEST_NAME else f"...{name[3 - WIDEST_NAME :]}"
        fused = fused if len(fused) <= WIDEST_FUSED else f"{fused[: WIDEST_FUSED - 3]}..."
    return [row["op"], fused, name]


def _show_rows(header: list[str], labels: list[list[str]], rows: list[Row], bars: bool) -> None:
    """Print a profile's rows. The figures come before the names, whose lengths have no bound."""
    longest = max((row["share"] for row in rows if not row.get("rest")), default=0) or 1
    decimals = 4 if max((row["ms"] for row in rows), default=0) < 1 else 3
    lines = []
    for (kind, *others), row in zip(labels, rows, strict=True):
        cells = [kind, f"{row['ms']:,.{decimals}f} ms", f"{row['share']:.1%}"]
        for rate in (row.get("gflops"), row.get("gb_per_s")):
            cells.append("-" if rate is None else f"{rate:.1f}")
        if bars:
            cells.append("" if row.get("rest") else _bar(row["share"] / longest))
        lines.append(cells + others)
    figures = [*FIGURES, ""] if bars else FIGURES
    terminal.table(lines, [header[0], *figures, *header[1:]], right=range(1, 5))


def _bar(share: float) -> str:
    if not (sys.stdout.encoding or "").lower().startswith("utf"):
        return "#" * round(share * BAR_CELLS)
    full, eighths = divmod(round(share * BAR_CELLS * 8), 8)
    return "█" * full + " ▏▎▍▌▋▊▉"[eighths].strip()
