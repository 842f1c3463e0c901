"""Write a call's results into the caller's own buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.graph.dtypes import UINT8, Array
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Fault, OutputTooSmall, UsageError
from nnkit.support.text import listing, quote


def deliver(
    tensors: Sequence[Tensor], results: Sequence[Array], buffers: Sequence[Any], padding: bool
) -> list[Array]:
    """The results as views of `buffers`. Nothing is written unless every one of them fits."""
    rooms = [
        None if buffer is None else _room(tensor, result, buffer)
        for tensor, result, buffer in zip(tensors, results, buffers, strict=True)
    ]
    used = [row for row in zip(tensors, results, rooms, strict=True) if row[2] is not None]
    short, long = [], []
    for tensor, result, room in used:
        assert room is not None
        message = (
            f"output {quote(tensor.name)} is {result.dtype.name}{listing(result.shape)}, which "
            f"takes {result.nbytes:,} bytes, and its buffer has {room.nbytes:,}"
        )
        if room.nbytes < result.nbytes:
            short.append(Fault("output-too-small", message))
        elif room.nbytes > result.nbytes and tensor.is_static and not padding:
            long.append(Fault("output-size", message, "pass padding=True to leave the rest unused"))
    if short:
        error = OutputTooSmall(*short)
        error.shapes = [getattr(result, "shape", ()) for result in results]
        raise error
    if long:
        raise UsageError(*long)
    return [
        y if room is None else _copy_into(y, room) for y, room in zip(results, rooms, strict=True)
    ]


def _room(tensor: Tensor, result: Array, buffer: Any) -> Array:
    """Where to write: the buffer itself if it has the result's type and shape, or its bytes."""

    def refusal(reason: str) -> UsageError:
        return UsageError.of(
            "output-buffer", f"the buffer for output {quote(tensor.name)} {reason}"
        )

    if not isinstance(result, np.ndarray):
        raise refusal("cannot hold a sequence, or an optional without a value")
    try:
        array = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, UINT8)
    except (TypeError, ValueError, BufferError):
        raise refusal("is neither an array nor a contiguous buffer") from None
    if not array.flags.writeable:
        raise refusal("is read-only")
    if array.dtype == result.dtype and array.shape == result.shape:
        return array
    if array.dtype not in (result.dtype, UINT8) or result.dtype.kind == "O":
        raise refusal(f"holds {array.dtype}, and the output is {result.dtype}")
    if not array.flags.c_contiguous:
        raise refusal(f"is not contiguous, so it must have the shape {listing(result.shape)}")
    return array.reshape(-1).view(UINT8)


def _copy_into(result: Array, room: Array) -> Array:
    if (room.dtype, room.shape) != (result.dtype, result.shape):
        room = room[: result.nbytes].view(result.dtype).reshape(result.shape)
    room[...] = result
    return room
