"""Check the choice of a backend, and open its device. Only this module goes by their names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from nnkit.kernels.names import COMPILED_BACKENDS, check_backend
from nnkit.support.errors import Unsupported, UsageError
from nnkit.support.fork_safety import require_own_opencl
from nnkit.support.hints import EXTERNAL_BACKENDS, option
from nnkit.support.host import usable_cores
from nnkit.support.log import note_no_effect, note_once
from nnkit.support.text import quote, series, suggestion

if TYPE_CHECKING:
    from nnkit.kernels.device import Device

Backends: TypeAlias = str | Sequence[str]  # text has commas between them

MAX_THREADS = 1024
_RUNTIME_ALIASES = {
    "ort": "onnxruntime",
    "onnx": "onnxruntime",
    "tflite": "litert",
    "tflm": "tflite-micro",
    "circle": "onert",
}


def check_choice(backend: str, device: int | str | None = None, threads: int | None = None) -> None:
    """Raise UsageError unless the options are valid, and suit each other."""
    if backend not in EXTERNAL_BACKENDS:
        _check_own_backend(backend)
    if device is not None and backend != "cl":
        message = f"a device can be chosen only for the backend cl, not for {backend}"
        raise UsageError.of(
            "usage", message, f"choose that backend, or leave out {option('device')}"
        )
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
        raise UsageError.of("usage", f"the thread count must be 1 to {MAX_THREADS}, not {threads}")


def _check_own_backend(backend: str) -> None:
    try:
        check_backend(backend)
    except UsageError as error:
        fault, word = error.faults[0], str(backend).lower()
        hint = f"{fault.hint}, or the runtime {series(EXTERNAL_BACKENDS, 'or')}"
        if not hint.startswith("did you mean"):
            hint = suggestion(_RUNTIME_ALIASES.get(word, word), EXTERNAL_BACKENDS) + hint
        raise UsageError.of(fault.code, fault.message, hint) from None


def backend_names(chosen: Backends) -> list[str]:
    text = chosen if isinstance(chosen, str) else ",".join(map(str, chosen))
    return [name.strip() for name in text.split(",")]


def two_backends(chosen: Backends | None, two_models: bool = False) -> list[str]:
    """The backends of two runs. A single one is held against ref, or runs both of two models."""
    names = backend_names(chosen or ("ref" if two_models else "cpu"))
    if len(names) > 2:
        raise UsageError.of("usage", f"this command takes two backends, not {quote(chosen)}")
    return names if len(names) == 2 else [names[0] if two_models else "ref", names[0]]


def note_idle_choices(backends: Collection[str], threads: int | None, fallback: bool) -> None:
    """Tell of the options that none of these backends reads."""
    if set(backends) == {"ref"}:
        reason = "the backend ref computes everything in NumPy"
        note_no_effect(reason, threads=threads is not None, fallback=not fallback)
    elif not any(name in COMPILED_BACKENDS for name in backends):
        note_no_effect("another runtime has no fallback to NumPy", fallback=not fallback)
        if {"ref", "tflite-micro"}.issuperset(backends):
            note_no_effect("TensorFlow Lite Micro has one thread", threads=threads is not None)


def session_options(
    backends: Collection[str], device: int | str | None, threads: int | None, fallback: bool
) -> dict[str, dict[str, Any]]:
    """For backends that run side by side, the keywords of each one's session.

    An option that one of them reads is kept from the others.
    """
    found: dict[str, dict[str, Any]] = {}
    for name in backends:
        its_device = None if name != "cl" and "cl" in backends else device
        check_choice(name, its_device, threads)
        found[name] = {"backend": name, "device": its_device}
        if name not in ("ref", "tflite-micro"):
            found[name]["threads"] = threads
        if name in COMPILED_BACKENDS:
            found[name]["fallback"] = fallback
    note_idle_choices(backends, threads, fallback)
    return found


def open_device(
    backend: str, device: int | str | None, threads: int | None, fallback: bool
) -> Device[Any] | None:
    """Open a backend's device. The result is None where NumPy is to do the work."""
    if backend == "cl":
        require_own_opencl()
        from nnkit.kernels.opencl.choice import choose_device
        from nnkit.kernels.opencl.device import OpenClDevice

        return OpenClDevice(choose_device(device), threads)
    if backend == "ref":
        return None
    try:
        return open_cpu(threads)
    except Unsupported as error:
        fall_back_to_numpy(error, fallback)
        return None


def fall_back_to_numpy(error: Unsupported, allowed: bool) -> None:
    """Tell the user that `cpu` has no kernels, or raise the error that says why."""
    from nnkit.kernels.cpu.cc import COMPILER_HINT

    if not allowed:
        raise error
    note_once(f"{error.faults[0].message}, so the cpu backend uses NumPy; {COMPILER_HINT}")


def while_warming_up(backend: str, job: Callable[[], object]) -> None:
    """Do a job, while another core compiles the backend's thread pool if the cache lacks that."""
    from nnkit.support.parallel import in_parallel

    def warm_up() -> None:
        with suppress(Unsupported):  # `open_device` reports it
            open_cpu(1)

    in_parallel([job, warm_up] if backend == "cpu" else [job], 2)


def open_cpu(threads: int | None = None) -> Device[Any]:
    from nnkit.kernels.cpu.cc import find_compiler, no_compiler
    from nnkit.kernels.cpu.device import CpuDevice

    if (compiler := find_compiler()) is None:
        raise no_compiler()
    return CpuDevice(compiler, threads or usable_cores())
