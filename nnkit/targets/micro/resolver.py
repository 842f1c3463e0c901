"""The method of TensorFlow Lite Micro's MicroMutableOpResolver that adds each operator."""

from nnkit.targets.micro.kernels import DETECTION, KERNELS

# The others are the operator's name in camel case: CONV_2D is added by AddConv2D.
_IRREGULAR = {
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    "custom.CIRCULAR_BUFFER": "AddCircularBuffer",
    DETECTION: "AddDetectionPostprocess",
}
ADD_METHODS = {
    kind: _IRREGULAR.get(kind) or "Add" + kind.title().replace("_", "") for kind in KERNELS
}
