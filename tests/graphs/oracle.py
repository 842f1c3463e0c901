"""Run onnxruntime and LiteRT in a child process, since odd sizes can crash them."""

import multiprocessing
import os
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache

from helpers import oracles


class Refused(Exception):
    """The oracle has no answer, or none that the specification settles."""


def answers(model, calls):
    """The outputs of each call, from the runtime of the model's format."""
    try:
        return _child().submit(_run, model, calls).result()
    except BrokenExecutor:
        _child.cache_clear()
        raise Refused("the runtime crashed") from None


@cache
def _child():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "onnxruntime", "ai_edge_litert.interpreter"])
    return ProcessPoolExecutor(1, context, initializer=_silence)


def _silence():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _run(model, calls):
    try:
        return [oracles.run(model, inputs) for inputs in calls]
    except Exception as error:
        raise Refused(str(error)) from None
