"""The graph that a writer gets, without the rest of `convert`."""

from nnkit.conversion.prepare import cleaned, typed_graph


def prepare(model, *, channels_last, shapes=None):
    return cleaned(typed_graph(model, shapes or {}, lenient=False), channels_last)
