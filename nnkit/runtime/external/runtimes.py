"""What nnkit needs to know of each runtime in order to start it. None is imported for this."""

from importlib.util import find_spec
from typing import NamedTuple

from nnkit.support.errors import Unsupported
from nnkit.support.hints import advise_value, join_hints
from nnkit.support.text import series

_FORMAT_NAMES = {"onnx": "ONNX", "circle": "Circle", "tflite": "TFLite"}


class Runtime(NamedTuple):
    name: str  # of the backend, and of nnkit's extra
    title: str
    package: str
    module: str
    formats: tuple[str, ...]
    has_threads: bool = True
    has_signatures: bool = False  # it can run any of them, with one state

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    @property
    def version(self) -> str:
        from importlib import metadata

        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:  # a build of one's own, or a package such as -gpu
            return ""

    @property
    def label(self) -> str:
        return f"{self.title} {self.version}".strip()

    @property
    def install_hint(self) -> str:
        return f"pip install {self.package}, or install nnkit with its extra [{self.name}]"

    @property
    def formats_text(self) -> str:
        return series(_FORMAT_NAMES[name] for name in self.formats)

    def require_installed(self) -> None:
        if not self.is_installed:
            message = f"the backend {self.name} needs {self.package}, which is not installed"
            raise Unsupported.of("no-runtime", message, self.install_hint)

    def require_format(self, format: str, cure: str = "") -> None:
        """Raise Unsupported unless the runtime reads files of this format."""
        if format in self.formats:
            return
        found = f"not {_FORMAT_NAMES[format]}" if format in _FORMAT_NAMES else "and this is no file"
        message = f"{self.title} runs {self.formats_text} files, {found}"
        others = [each.name for each in RUNTIMES.values() if format in each.formats]
        hint = join_hints(
            cure or f"convert the model to a .{self.formats[0]} file",
            advise_value("backend", others[0], "use {}") if others else "",
            separator=", or ",
        )
        raise Unsupported.of("runtime-format", message, hint)


RUNTIMES = {
    each.name: each
    for each in (
        Runtime("onnxruntime", "onnxruntime", "onnxruntime", "onnxruntime", ("onnx",)),
        Runtime(
            "litert", "LiteRT", "ai-edge-litert", "ai_edge_litert", ("tflite",), has_signatures=True
        ),
        Runtime("onert", "onert", "onert", "onert", ("circle", "tflite")),
        Runtime(
            "tflite-micro",
            "TensorFlow Lite Micro",
            "tflite-micro",
            "tflite_micro",
            ("tflite",),
            has_threads=False,
        ),
    )
}
