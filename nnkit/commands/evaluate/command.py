"""`nnkit eval`: score a model on a data set."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Annotated

from nnkit.commands import options, terminal
from nnkit.commands.declaration import Argument, Option
from nnkit.commands.stdio import check_standard_input
from nnkit.support.host.base import STANDARD_INPUT

EXAMPLES = [
    "eval model.onnx val/ --labels labels.txt --mean 127.5 --std 127.5",
    "eval model.tflite test.npz --min-accuracy 0.95",
    "eval model.onnx images/ --truth labels.csv",
    "eval model.onnx samples.npz --with int8.tflite --min-sqnr 20",
    "eval model.onnx test_data/ --backend onnxruntime",
]


def command(
    *,
    model_path: options.ModelPath,
    data: Annotated[
        str,
        Argument(
            "DATA",
            "Class folders, a .npz or .npy file, test_data_set_N folders, or a folder of samples.",
        ),
    ],
    truth: Annotated[
        str | None,
        Option(
            "--truth FILE",
            "Labels or expected outputs: .npy, a label to a line, CSV, or a folder of results.",
        ),
    ] = None,
    other_path: Annotated[
        str | None, Option("--with OTHER_MODEL", "A second model, in any format.", keyword="with_")
    ] = None,
    min_accuracy: Annotated[
        float | None,
        Option("--min-accuracy X", "Exit 1 if a top-1 share is below this, such as 0.95."),
    ] = None,
    min_sqnr: Annotated[
        float | None,
        Option("--min-sqnr DB", "Exit 1 if an output's signal-to-noise ratio is below this."),
    ] = None,
    labels: Annotated[str | None, Option("--labels FILE", "Class names, as lines or JSON.")] = None,
    class_output: Annotated[
        str | None,
        Option("--class-output NAME", "The output that gives the classes, if several could."),
    ] = None,
    images: options.Images,
    shape: options.Shapes = None,
    signature: options.Signature = None,
    backend: Annotated[
        str,
        Option(
            "--backend B",
            "cpu, cl, ref, or an installed runtime. A,B gives each model its own.",
            choices=options.ALL_BACKENDS,
        ),
    ] = "cpu",
    hardware: options.Hardware,
    lenient: options.Lenient = False,
    ops: options.Ops = None,
    as_json: options.Json = False,
) -> int:
    """Score a model on a data set, alone or beside another.

    Labels give top-1, top-5 and the most confused classes. Expected outputs, or a second model,
    give each output's error and its signal-to-noise ratio (SQNR).
    """
    from nnkit.analysis.evaluate.evaluate import evaluate
    from nnkit.commands.evaluate.report import show_evaluation

    check_standard_input([model_path, other_path, data, truth])
    with _progress_bars() as progress:
        result = evaluate(
            model_path,
            STANDARD_INPUT if data == "-" else data,
            truth=STANDARD_INPUT if truth == "-" else truth,
            with_=other_path,
            min_accuracy=min_accuracy,
            min_sqnr=min_sqnr,
            labels=labels,
            class_output=class_output,
            **images._asdict(),
            shapes=shape,
            signature=signature,
            lenient=lenient,
            ops=ops,
            backend=backend,
            progress=progress,
            **hardware.keywords(),
        )
    if as_json:
        terminal.write_json(result.ok, backend=backend, sqnr=result.sqnr, **asdict(result))
    else:
        is_gated = min_accuracy is not None or min_sqnr is not None
        names = [model_path, *filter(None, [other_path])]
        if "," in backend:
            names = [f"{x} on {each}" for x, each in zip(names, backend.split(","), strict=True)]
        show_evaluation(result, names, is_gated)
    return 0 if result.ok else 1


@contextmanager
def _progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """A bar for each stage in turn."""
    bars: dict[str, Callable[[int, int], None]] = {}

    def advance(stage: str, done: int, total: int | None) -> None:
        if stage not in bars:
            stack.close()
            bars[stage] = stack.enter_context(terminal.progress_bar(stage))
        bars[stage](done, total or done)

    with ExitStack() as stack:
        yield advance
