"""Which of a model's metadata still holds once the model is rebuilt."""

import re

from nnkit.graph.model import Model

# These describe a flatbuffer's own operators and tensors, so they would mislead.
_STALE = re.compile("ONE_.*|min_runtime_version|CONVERSION_METADATA|TFLITE_METADATA")
_ONLY_A_SIZE = re.compile(r"\(.*(bytes|B)\)")  # all that a model keeps of an entry that is no text


def lasting_metadata(source: Model, *, for_flatbuffer: bool) -> dict[str, str]:
    """The entries to write into the rebuilt model."""
    from_flatbuffer = source.format in ("circle", "tflite")
    return {
        name: value
        for name, value in source.metadata.items()
        if not ((from_flatbuffer or for_flatbuffer) and _STALE.fullmatch(name))
        and not (from_flatbuffer and _ONLY_A_SIZE.fullmatch(value))
    }
