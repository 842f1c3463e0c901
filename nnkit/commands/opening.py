"""Open the model that a command line names."""

from nnkit.formats.load import load
from nnkit.formats.signatures import with_signature
from nnkit.graph.model import Model


def open_model(path: str, signature: str | None) -> Model:
    model = load(path)
    return model if signature is None else with_signature(model, signature)
