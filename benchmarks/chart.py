"""Draw ratios to a peer as bars on a logarithmic scale: wins to the left, losses to the right."""

import math
from collections.abc import Iterator, Sequence
from html import escape

# These read on white and on near-black alike, and apart for the colour-blind.
INK, WIN, LOSS = "#737c87", "#2f86d6", "#d9730d"
WIDTH, TOP, ROW, BAR = 900, 76, 21, 12
LETTER = 7.2  # the width allowed for one
LABEL = 46  # the least room on each side of an axis, for the figure opposite a bar
GAP = 14  # between panels


def chart(
    titles: Sequence[str], rows: Sequence[tuple[str, Sequence[float]]], means: Sequence[float]
) -> str:
    """One panel for each title. A row is a model's name and its ratio in each panel."""
    rows = [*rows, ("Geometric mean", means)]
    heights = [TOP + ROW * number for number in range(len(rows))]
    heights[-1] += ROW // 2
    left, bottom = min(LETTER * max(len(name) for name, _ in rows) + GAP, 260), heights[-1] + ROW
    columns = [[ratios[panel] for _, ratios in rows] for panel in range(len(titles))]
    scale = 60.0  # pixels for a factor of two, alike in all panels
    while scale > 1 and sum(sum(_extent(c, scale)) + GAP for c in columns) > WIDTH - left:
        scale -= 0.5

    caption = "nnkit divided by onnxruntime or LiteRT, on a log scale."
    parts = [
        f'<text x="0" y="16" font-size="14">{caption} <tspan fill="{WIN}">Under 1, nnkit wins.'
        f'</tspan> <tspan fill="{LOSS}">Over 1, it loses.</tspan></text>',
        _line(0, heights[-1] - 16, WIDTH, heights[-1] - 16),
    ]
    parts += [
        _text(0, y, name, "start", y == heights[-1])
        for (name, _), y in zip(rows, heights, strict=True)
    ]
    for title, ratios in zip(titles, columns, strict=True):
        before, after = _extent(ratios, scale)
        axis, left = left + before, left + before + after + GAP
        parts += [
            _text(axis, TOP - 26, title, "middle", True),
            _line(axis, TOP - 12, axis, bottom - 9),
        ]
        for ratio, y in zip(ratios, heights, strict=True):
            parts += _bar(axis, y, ratio, scale, y == heights[-1])
    size = f'viewBox="0 0 {WIDTH} {bottom}" width="{WIDTH}" height="{bottom}"'
    style = f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="12" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([opening, f"<title>{caption}</title>", *parts, "</svg>\n"])


def _extent(ratios: Sequence[float], scale: float) -> tuple[float, float]:
    """The room that a panel needs on each side of its axis."""
    return max(-math.log2(min(ratios)) * scale, LABEL), max(math.log2(max(ratios)) * scale, LABEL)


def _bar(axis: float, y: int, ratio: float, scale: float, bold: bool) -> Iterator[str]:
    length, wins = max(abs(math.log2(ratio)) * scale, 1), ratio <= 1
    place = f'x="{axis - length * wins:.1f}" y="{y - BAR // 2}" width="{length:.1f}" height="{BAR}"'
    yield f'<rect {place} rx="1" fill="{WIN if wins else LOSS}"/>'
    figure = f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}"
    yield _text(axis + (5 if wins else -5), y, figure, "start" if wins else "end", bold)


def _text(x: float, middle: int, text: str, anchor: str, bold: bool) -> str:
    weight = ' font-weight="700"' * bold
    return (
        f'<text x="{x:.1f}" y="{middle + 4}" text-anchor="{anchor}"{weight}>{escape(text)}</text>'
    )


def _line(x1: float, y1: int, x2: float, y2: int) -> str:
    ends = f'x1="{x1:.1f}" y1="{y1}" x2="{x2:.1f}" y2="{y2}"'
    return f'<line {ends} stroke="{INK}" stroke-opacity="0.5"/>'
