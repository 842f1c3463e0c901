"""The samples of `nnkit devices --test`, as cases. Between them they run every kernel body."""

import tempfile
from pathlib import Path

import nnkit
from helpers.case import Case
from nnkit.analysis.kernel_test.worker import samples_for


class BuiltCase(Case):
    """A case whose model is in memory, and in no file format."""

    def load(self):
        return self.model

    def as_file(self):
        """Quantised tensors and Circle's own operators make it TFLite, and otherwise it is ONNX."""
        graph = self.model.graph
        is_quantized = any(tensor.quant for tensor in graph.tensors)
        is_circle = any(
            n.op.startswith("circle.") or "litert_rounding" in n.attrs for n in graph.nodes
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.tflite" if is_quantized or is_circle else "model.onnx")
            nnkit.save(self.model, path)
            return Case(path.read_bytes(), self.inputs)


def samples(gpu=False):
    return {name: BuiltCase(*sample) for name, sample in samples_for(gpu).items()}
