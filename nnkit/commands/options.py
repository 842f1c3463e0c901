"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from nnkit.commands import completion

_RUNNING, _IMAGES = "Running", "Images"

ModelPath = Annotated[
    str,
    Argument(metavar="MODEL", help="An ONNX, Circle or TFLite file, an nnpackage, or - for stdin."),
]
_INPUT_HELP = (
    "In the model's order, or as NAME=...: a .npy, .npz, .pb, .json, raw .bin or image file, a "
    "test_data_set folder, a literal such as [1,2], or - for .npy records on stdin."
)
Inputs = Annotated[list[str] | None, Argument(metavar="INPUT", help=_INPUT_HELP)]
MoreInputs = Annotated[
    list[str] | None, Option("--input", "-i", metavar="INPUT", help="An input, as above.")
]
Random = Annotated[bool, Option("--random", help="Make up the inputs that are not given.")]
Seed = Annotated[int, Option("--seed", min=0, metavar="N", help="The seed for made-up inputs.")]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="S", help="Fix sizes: x=1,3,48,? or batch=4. May be repeated."),
]
Padding = Annotated[
    bool, Option("--allow-padding", help="Accept raw inputs that are longer than their shape.")
]
Mean = Annotated[
    str | None,
    Option(
        "--mean",
        metavar="M",
        help="Subtract from an image's pixels: one number, or one for each channel.",
        rich_help_panel=_IMAGES,
    ),
]
Std = Annotated[
    str | None,
    Option("--std", metavar="S", help="Then divide them by this.", rich_help_panel=_IMAGES),
]
PixelRange = Annotated[
    str | None,
    Option(
        "--pixel-range",
        metavar="1|255",
        help="White, before --mean and --std. By default 1, or 255 if either is above 1.",
        autocompletion=completion.one_of("1", "255"),
        rich_help_panel=_IMAGES,
    ),
]
Bgr = Annotated[
    bool, Option("--bgr", help="Give an image as blue, green, red.", rich_help_panel=_IMAGES)
]
LabelFile = Annotated[
    str | None,
    Option("--labels", metavar="FILE", help="Class names for --top, as lines or JSON."),
]
Dequantize = Annotated[
    bool, Option("--dequantize", help="Give quantised outputs as real values, in float32.")
]
Signature = Annotated[
    str | None, Option("--signature", metavar="KEY", help="The Circle or TFLite signature to use.")
]
SignatureNames = Annotated[
    bool,
    Option(
        "--signature-names",
        help="Use the signature's names, and give the outputs in its order.",
    ),
]
Backend = Annotated[
    str,
    Option(
        "--backend",
        metavar="B",
        help="cpu (compiled kernels), cl (OpenCL) or ref (NumPy).",
        autocompletion=completion.backends,
        rich_help_panel=_RUNNING,
    ),
]
Device = Annotated[
    str | None,
    Option(
        "--device",
        metavar="D",
        help="For cl: an index from `nnkit devices`, gpu, cpu, or part of a name.",
        autocompletion=completion.one_of("cpu", "gpu"),
        rich_help_panel=_RUNNING,
    ),
]
Threads = Annotated[
    int | None,
    Option(
        "--threads", metavar="N", help="By default, every usable core.", rich_help_panel=_RUNNING
    ),
]
NoFallback = Annotated[
    bool,
    Option(
        "--no-fallback",
        help="Fail if cl would compute on the CPU, or cpu has no C compiler.",
        rich_help_panel=_RUNNING,
    ),
]
Lenient = Annotated[
    bool,
    Option(
        "--lenient",
        help="Trust computed shapes over declared ones, and let --shape resize a TFLite input.",
        rich_help_panel=_RUNNING,
    ),
]
Atol = Annotated[
    float | None,
    Option(
        "--atol", min=0, metavar="X", help="Absolute tolerance: 1e-4 for float32, 0 for integers."
    ),
]
Rtol = Annotated[
    float | None,
    Option(
        "--rtol", min=0, metavar="X", help="Relative tolerance: 1e-3 for float32, 0 for integers."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, also on failure.")]
# `main` looks for this one itself, since it must work however early a failure comes.
Debug = Annotated[bool, Option("--debug", help="Show the traceback of a bug in nnkit.")]


def examples(*lines: str) -> str:
    """A help page's closing section. The backspace keeps its lines from being wrapped."""
    return "\n".join(["\b", "Examples:", *(f"  nnkit {line}" for line in lines)])
