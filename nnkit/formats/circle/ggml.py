"""GGML's block formats, which Circle has: 32 codes after their float16 scale, along each row."""

import numpy as np

from nnkit.graph.block_quantization import GGML_BLOCK
from nnkit.graph.dtypes import FLOAT16, INT8, UINT8, Array, dtype_named, stored_bits
from nnkit.graph.tensor import Constant, Tensor
from nnkit.support.disk_cache import digest
from nnkit.support.errors import NotSupported, RuleError

SCALE_BYTES = 2
HALF = GGML_BLOCK // 2  # in Q4_0, byte n holds the codes n and n + HALF, each plus 8
CODE_TYPES = {"GGML_Q4_0": "int4", "GGML_Q8_0": "int8"}


def encode_blocks(codes: Tensor, scales: Tensor) -> Tensor:
    """A tensor of the file, from int4 or int8 rows of whole blocks and their scales."""
    kind = next(kind for kind, name in CODE_TYPES.items() if name == codes.type.name)
    fields = np.ascontiguousarray(codes.data).view(UINT8).reshape(-1, GGML_BLOCK)
    if kind == "GGML_Q4_0":
        fields = (fields & 15) ^ 8
        fields = fields[:, :HALF] | fields[:, HALF:] << 4
    blocks = np.hstack([scales.data.astype("<f2").reshape(-1, 1).view(UINT8), fields])
    return Tensor(codes.name, None, codes.shape, constant=Constant(blocks.ravel()), kind=kind)


def decode_blocks(x: Tensor) -> tuple[Tensor, Tensor]:
    """The codes and the scales of a matrix of the file, each decoded on first use."""
    if x.constant is None or x.rank != 2:
        raise NotSupported(f"is supported on the type {x.kind} only for a constant matrix")
    dtype, (rows, depth) = dtype_named(CODE_TYPES[x.kind]), x.sizes
    width = SCALE_BYTES + GGML_BLOCK * stored_bits(dtype) // 8
    if depth % GGML_BLOCK or x.data.size != x.size // GGML_BLOCK * width:
        detail = f"{x.kind} takes {width} bytes for each {GGML_BLOCK} weights of a row"
        summary = f"has {x.data.size:,} bytes for {rows:,} rows of {depth:,} weights"
        raise RuleError("constant-size", summary, detail)
    blocks, key = x.data.reshape(-1, width), x.constant.key

    def codes() -> Array:
        fields = blocks[:, SCALE_BYTES:]
        if dtype != INT8:
            fields = np.hstack([fields & 15, fields >> 4]) ^ 8
        return np.ascontiguousarray(fields).view(dtype).reshape(rows, depth)

    def scales() -> Array:
        return np.ascontiguousarray(blocks[:, :SCALE_BYTES]).view("<f2").reshape(counts)

    counts = rows, depth // GGML_BLOCK
    return (
        Tensor(x.name, dtype, x.shape, constant=Constant(codes, digest(key, "codes"))),
        Tensor("", FLOAT16, counts, constant=Constant(scales, digest(key, "scales"))),
    )
