"""An evaluation, as text."""

from collections.abc import Sequence

from nnkit.analysis.evaluate.result import Deviation, Evaluation, Score
from nnkit.commands import terminal
from nnkit.support.text import quote

MAX_CONFUSED = 5


def show_evaluation(result: Evaluation, names: Sequence[str], is_gated: bool) -> None:
    """`names` are those of the one or two models."""
    scores = [result, result.other] if result.other else [result]
    _show_summary(result, names, scores)
    for name, score in zip(names, scores, strict=True):
        if score.confused:
            rows = [[x.truth, x.predicted, f"{x.count:,}"] for x in score.confused[:MAX_CONFUSED]]
            terminal.write()
            terminal.write("most confused" + (f" by {name}:" if result.other else ":"))
            terminal.table(rows, ["class", "taken for", "samples"], right=[2])
        _show_deviations(f"{name} against the expected outputs:", score.outputs)
    _show_deviations(f"{names[-1]} against {names[0]}:", result.between)
    if is_gated:
        terminal.write()
        for failure in result.failures:
            terminal.write(("failed", "bold red"), f": {failure}")
        if result.ok:
            terminal.write(("passed", "green"))


def _show_summary(result: Evaluation, names: Sequence[str], scores: Sequence[Score]) -> None:
    """What was scored, and each model's accuracy."""
    rows = [["samples", f"{result.samples:,}"]]
    texts = dict.fromkeys(filter(None, map(_classes_text, scores)))
    rows += [["classes", text] for text in texts]
    if result.agreement is not None:
        rows.append(["agreement", f"{result.agreement:.2%} have the same top class"])
    terminal.table(rows)
    figures = {
        "top-1": [_share(score.top1) for score in scores],
        "top-5": [_share(score.top5) for score in scores],
        "right": ["" if score.correct is None else f"{score.correct:,}" for score in scores],
        "samples with NaN": [f"{x.nan_samples:,}" if x.nan_samples else "" for x in scores],
    }
    if shown := {title: cells for title, cells in figures.items() if any(cells)}:
        rows = [list(row) for row in zip(*shown.values(), names, strict=True)]
        terminal.write()
        terminal.table(rows, [*shown, "model"], right=range(len(shown)))


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.2%}"


def _classes_text(score: Score) -> str | None:
    if score.class_mapping is None:
        return None
    text = f"output {quote(score.class_output)}, with the labels matched {score.class_mapping}"
    if score.threshold is not None:
        text += f"; a score above {score.threshold:g} is class 1"
    return text


def _show_deviations(title: str, deviations: Sequence[Deviation]) -> None:
    if not deviations:
        return
    rows = [
        [x.name + x.part, f"{x.sqnr:.1f} dB", f"{x.max_error:.3g}", f"{x.mean_error:.3g}"]
        for x in deviations
    ]
    terminal.write()
    terminal.write(title)
    terminal.table(rows, ["output", "SQNR", "largest error", "mean error"], right=[1, 2, 3])
