"""Race nnkit against onnxruntime, or for a TFLite file LiteRT, and print a Markdown table.

Inputs are the files input_0.npy, input_1.npy... beside a model, or else seeded. A Circle file races
its ONNX twin, which takes the same inputs. Name it as A.circle=B.onnx, unless it is A.onnx beside
A.circle, or NAME/model.onnx beside NAME_circle/model.circle.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from chart import chart
from peers import peer_name
from processes import Cost, Failed, python_cost

PEERS = Path(__file__).with_name("peers.py")
FLOAT_ERROR, MIN_FLOAT_ERROR = 1e-3, 1e-4  # the first is a share of the largest magnitude
QUANTISED_ERROR = 0.15  # of the output's norm, since runtimes round at different places

WARM_UP = 3

START_UP, FIRST_RUN, MEMORY = "Start-up", "First run", "Peak memory"


@dataclass(frozen=True)
class Entry:
    name: str
    model: Path
    twin: Path  # the peer's file
    inputs: list[np.ndarray]
    quantised: bool


@dataclass(frozen=True)
class Result:
    name: str
    peer: str
    figures: dict[str, tuple[float, float]]  # by measure: nnkit's and the peer's

    @property
    def ratios(self) -> dict[str, float]:
        return {measure: ours / theirs for measure, (ours, theirs) in self.figures.items()}


def read_entry(argument: str, shapes: Sequence[str]) -> Entry:
    import nnkit  # not at the top, which the peers' processes import too
    from nnkit.analysis.bench.agreement import rounds_to_integers
    from nnkit.data.random_inputs import random_inputs
    from nnkit.validation.shape_args import chosen_shapes
    from nnkit.validation.validate import check

    named, _, twin = (argument, "", "") if Path(argument).exists() else argument.partition("=")
    path = Path(named).absolute()
    try:
        model = nnkit.load(path)
        files = [path.with_name(f"input_{number}.npy") for number in range(len(model.inputs))]
        if all(file.exists() for file in files):
            inputs = [np.load(file) for file in files]
        else:
            check(model).require_runnable()
            inputs = [
                *random_inputs(model, model.inputs, chosen_shapes(model, shapes), 0, False).values()
            ]
    except nnkit.Error as error:
        raise Failed(str(error)) from None
    theirs = Path(twin) if twin else _twin_of(path) if model.format == "circle" else path
    return Entry(model_name(path), path, theirs, inputs, rounds_to_integers(model))


def model_name(path: Path) -> str:
    return path.parent.name if path.stem == "model" else path.name


def _twin_of(path: Path) -> Path:
    folder = path.parent.parent / path.parent.name.removesuffix("_circle")
    for twin in (path.with_suffix(".onnx"), folder / f"{path.stem}.onnx"):
        if twin.exists():
            return twin
    raise Failed("no peer reads Circle, so name a twin: A.circle=B.onnx")


def require_agreement(
    who: str, found: list, expected: list, quantised: bool, share: float = QUANTISED_ERROR
) -> None:
    if [np.shape(y) for y in found] != [np.shape(y) for y in expected]:
        raise Failed(f"{who} and the peer give outputs of different shapes")
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        wanted = np.asarray(theirs, np.float64)
        errors = np.asarray(ours, np.float64) - wanted
        if quantised:
            error, allowed = np.linalg.norm(errors), share * np.linalg.norm(wanted)
        else:
            error = np.abs(errors).max(initial=0)
            allowed = max(FLOAT_ERROR * np.abs(wanted).max(initial=0), MIN_FLOAT_ERROR)
        if not error <= allowed:  # so that NaN fails
            raise Failed(f"{who} and the peer differ by {error:.3g} on output {number}")


def race(entry: Entry, backends: Sequence[str], rounds: int) -> Result:
    """The peer runs on one thread and on all, and its better time counts."""
    import nnkit
    from nnkit.analysis.bench import race as turns
    from nnkit.analysis.bench.benchmark import TimedSession
    from nnkit.analysis.bench.workload import Workload
    from nnkit.support.host import usable_cores

    peer, counts = peer_name(str(entry.twin)), sorted({1, usable_cores()})
    sessions = {n: partial(nnkit.Session, entry.twin, peer.lower(), threads=n) for n in counts}
    sessions |= {name: partial(nnkit.Session, entry.model, name) for name in backends}
    try:
        workload = Workload(nnkit.load(entry.model).inputs, entry.inputs, entry.inputs)
        rivals = turns.open_all(
            {key: partial(TimedSession, x, workload) for key, x in sessions.items()}
        )
        expected = rivals[1].outputs
        for backend in backends:
            require_agreement(backend, rivals[backend].outputs, expected, entry.quantised)
        timings = turns.race(rivals, None, WARM_UP)
    except nnkit.Error as error:
        raise Failed(str(error)) from None
    del rivals  # and so end the peer's processes
    seconds = {key: timing.median_ms / 1e3 for key, timing in timings.items()}
    threads = min(counts, key=seconds.__getitem__)
    figures = {backend: (seconds[backend], seconds[threads]) for backend in backends}
    figures |= whole_processes(entry, threads, expected, rounds)
    return Result(entry.name, peer, figures)


def whole_processes(
    entry: Entry, threads: int, expected: list, rounds: int
) -> dict[str, tuple[float, float]]:
    """`nnkit run` on cpu, first with an empty cache, beside a script around the peer."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [folder / f"{number}.npy" for number in range(len(entry.inputs))]
        for file, value in zip(files, entry.inputs, strict=True):
            np.save(file, value)

        def ours() -> Cost:
            line = ["-m", "nnkit", "run", entry.model, *files, "-o", folder / "ours.npz"]
            cost = python_cost(*line, NNKIT_CACHE_DIR=str(folder / "cache"))
            with np.load(folder / "ours.npz") as found:
                require_agreement("nnkit run", [*found.values()], expected, entry.quantised)
            return cost

        def theirs() -> Cost:
            return python_cost(PEERS, entry.twin, threads, folder / "theirs.npz", *files)

        first, turns = ours(), [(ours(), theirs()) for _ in range(rounds)]
    (our_time, our_peak), (their_time, their_peak) = np.median(turns, axis=0).tolist()
    return {
        START_UP: (our_time, their_time),
        FIRST_RUN: (first.seconds, their_time),
        MEMORY: (our_peak, their_peak),
    }


