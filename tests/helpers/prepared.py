"""The graph that a writer gets, without the rest of `convert`."""

from nnkit.conversion.prepare import clean_up, typed_graph


def prepare(model, *, channels_last, shapes=None):
    return clean_up(typed_graph(model, shapes or {}, lenient=False), channels_last)
