"""The method of TensorFlow Lite Micro's MicroMutableOpResolver that adds each operator."""

from nnkit.targets.micro.kernels import DETECTION
from nnkit.targets.tflite_micro import TARGET

# The others are the operator's name in camel case: CONV_2D is added by AddConv2D.
_IRREGULAR = {
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    "custom.CIRCULAR_BUFFER": "AddCircularBuffer",
    "custom.TFLM_DECODE": "AddDecode",
    DETECTION: "AddDetectionPostprocess",
}
_SIGNAL = "custom.Signal"


def _method(kind: str) -> str:
    if kind.startswith(_SIGNAL):
        return f"Add{kind.removeprefix(_SIGNAL)}"
    return _IRREGULAR.get(kind) or f"Add{kind.title().replace('_', '')}"


ADD_METHODS = {kind: _method(kind) for kind in TARGET.kernels}
