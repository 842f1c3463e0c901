"""Recognise the files that people take for models, and say what to do with each."""

import re

from nnkit.support.errors import InvalidModel
from nnkit.support.text import quote

_EXPORT_TORCH = "export the network with torch.onnx.export"
_EXPORT_KERAS = "export it with tf.lite.TFLiteConverter or model.export(..., format='onnx')"
_NOT_THE_MODEL = "the model comes first on the command line, then its inputs"

# A pattern for the file's first bytes, a code, what the file is, and the cure.
_KNOWN = [
    (rb"\s*\Z", "empty-file", "empty", "download or export it again"),
    (
        rb"version https://git-lfs",
        "lfs-pointer",
        "a Git LFS pointer, not the model that it points to",
        "run `git lfs pull` in its repository",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--)",
        "web-page",
        "a web page or other markup, not a model",
        "download the raw file, not the page that shows it; the site may need a login",
    ),
    (rb"GGUF", "foreign-file", "a GGUF file", "run it with llama.cpp, or get an ONNX export"),
    (rb"\x89HDF\r\n", "foreign-file", "an HDF5 file, as Keras saves", _EXPORT_KERAS),
    (
        rb"PK\x03\x04.*(data\.pkl|constants\.pkl|\.pt2)",
        "foreign-file",
        "a PyTorch file",
        _EXPORT_TORCH,
    ),
    (rb"PK\x03\x04.*(metadata\.json|\.weights\.h5)", "foreign-file", "a Keras file", _EXPORT_KERAS),
    (rb"PK\x03\x04.{26}[^\0]*\.npy", "foreign-file", "a NumPy archive", _NOT_THE_MODEL),
    (rb"PK\x03\x04|\x1f\x8b|.{257}ustar", "foreign-file", "an archive", "unpack it first"),
    (rb"\x80[\x02-\x05]", "foreign-file", "a pickle, as older PyTorch saves", _EXPORT_TORCH),
    (
        rb'.{4}\0{4}\{\s*"',
        "foreign-file",
        "a safetensors file, which holds weights and no graph",
        "load it in its framework and export the network to ONNX",
    ),
    (rb"\x93NUMPY", "foreign-file", "a NumPy array", _NOT_THE_MODEL),
    (rb"\x89PNG|\xff\xd8\xff", "foreign-file", "an image", _NOT_THE_MODEL),
    (
        rb".{4}ORTM",
        "foreign-file",
        "in onnxruntime's own format",
        "use the .onnx file it came from",
    ),
    (rb".{4}ET\d\d", "foreign-file", "an ExecuTorch program", _EXPORT_TORCH),
]


def refuse_known(data: memoryview, name: str) -> None:
    """Raise InvalidModel if the file is of a known kind that is no model for nnkit."""
    head = bytes(data[:4096])
    for pattern, code, what, hint in _KNOWN:
        if re.match(pattern, head, re.DOTALL):
            raise InvalidModel.of(code, f"{quote(name)} is {what}", hint)


def unrecognised(name: str) -> InvalidModel:
    return InvalidModel.of("foreign-file", f"{quote(name)} is not an ONNX, Circle or TFLite model")


def damaged(name: str, kind: str, detail: str) -> InvalidModel:
    message = f"{quote(name)} starts like {kind} model, but is cut short or damaged"
    hint = "download or export it again, and compare its size with the original's"
    return InvalidModel.of("damaged-file", message, hint, [detail])
