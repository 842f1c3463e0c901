"""What a message advises: by default for each kind of fault, and in the caller's own options.

The library knows an option by its Python keyword. A command says which flags it has for those, and
which were given, so that no message names one that is missing there or that is in use already.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from nnkit.support.text import series

P = ParamSpec("P")
R = TypeVar("R")

# The backends that are not nnkit's own. `runtime/external` knows the rest about them.
EXTERNAL_BACKENDS = ("onnxruntime", "litert", "onert", "tflite-micro")

_ONLY_IN_COMMANDS = ("chunk", "each", "keep", "random")
_SWITCHED_ON = {"external_data", "lenient", "padding", "signature_names", "static"}
_SWITCHED_ON |= {"bgr", "embed_preprocessing", "isolate", "profile", "random", "simplify"}
_SWITCHED_OFF = ("fallback", "verify")
_FOR_PIXELS = ("mean", "std", "pixel_range", "bgr")  # messages know them together as `pixels`


class Caller:
    """The command or the public function that is running.

    options  How its user writes each option, by keyword.
    given    The keywords of those that the user gave, as far as that is known.
    """

    def __init__(self, options: Mapping[str, str], given: Collection[str] = ()) -> None:
        self.options, self.given = dict(options), given
        if "mean" in options and "pixels" not in given:
            used = [keyword for keyword in _FOR_PIXELS if keyword in given]
            self.options["pixels"] = series(options[each] for each in used or _FOR_PIXELS[:2])
        self.noted: set[str] = set()  # the options whose lack of effect has had its note


_CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)


@contextmanager
def called_by(caller: Caller) -> Iterator[None]:
    """Word the messages in this block for `caller`, unless it is itself called by another."""
    token = _CALLER.set(_CALLER.get() or caller)
    try:
        yield
    finally:
        _CALLER.reset(token)


def worded_for_caller(function: Callable[P, R]) -> Callable[P, R]:
    """Let a public function's messages name its own keywords, unless a command has called it."""
    defaults = function.__kwdefaults__ or {}
    options = {keyword: as_argument(keyword) for keyword in defaults}

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        given = [name for name, value in keywords.items() if value is not defaults.get(name)]
        with called_by(Caller(options, given)):
            return function(*arguments, **keywords)

    return call


def current_caller() -> Caller | None:
    return _CALLER.get()


def as_argument(keyword: str) -> str:
    """How a Python call gives the option: `static=True`, or `shapes=`."""
    if keyword in _SWITCHED_ON:
        return f"{keyword}=True"
    return f"{keyword}=False" if keyword in _SWITCHED_OFF else f"{keyword}="


def option(keyword: str) -> str:
    """The option as the user writes it, or "" if the caller has no such option."""
    if caller := _CALLER.get():
        return caller.options.get(keyword, "")
    return "" if keyword in _ONLY_IN_COMMANDS else as_argument(keyword)


def advise_value(keyword: str, value: str, advice: str) -> str:
    """The advice with `--backend cpu` or `backend="cpu"` for `{}`, or "" without that option."""
    name = option(keyword)
    setting = f'{name}"{value}"' if name.endswith("=") else f"{name} {value}"
    return advice.replace("{}", setting) if name else ""


def is_given(keyword: str) -> bool:
    caller = _CALLER.get()
    return caller is not None and keyword in caller.given


def advise(keyword: str, advice: str) -> str:
    """The advice with the option in the place of `{}`, or "" if the user cannot add that option."""
    name = option(keyword)
    return advice.replace("{}", name) if name and not is_given(keyword) else ""


def join_hints(*hints: str, separator: str = "; ") -> str:
    return separator.join(filter(None, hints))


# Where the check that finds a fault has no better advice.
_EXPORT_AGAIN = "the file was written wrongly or damaged since; export the model again"

DEFAULT_HINTS = {
    "attribute": "correct the attribute, or export the model again",
    "axis": "name an axis that the input has; negative ones count from the back",
    "broadcast": "reshape one input so that the axes line up; they are matched from the last",
    "constant-size": _EXPORT_AGAIN,
    "cycle": "a value can feed back only through a loop operator or a variable",
    "damaged-file": "download or export it again",
    "dangling": "make it an input or a constant, or restore the operator that produced it",
    "duplicate-producer": "give each value a tensor of its own",
    "external-data": "keep the weights file beside the model, as it was exported",
    "foreign-file": "check the path, or export the network to one of these formats",
    "index": _EXPORT_AGAIN,
    "index-range": "check the indices against the size of the data that they address",
    "operand-count": "give the operator the operands that its specification lists",
    "operand-value": "correct the operand's values",
    "permutation": "list each axis exactly once",
    "quantization": "quantise the model again",
    "rank": "add or remove axes with a reshape",
    "reshape": "correct the new shape, or write -1 for the size that should follow from the rest",
    "shape": "check these shapes against each other, and the operators that produce them",
    "sparsity": _EXPORT_AGAIN,
    "stale-declaration": "nnkit goes by the constant itself; correct or remove the declaration",
    "subgraph": "make the subgraph's inputs and outputs match the operator that calls it",
    "type": "cast the tensor to a type that the operator takes",
    "variable": "mark the state tensor as a variable",
}
