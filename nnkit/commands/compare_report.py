"""Show how far two runs are apart: for `compare`, and for a conversion's verification."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TextIO

from nnkit.commands import terminal
from nnkit.graph.names import NamePair
from nnkit.support.text import count, listing, quote

if TYPE_CHECKING:
    from nnkit.analysis.compare.comparison import NamedGap
    from nnkit.conversion.verify import Verification


def show_gaps(gaps: Sequence[NamedGap], noun: str) -> None:
    """Print a row for each gap."""

    def row(gap: NamedGap) -> list[str]:
        figures = [gap.max_error, gap.relative_error, gap.steps]
        cells = ["-" if value is None else f"{value:.3g}" for value in figures]
        cells.append("-" if gap.cosine is None else f"{gap.cosine:.6f}")
        verdict = "ok" if gap.ok else "differs"
        label = NamePair(gap.tensor_name, gap.signature_name).label(gap.name)
        if gap.has_nan:
            label += "  (NaN)"
        if gap.problem:
            label += f"  ({gap.problem})"
        return [verdict, gap.operator or "-", listing(gap.shape), *cells, label]

    header = ["", "operator", "shape", "max error", "of largest", "steps", "cosine", noun]
    terminal.table(map(row, gaps), header, right=(3, 4, 5, 6))


def show_verification(found: Verification, to: TextIO | None = None) -> None:
    if found.skipped:
        terminal.write(("not verified", "bold yellow"), f": {found.skipped}", to=to)
        return
    for gap in found.outputs:
        terminal.write(f"output {quote(gap.name)}: {str(gap) or 'equal'}", to=to)
    how = f" on {found.runtime}" if found.runtime else ""
    if len(found.sizes) > 1:
        how += f" at {len(found.sizes)} sets of input sizes"
    if found.calls > 1:
        how += f" over {found.calls} calls in a row"
    if found.by_layer:
        layers = count(len(found.layers), "layer")
        how += f" layer by layer ({layers}); the errors above are end to end"
    terminal.write(("verified", "green"), how, to=to)
    for remark in found.unverified:
        terminal.write(("not verified", "bold yellow"), f": {remark}", to=to)


def verification_json(found: Verification) -> dict[str, Any]:
    return {
        "verified": not found.skipped,
        "skipped": found.skipped or None,
        "outputs": [vars(gap) for gap in found.outputs],
        "layers": [vars(gap) for gap in found.layers],
        "sizes": found.sizes,
        "calls": found.calls,
        "unverified": found.unverified,
        "runtime": found.runtime or None,
    }
