"""`CustomOp`, the public way to define an operator."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from nnkit.support.errors import UsageError
from nnkit.support.text import quote


@dataclass(frozen=True, eq=False)
class CustomOp:
    """An operator that nnkit lacks, for the keyword `ops` of a session or a command.

        scale = nnkit.CustomOp("com.example.Scale", lambda x: x.shape, lambda x, by: x * by)

    name       An ONNX domain and operator, joined by a dot, or a Circle or TFLite custom code.
    shape      The shape rule. It gets each input's `shape` and `dtype`, as attributes of one
               argument. It returns the output's shape, or `(shape, dtype)` if the type is not the
               first input's, or a list of those for several outputs. A size that depends on the
               data is None. A decomposition needs no rule.
    compute    Gets a read-only NumPy array for each input, and returns an array or several.
    decompose  In the place of `compute`: gets a `GraphBuilder` and its tensor for each input, and
               returns a tensor or several. Such an operator is compiled, and converts.

    The functions get the node's attributes or custom options as keywords. An input that is left out
    is None, and quantised ones come as real values, in float32.
    """

    name: str
    shape: Callable[..., Any] | None = None
    compute: Callable[..., Any] | None = None
    _: KW_ONLY
    decompose: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            message = 'a custom operator starts with its name, such as "com.example.Scale"'
            raise UsageError.of("custom-op", message)
        subject = f"the custom operator {quote(self.name)}"
        for field in ("shape", "compute", "decompose"):
            if (value := getattr(self, field)) is not None and not callable(value):
                message = f"{field} of {subject} is a {type(value).__name__}, not a function"
                raise UsageError.of("custom-op", message)
        if (self.compute is None) == (self.decompose is None):
            message = f"{subject} needs exactly one of compute and decompose"
            raise UsageError.of("custom-op", message)
        if self.compute is not None and self.shape is None:
            hint = "for a result like its first input, write shape=lambda x, *others: x.shape"
            raise UsageError.of("custom-op", f"{subject} needs a shape rule", hint)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle with cloudpickle, which also takes lambdas and the functions of a loaded file."""
        import cloudpickle

        try:
            return _unpickle, (cloudpickle.dumps(vars(self)),)
        except Exception as error:  # the functions may refer to any object
            message = f"the custom operator {quote(self.name)} cannot be pickled: {error}"
            hint = "define its functions in a module that the other process can import"
            raise UsageError.of("custom-op", message, hint) from error


def _unpickle(fields: bytes) -> CustomOp:
    import pickle

    return CustomOp(**pickle.loads(fields))