def mean_ratios(results: Sequence[Result]) -> dict[str, float]:
    ratios = [result.ratios for result in results]
    return {key: statistics.geometric_mean(each[key] for each in ratios) for key in ratios[0]}


def table_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds * 1e3:,.0f} ms"


def result_row(result: Result, backends: Sequence[str]) -> str:
    amounts = dict.fromkeys(backends, milliseconds)
    amounts |= {START_UP: "{:.2f} s".format, FIRST_RUN: "{:.1f} s".format}
    amounts |= {MEMORY: lambda size: f"{size / 1e6:.0f} MB"}
    cells = (
        f"{amounts[measure](ours)} ({ours / theirs:.2f}x)"
        for measure, (ours, theirs) in result.figures.items()
    )
    peer = f"{result.peer}, {milliseconds(result.figures[backends[0]][1])}"
    return table_row(result.name, peer, *cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[=TWIN]")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios")
    parser.add_argument("--backend", default="cpu,cl", help="for latency; by default cpu,cl")
    parser.add_argument("--shape", action="append", default=[], help="for seeded inputs")
    parser.add_argument("--rounds", type=int, default=3, help="times that each process starts")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or (arguments.chart and not arguments.chart.parent.is_dir()):
        parser.error("--rounds must be 1 or more, and the chart's folder must exist")
    backends, results = arguments.backend.split(","), []
    header = ["Model", "Peer", *(f"`{name}`" for name in backends), START_UP, FIRST_RUN, MEMORY]
    print(table_row(*header), "|---" * len(header) + "|", sep="\n")
    for argument in arguments.models:
        try:
            results.append(race(read_entry(argument, arguments.shape), backends, arguments.rounds))
            print(result_row(results[-1], backends), flush=True)
        except Failed as error:
            print(table_row(argument, "failed", *[""] * (len(header) - 2)), flush=True)
            print(f"{argument}: {error}", file=sys.stderr)
    if results:
        means = mean_ratios(results)
        print(table_row("**Geometric mean**", "", *(f"**{mean:.2f}x**" for mean in means.values())))
        if arguments.chart:
            titles = [f"Latency, {key}" if key in backends else key for key in means]
            rows = [(result.name, [*result.ratios.values()]) for result in results]
            arguments.chart.write_text(chart(titles, rows, [*means.values()]), "utf-8")
    return 0 if len(results) == len(arguments.models) else 1


if __name__ == "__main__":
    sys.exit(main())
