"""When to prefer a form that XNNPACK, LiteRT's default delegate, can run.

Each operator that it lacks splits the model, and runs on a slower kernel and one thread.
"""

from nnkit.formats.circle.exporter.writer import CircleWriter
from nnkit.graph.dtypes import FLOAT32, INT8, UINT8
from nnkit.graph.tensor import Tensor

MAX_DELEGATED_AXES = 6  # it takes on operators with more, and then fails
MAX_JOINED = 8  # parts of a CONCATENATION that stands for another operator


def suits_xnnpack(w: CircleWriter, x: Tensor) -> bool:
    """Whether the file is for LiteRT, and XNNPACK takes the tensor's type."""
    if x.quant is not None:
        return w.job.tflite and x.dtype in (INT8, UINT8) and not x.quant.per_channel
    return w.job.tflite and x.dtype == FLOAT32
