"""From bytes to a ModelProto, in the binary format or any of the three text formats."""

import codecs
import re
import warnings

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from nnkit.formats import foreign
from nnkit.formats.onnx.wire import lift_weights
from nnkit.support.errors import InvalidModel
from nnkit.support.text import quote

MOST_BRACKETS = 200  # onnx's own text parser recurses without a limit


def is_binary(data: memoryview) -> bool:
    head = bytes(data[:4096])
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not is_wide and re.search(rb"[\x00-\x08\x0e-\x19]", head) is not None


def parse(data: memoryview, name: str) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
    """The model, and the weights that were left in `data`, by initializer index."""
    head = bytes(data[:4096])
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return _parse_text(bytes(data).decode("utf-16", "replace"), name), {}
    if not is_binary(data):
        return _parse_text(bytes(data).decode("utf-8-sig", "replace"), name), {}
    plausible = re.match(rb"\x08[\x01-\x20]([\x12\x1a\x22\x28\x32\x3a\x42]|\Z)", head)
    try:
        skeleton, lifted = lift_weights(data)
        model = onnx.ModelProto.FromString(skeleton)
        if not model.HasField("graph"):
            raise ValueError("it holds no graph")
    except (ValueError, DecodeError) as error:
        if plausible:
            raise foreign.damaged(name, "an ONNX", str(error)) from None
        raise foreign.unrecognised(name) from None
    return model, lifted


def _parse_text(text: str, name: str) -> onnx.ModelProto:
    start = re.sub(r"(?m)^\s*#.*$", "", text[:65536]).lstrip()
    try:
        if start.startswith("{") and '"graph"' in text:
            model = json_format.Parse(text, onnx.ModelProto())
        elif re.match(r"<\s*\w+\s*:|[^\n{}=:]*\([^{}]*\)\s*=>", start):
            model = _parse_own_syntax(text)
        elif re.match(rf"({'|'.join(onnx.ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{]", start):
            model = text_format.Parse(text, onnx.ModelProto())
        else:
            raise foreign.unrecognised(name)
        if not model.HasField("graph"):
            raise ValueError("it holds no graph")
    except InvalidModel:
        raise
    except Exception as error:  # three parsers, which share no base class for their errors
        cause = error.args[0] if error.args else error
        lines = (cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)).split(
            "\n"
        )
        message = f"{quote(name)} is ONNX text that does not parse"
        raise InvalidModel.of(
            "damaged-file", message, details=[x[:200] for x in lines[:3]]
        ) from None
    return model


def _parse_own_syntax(text: str) -> onnx.ModelProto:
    depth = 0
    for bracket in re.findall(r'"(?:\\.|[^"\\])*"|([({]|[)}])', text):
        depth += (bracket in ("(", "{")) - (bracket in (")", "}"))
        if depth > MOST_BRACKETS:
            raise ValueError(f"its brackets nest more than {MOST_BRACKETS} deep")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return onnx.parser.parse_model(text)
