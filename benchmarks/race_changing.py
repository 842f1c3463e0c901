"""Race nnkit against onnxruntime on calls whose sizes change, and print a Markdown table.

With a range in --shape, every call has other sizes. With --carry, each model decodes: a prompt,
and then one token at a time with its key-value cache. The calls are those of `nnkit bench`. All
rivals get the same tokens, so that a near tie cannot send them apart.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from processes import Failed
from race import milliseconds, model_name, require_agreement, table_row
from rivals import Rival
from runners import Feed, Nnkit, Onnxruntime, OnnxruntimeInPlace, Runner

WARM_UP, CALLS_PER_TURN = 8, 10
# Of an output's norm. A dynamically quantised MiniLM is 0.19 from its float source on either
# runtime, and in the worst of many calls the two are 0.15 from each other.
QUANTISED_ERROR = 0.25
UNROUNDED = "the peer without rounding"


@dataclass(frozen=True)
class Work:
    """The calls of one race.

    carry     Each carried output's input.
    empty     Each carried input's first value.
    in_place  The length that the cache reaches, if onnxruntime can update it in place. Else 0.
    """

    path: Path
    warm_up: list[Feed]
    timed: list[Feed]
    quantised: bool
    carry: dict[str, str]
    empty: Feed
    in_place: int


def read_work(
    path: Path, shapes: Sequence[str], carry: Sequence[str], calls: int, seed: int
) -> Work:
    import nnkit  # not at the top, which the peers' processes import too
    from nnkit.analysis.bench.agreement import rounds_to_integers
    from nnkit.analysis.bench.choose_workload import choose_workload
    from nnkit.formats.choose_importer import importer_for
    from nnkit.graph.interface import carry_pairs
    from nnkit.runtime.carry import carried_pairs, first_sizes
    from nnkit.support.hints import Caller, called_by
    from nnkit.validation.validate import check

    try:
        model = nnkit.load(path)
        check(model).require_runnable()
        with called_by(Caller({"shapes": "--shape"})):
            model, workload, _ = choose_workload(model, (), shapes, carry, seed=seed)
    except nnkit.Error as error:
        raise Failed(str(error)) from None
    if model.format != "onnx" or not workload.varies:
        raise Failed("it takes an ONNX model, and a range in --shape or a growing cache in --carry")
    pairs = carried_pairs(model, model, carry_pairs(carry))
    feeds = [
        {x.name: value for x, value in zip(model.inputs, inputs, strict=True) if value is not None}
        for inputs in islice(chain([workload.start()], workload.later()), WARM_UP + calls)
    ]
    if not pairs:
        return Work(path, feeds[:WARM_UP], feeds[WARM_UP:], rounds_to_integers(model), {}, {}, 0)

    if workload.fields()["prompt"]["cache"]:
        raise Failed("decoding starts from an empty cache")
    others = [feeds[0][x.name] for x in model.inputs if x not in pairs]
    empty = {
        x.name: np.zeros(
            [n if isinstance(n, int) else others[n[0]].shape[n[1]] for n in sizes], x.type
        )
        for x, sizes in first_sizes(importer_for(model).main(), model, pairs).items()
    }
    readers = model.graph.readers()
    shares = all(node and node.op == "GroupQueryAttention" for x in pairs for node in readers[x])
    length = workload.sizes(0, max(calls, WARM_UP) + 1)[-1]["cache"] if shares else 0
    names = {y.name: x.name for x, y in pairs.items()}
    return Work(
        path, feeds[:WARM_UP], feeds[: 1 + calls], rounds_to_integers(model), names, empty, length
    )


def peers_for(work: Work) -> dict[str, Callable[[], Runner]]:
    """Each good way to use onnxruntime."""
    from nnkit.support.host import usable_cores
    from nnkit.support.text import count

    found: dict[str, Callable[[], Runner]] = {}
    for threads in sorted({1, usable_cores()}):
        arguments, name = (work.path, threads, work.carry, work.empty), count(threads, "thread")
        found[name] = partial(Onnxruntime, *arguments)
        if work.in_place:
            found[f"{name}, in place"] = partial(OnnxruntimeInPlace, *arguments, work.in_place)
    return found


def unrounded_copy(path: Path, folder: Path) -> Path | None:
    """A copy whose MatMulNBits compute in float32, or None if the model allows them nothing less.

    onnxruntime may otherwise round their inputs to 8 bits, which throws an odd token far off.
    """
    import onnx

    model = onnx.load(path, load_external_data=False)
    attributes = (x for node in model.graph.node for x in node.attribute)
    levels = [x for x in attributes if x.name == "accuracy_level" and x.i > 1]
    if not levels:
        return None
    for level in levels:
        level.i = 1
    onnx.load_external_data_for_model(model, str(path.parent))
    onnx.save(model, copy := folder / "unrounded.onnx", save_as_external_data=True)
    return copy


def race(work: Work, backends: Sequence[str]) -> dict[str, list[float]]:
    """Each rival's seconds for each call. Every result is checked against the peer's."""
    makers = peers_for(work)
    makers |= {name: partial(Nnkit, work.path, name, work.carry) for name in backends}
    times, (first, *others) = {name: list[float]() for name in makers}, makers
    references = dict.fromkeys(others, first)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if copy := unrounded_copy(work.path, folder):
            makers[UNROUNDED] = partial(Onnxruntime, copy, 0, work.carry, work.empty)
            references |= dict.fromkeys(backends, UNROUNDED)
        rivals = []
        for name, make in makers.items():  # one at a time, as opening takes much memory
            rivals.append(stack.enter_context(closing(Rival(name, make))))
            rivals[-1].call("take_turn", work.warm_up)
            rivals[-1].call("reset")
        for start in range(0, len(work.timed), CALLS_PER_TURN):
            feeds = work.timed[start : start + CALLS_PER_TURN]
            results = {rival.name: rival.call("take_turn", feeds) for rival in rivals}
            rivals.append(rivals.pop(0))  # so that none always goes first
            for name, reference in references.items():
                rounds = work.quantised and reference != UNROUNDED
                for number, (_, found) in enumerate(results[name]):
                    who, wanted = f"at call {start + number}, {name}", results[reference][number][1]
                    require_agreement(who, found, wanted, rounds, QUANTISED_ERROR)
            for name, each in times.items():
                each += [seconds for seconds, _ in results[name]]
    return times


def measures(times: Sequence[float], is_decoding: bool) -> list[float]:
    """The figures of a row, in seconds. The first one decides the race."""
    if not is_decoding:
        return [statistics.fmean(times), max(times)]
    prompt, *tokens = times
    tenth = max(len(tokens) // 10, 1)
    return [
        sum(times),
        prompt,
        statistics.median(tokens[:tenth]),
        statistics.median(tokens[-tenth:]),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--shape", action="append", default=[], help="as for nnkit bench")
    parser.add_argument("--carry", action="append", default=[], metavar="OUTPUT=INPUT")
    parser.add_argument("--runs", type=int, default=100, help="calls, or tokens after the prompt")
    parser.add_argument("--backend", default="cpu", help="one, or several: cpu,cl")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.seed < 0:
        parser.error("--runs must be 1 or more, and --seed 0 or more")
    backends, is_decoding, failures = arguments.backend.split(","), bool(arguments.carry), 0
    titles = ["Mean call", "Slowest call"]
    if is_decoding:
        titles = [f"Prompt and {arguments.runs:,} tokens", "Prompt", "An early token", "A late one"]
    print(table_row("Model", "Runtime", *titles), "|---" * (2 + len(titles)) + "|", sep="\n")
    for path in arguments.models:
        name = model_name(path.absolute())
        try:
            work = read_work(path, arguments.shape, arguments.carry, arguments.runs, arguments.seed)
            figures = {who: measures(t, is_decoding) for who, t in race(work, backends).items()}
        except Failed as error:
            print(table_row(name, "failed", *[""] * len(titles)), flush=True)
            print(f"{path}: {error}", file=sys.stderr)
            failures += 1
            continue
        best = min((who for who in figures if who not in backends), key=figures.__getitem__)
        print(table_row(name, f"onnxruntime, {best}", *map(milliseconds, figures[best])))
        for backend in backends:
            pairs = zip(figures[backend], figures[best], strict=True)
            cells = (f"{milliseconds(ours)} ({ours / theirs:.2f}x)" for ours, theirs in pairs)
            print(table_row(name, f"`{backend}`", *cells), flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
