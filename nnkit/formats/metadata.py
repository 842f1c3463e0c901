"""Keep the metadata that still holds once a model is rebuilt, and say what is dropped."""

import re
from collections.abc import Iterable, Sequence

from nnkit.formats.circle.attachments import attached_names
from nnkit.formats.circle.read import StoredModel, read_circle, read_metadata
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.support.log import note
from nnkit.support.text import quote, series

# What MediaPipe and the Task library read. It describes each input and output by its position, and
# names the attached files. It says nothing of the operators between them.
TASK_METADATA = "TFLITE_METADATA"

# What an earlier converter wrote about its own operators. These would mislead, and are not missed.
_STAMPS = re.compile("ONE_.*|min_runtime_version|CONVERSION_METADATA")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_NOT_TEXT = "it is binary, and may refer to tensors or operators that the new file lacks"


def metadata_for_onnx(source: Model) -> dict[str, str]:
    """The entries of a model that is rebuilt as ONNX."""
    if not isinstance(source, StoredModel) or source.data is None:
        return source.metadata
    texts = {name: _as_text(value) for name, value in _stored_entries(source.data).items()}
    binary = [name for name, value in texts.items() if value is None]
    _note_dropped(binary, attached_names(source.data), "ONNX holds only metadata that is text")
    return {name: value for name, value in texts.items() if value is not None}


def metadata_for_flatbuffer(
    source: Model, written: Graph
) -> tuple[dict[str, bytes], memoryview | None]:
    """The entries of a model that is rebuilt as Circle or TFLite, with the graph `written`.

    Also returns the file whose attachments it keeps, if any.
    """
    if not isinstance(source, StoredModel) or source.data is None:
        return _from_text(source), None
    entries, files = _stored_entries(source.data), attached_names(source.data)
    binary = [name for name in entries if name != TASK_METADATA and _as_text(entries[name]) is None]
    _note_dropped(binary, (), _NOT_TEXT)
    kept = {name: value for name, value in entries.items() if name not in binary}
    described = [TASK_METADATA] if TASK_METADATA in kept else []
    if (described or files) and (change := _interface_change(source.data, source, written)):
        _note_dropped(described, files, change)
        return {name: value for name, value in kept.items() if name not in described}, None
    return kept, source.data


def _stored_entries(data: memoryview) -> dict[str, bytes]:
    return {name: v for name, v in read_metadata(data).items() if not _STAMPS.fullmatch(name)}


def _from_text(source: Model) -> dict[str, bytes]:
    """The entries of an ONNX model, but for those whose names mean something else to a runtime."""
    texts = {name: value for name, value in source.metadata.items() if not _STAMPS.fullmatch(name)}
    if texts.pop(TASK_METADATA, None) is not None:
        _note_dropped([TASK_METADATA], (), "it is text, and its readers expect a flatbuffer")
    return {name: value.encode(errors="backslashreplace") for name, value in texts.items()}


def _as_text(value: bytes) -> str | None:
    try:
        found = value.rstrip(b"\0").decode()
    except UnicodeDecodeError:
        return None
    return None if _CONTROL.search(found) else found


def _note_dropped(entries: Iterable[str], files: Sequence[str], reason: str) -> None:
    lost = [f"the metadata {quote(name)}" for name in entries]
    lost += [f"the attached file {quote(name)}" for name in files]
    if lost:
        note(f"dropped {series(lost, most=6)}: {reason}")


def _interface_change(data: memoryview, source: Model, written: Graph) -> str:
    """How the written inputs and outputs differ from those of the file `data`, or "" if not.

    `source` is the part of that file which was converted, perhaps under other names.
    """
    original = read_circle(data, "")
    if source.graph.name != original.graph.name:
        return "another subgraph than the first was converted"
    for noun, before, names, after in (
        ("input", original.inputs, source.input_names, written.inputs),
        ("output", original.outputs, source.output_names, written.outputs),
    ):
        own, chosen = [x.name for x in before], [pair.tensor_name for pair in names]
        if own != chosen or len(before) != len(after):
            is_reordered = sorted(own) == sorted(chosen) and len(before) == len(after)
            return f"the model has {'reordered' if is_reordered else 'other'} {noun}s now"
        for old, new in zip(before, after, strict=True):
            if not _keeps_its_form(old, new):
                return f"{noun} {quote(old.name)} was {_form(old)}, and is now {_form(new)}"
    return ""


def _keeps_its_form(old: Tensor, new: Tensor) -> bool:
    """Whether a tensor has the same type and sizes. A dynamic dimension may have been fixed."""
    if old.dtype != new.dtype or old.quant != new.quant:
        return False
    if old.shape is None or new.shape is None:
        return True
    pairs = zip(old.shape, new.shape, strict=False)
    differ = (isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return old.rank == new.rank and not any(differ)


def _form(x: Tensor) -> str:
    return f"{x.type_text} with {x.quant}" if x.quant else x.type_text
