"""The arguments and options that several commands share."""

from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from nnkit.commands.declaration import Argument, Option
from nnkit.kernels.names import BACKENDS
from nnkit.support.errors import UsageError
from nnkit.support.hints import EXTERNAL_BACKENDS

if TYPE_CHECKING:
    from nnkit.data.pixel_options import Pixels

ALL_BACKENDS = (*BACKENDS, *EXTERNAL_BACKENDS)
TEXT_FORMATS = ("csv", "tsv", "jsonl")

ModelPath = Annotated[
    str, Argument("MODEL", "An ONNX, Circle or TFLite file, an nnpackage, or - for stdin.")
]
Random = Annotated[bool, Option("--random", "Make up the inputs that are not given.")]
Seed = Annotated[int, Option("--seed N", "The seed for made-up inputs.", minimum=0)]
Shapes = Annotated[
    list[str] | None,
    Option("--shape S", "Fix sizes: x=1,3,48,? or batch=4. May be repeated.", keyword="shapes"),
]
Padding = Annotated[
    bool,
    Option(
        "--allow-padding", "Accept raw inputs that are longer than their shape.", keyword="padding"
    ),
]
Signature = Annotated[
    str | None, Option("--signature KEY", "The Circle or TFLite signature to use.")
]
SignatureNames = Annotated[
    bool,
    Option("--signature-names", "Use the signature's names, and give the outputs in its order."),
]
Carry = Annotated[
    list[str] | None,
    Option("--carry OUTPUT=INPUT", "Feed an output to the next call's input. Globs pair up."),
]
Backend = Annotated[
    str,
    Option(
        "--backend B",
        "cpu (compiled kernels), cl (OpenCL), ref (NumPy), or an installed runtime: onnxruntime, "
        "litert, onert or tflite-micro.",
        choices=ALL_BACKENDS,
    ),
]
Device = Annotated[
    str | None,
    Option(
        "--device D",
        "For cl: an index from `nnkit devices`, gpu, cpu, or part of a name.",
        choices=["cpu", "gpu"],
    ),
]
Lenient = Annotated[
    bool,
    Option(
        "--lenient",
        "Trust computed shapes over declared ones, and let --shape resize a TFLite input.",
    ),
]
Ops = Annotated[
    list[str] | None,
    Option("--ops FILE", "Run this Python file for its custom operators. May be repeated."),
]
Json = Annotated[bool, Option("--json", "Print one JSON document, also on failure.")]

# For `run` and `bench`, whose defaults depend on the type alone.
Atol = Annotated[
    float | None,
    Option("--atol X", "Absolute tolerance: 1e-4 for float32, 0 for integers.", minimum=0),
]
Rtol = Annotated[
    float | None,
    Option("--rtol X", "Relative tolerance: 1e-3 for float32, 0 for integers.", minimum=0),
]
# For `compare` and `convert`, whose defaults scale with the values.
ScaledAtol = Annotated[float | None, Option("--atol X", "Absolute tolerance.", minimum=0)]
ScaledRtol = Annotated[float | None, Option("--rtol X", "Relative tolerance.", minimum=0)]


class Inputs(NamedTuple):
    """A model's inputs, as arguments and after `-i`."""

    positional: Annotated[
        list[str] | None,
        Argument(
            "INPUT",
            "In the model's order, or as NAME=...: a .npy, .npz, .pb, .json, .jsonl, .csv, raw "
            ".bin, image or audio file, a test_data_set folder, a literal such as [1,2], or - for "
            "stdin.",
        ),
    ] = None
    flagged: Annotated[
        list[str] | None, Option("--input -i INPUT", "An input, as above.", keyword="inputs")
    ] = None

    def arguments(self) -> list[str]:
        return [*(self.positional or ()), *(self.flagged or ())]


class Feeding(NamedTuple):
    """How a table or a long sound becomes calls."""

    keep: Annotated[
        list[str] | None,
        Option("--keep COLUMN", "Copy a column, such as an id, to CSV or JSON lines."),
    ] = None
    chunk: Annotated[
        int | None,
        Option("--chunk N", "Give each call N samples of audio, or N rows.", minimum=1),
    ] = None
    overlap: Annotated[
        int, Option("--overlap N", "Put the N samples before each chunk in front of it.", minimum=0)
    ] = 0

    def refuse_for(self, what: str, *allowed: str) -> None:
        """Refuse those of the options that are given, and that `what` has no use for."""
        uses = {
            "keep": "a .csv or .jsonl file, or audio with --chunk",
            "chunk": "one .wav, .flac or .csv file",
            "overlap": "audio",
        }
        for keyword, use in uses.items():
            if getattr(self, keyword) and keyword not in allowed:
                message = f"--{keyword} does not go with {what}"
                raise UsageError.of("usage", message, f"it is for {use}")


class Images(NamedTuple):
    """How an image file becomes an input."""

    mean: Annotated[
        str | None,
        Option("--mean M", "Subtract from an image's pixels: one number, or one for each channel."),
    ] = None
    std: Annotated[str | None, Option("--std S", "Then divide them by this.")] = None
    pixel_range: Annotated[
        str | None,
        Option(
            "--pixel-range 1|255",
            "White, before --mean and --std. By default 1, or 255 if either is above 1.",
            choices=["1", "255"],
        ),
    ] = None
    bgr: Annotated[bool, Option("--bgr", "Give an image as blue, green, red.")] = False

    def pixels(self) -> "Pixels | None":
        """These options as the library takes them, or None if none is given."""
        if self == Images():
            return None
        from nnkit.data.pixel_options import pixels_from

        return pixels_from(*self)


class Hardware(NamedTuple):
    """What a backend runs on."""

    device: Device = None
    threads: Annotated[int | None, Option("--threads N", "By default, every usable core.")] = None
    no_fallback: Annotated[
        bool,
        Option(
            "--no-fallback",
            "Fail if cl would compute on the CPU, or cpu has no C compiler.",
            keyword="fallback",
        ),
    ] = False

    def keywords(self) -> dict[str, Any]:
        """These options as the library takes them."""
        return {"device": self.device, "threads": self.threads, "fallback": not self.no_fallback}
