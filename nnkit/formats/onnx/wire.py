"""Lift large weights out of a binary ONNX file before protobuf parses, and so copies, it."""

from collections.abc import Callable, Iterator

MODEL_GRAPH, GRAPH_INITIALIZER, TENSOR_RAW_DATA = 7, 5, 9
LIFT_FROM_BYTES = 4096
_DELIMITED = 2


def lift_weights(data: memoryview) -> tuple[bytes, dict[int, memoryview]]:
    """The model without its initializers' large `raw_data`, and those bytes by initializer index.

    Raises ValueError if the bytes are not a whole protobuf message.
    """
    lifted: dict[int, memoryview] = {}
    index = -1

    def initializer(tensor: memoryview) -> bytes | memoryview:
        nonlocal index
        index += 1
        return _edit(tensor, TENSOR_RAW_DATA, lift) if len(tensor) >= LIFT_FROM_BYTES else tensor

    def lift(raw: memoryview) -> bytes:
        lifted[index] = raw
        return b""

    skeleton = _edit(data, MODEL_GRAPH, lambda graph: _edit(graph, GRAPH_INITIALIZER, initializer))
    return skeleton, lifted


def _edit(
    message: memoryview, number: int, change: Callable[[memoryview], bytes | memoryview]
) -> bytes:
    """The message with each length-delimited field of this number changed."""
    parts: list[bytes | memoryview] = []
    copied = 0
    for key, start, body, end in _fields(message):
        if key == number << 3 | _DELIMITED:
            new = change(message[body:end])
            parts += [message[copied:start], bytes([key]), varint(len(new)), new]
            copied = end
    return b"".join([*parts, message[copied:]])


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's key, its start, the start of its body, and its end."""
    end = 0
    while (start := end) < len(message):
        key, body = _decode(message, start)
        if key & 7 == _DELIMITED:
            length, body = _decode(message, body)
            end = body + length
        elif key & 7 == 0:
            end = _decode(message, body)[1]
        elif key & 7 in (1, 5):
            end = body + (8 if key & 7 == 1 else 4)
        else:
            raise ValueError("it holds a field of no known kind")
        if end > len(message):
            raise ValueError(f"it ends {end - len(message):,} bytes early")
        yield key, start, body, end


def _decode(message: memoryview, position: int) -> tuple[int, int]:
    if position < len(message) and message[position] < 0x80:
        return message[position], position + 1
    value = 0
    for count, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("it ends inside a number")


def varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length(), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
