"""The options that say what a model's numbers become."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.text import quote, series, suggestion

FLOAT_DTYPES = ("float32", "float16")
STATIC_DTYPES = ("int8", "uint8", "int16x8")
WEIGHT_DTYPES = ("dynamic-int8", "weights-int8", "weights-int4")
DTYPES = (*FLOAT_DTYPES, *STATIC_DTYPES, *WEIGHT_DTYPES)
IO_TYPES = ("int8", "uint8", "int16")
CALIBRATIONS = ("auto", "minmax", "percentile", "mse")


@dataclass(frozen=True)
class Precision:
    """Each field is the option of `convert` that has its name."""

    dtype: str | None = None
    io_type: str | None = None
    calibration: str = "auto"
    keep_float: Sequence[str] = ()
    min_sqnr: float | None = None

    @property
    def is_static(self) -> bool:
        """Whether activations get scales, which takes samples."""
        return self.dtype in STATIC_DTYPES

    @property
    def quantizes(self) -> bool:
        return self.is_static or self.dtype in WEIGHT_DTYPES

    def check(self, has_samples: bool) -> None:
        """Raise UsageError for an option that is invalid, or that would be ignored."""
        require_choice("dtype", self.dtype, DTYPES)
        require_choice("input and output type", self.io_type, IO_TYPES)
        require_choice("calibration", self.calibration, CALIBRATIONS)
        has_goal = self.min_sqnr is not None
        if self.min_sqnr is not None and not math.isfinite(self.min_sqnr):
            message = f"{option('min_sqnr')} takes a number of decibels, not {self.min_sqnr}"
            raise UsageError.of("usage", message, "20 keeps the noise at a tenth of the signal")
        quantizing = (*STATIC_DTYPES, *WEIGHT_DTYPES)
        self._require_dtype(quantizing, calibrate=has_samples, min_sqnr=has_goal)
        self._require_dtype(quantizing, keep_float=bool(self.keep_float))
        self._require_dtype(
            STATIC_DTYPES, io_type=bool(self.io_type), calibration=self.calibration != "auto"
        )
        if (self.is_static or has_goal) and not has_samples:
            subject = f"quantising to {self.dtype}" if self.is_static else option("min_sqnr")
            hint = f"name a folder or a .npz file of typical inputs with {option('calibrate')}"
            raise UsageError.of("usage", f"{subject} needs samples", hint)

    def _require_dtype(self, dtypes: Sequence[str], **given: bool) -> None:
        for keyword, is_given in given.items():
            if is_given and self.dtype not in dtypes:
                message = f"{option(keyword)} is for quantising to {series(dtypes, 'or')}"
                raise UsageError.of("usage", message, f"choose one of those with {option('dtype')}")


def require_choice(noun: str, value: str | None, choices: Sequence[str]) -> None:
    """Raise UsageError unless the value is None or one of the choices."""
    if value not in (None, *choices):
        hint = f"{suggestion(str(value), choices)}choose {series(choices, 'or')}"
        raise UsageError.of("usage", f"there is no {noun} {quote(value)}", hint)
