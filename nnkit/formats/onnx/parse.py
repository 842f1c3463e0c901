"""Parse a ModelProto, from the binary format or any of the three text formats."""

import io
import json
import re
import warnings

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from nnkit.formats import detect
from nnkit.formats.onnx.wire import lift_weights
from nnkit.support.errors import Error, InvalidModel
from nnkit.support.limits import too_deep
from nnkit.support.log import note
from nnkit.support.text import quote

MAX_BRACKETS = 200  # onnx's own text parser recurses without a limit


def _encoding(head: bytes) -> str:
    """Guess the text encoding. Only a byte-order mark tells wide text from a binary file."""
    found = json.detect_encoding(head)
    return found if found in ("utf-16", "utf-32") else "utf-8-sig"


def is_binary(data: memoryview) -> bool:
    head = bytes(data[:4096])
    return _encoding(head) == "utf-8-sig" and re.search(rb"[\x00-\x08\x0e-\x19]", head) is not None


def parse(data: memoryview, name: str) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
    """The model, and the weights that were left in `data`, by initializer index."""
    head = bytes(data[:4096])
    if not is_binary(data):
        text = io.TextIOWrapper(io.BytesIO(data), _encoding(head), "replace").read()
        model = _parse_text(text, name)
        if "\N{REPLACEMENT CHARACTER}" in text:
            note(f"{quote(name)} is not all UTF-8, so some of its names or strings may be misread")
        return model, {}
    plausible = re.match(rb"\x08[\x01-\x20]([\x12\x1a\x22\x28\x32\x3a\x42]|\Z)", head)
    try:
        skeleton, lifted = lift_weights(data)
        model = onnx.ModelProto.FromString(skeleton)
        if not model.HasField("graph"):
            raise ValueError("it holds no graph")
    except (ValueError, DecodeError) as error:
        if plausible and _is_too_deep(error):
            raise too_deep() from None
        if plausible:
            raise detect.damaged(name, "an ONNX", str(error)) from None
        raise detect.unrecognised(name) from None
    return model, lifted


def _is_too_deep(error: Exception) -> bool:
    words = ("MaxDepth", "too deep", "recursion depth")
    return isinstance(error, RecursionError) or any(word in str(error) for word in words)


def _parse_text(text: str, name: str) -> onnx.ModelProto:
    start = re.sub(r"(?m)^\s*#.*$", "", text[:65536]).lstrip()
    try:
        if start.startswith(("{", "//", "```")) and '"graph"' in text:
            model = json_format.Parse(text, onnx.ModelProto())
        elif re.match(r"<\s*\w+\s*:|[^\n{}=:]*\([^{}]*\)\s*=>", start):
            model = _parse_own_syntax(text)
        elif re.match(rf"({'|'.join(onnx.ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{]", start):
            model = text_format.Parse(text, onnx.ModelProto())
        else:
            raise detect.unrecognised(name)
        if not model.HasField("graph"):
            raise ValueError("it holds no graph")
    except Error:
        raise
    except Exception as error:  # three parsers, which share no base class for their errors
        if _is_too_deep(error):
            raise too_deep() from None
        cause = error.args[0] if error.args else error
        words = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        words = re.sub(r"(Failed to parse \w+ field: )+(?=Failed)", "", words)
        message = f"{quote(name)} is ONNX text that does not parse"
        details = [line[:200] for line in words.split("\n")[:3]]
        raise InvalidModel.of("damaged-file", message, details=details) from None
    return model


def _parse_own_syntax(text: str) -> onnx.ModelProto:
    depth = 0
    for bracket in re.findall(r'"(?:\\.|[^"\\])*"|([({]|[)}])', text):
        depth += (bracket in ("(", "{")) - (bracket in (")", "}"))
        if depth > MAX_BRACKETS:
            raise too_deep()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return onnx.parser.parse_model(text)
