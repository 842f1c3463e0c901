"""Which files a model is read from, so that no command writes over one."""

from pathlib import Path

from nnkit.graph.model import Model
from nnkit.support.files import contained, model_folders, read_file


def files_of(model: Model) -> list[Path]:
    """The model's own file, with its external weights or the rest of its package."""
    path = model.path
    if path is None:
        return []
    if path.is_dir():
        return [path, *path.rglob("*")]
    if model.format != "onnx" or not path.is_file():
        return [path]
    from nnkit.formats.onnx.exporter.files import tensors_in
    from nnkit.formats.onnx.parse import parse

    tensors = tensors_in(parse(read_file(path), str(path))[0])
    names = {entry.value for x in tensors for entry in x.external_data if entry.key == "location"}
    folders = model_folders(path)
    return [path, *filter(None, (contained(str(name), *folders) for name in names))]
