"""What `nnkit run` does. It needs no typer, so that a plain command line starts quickly."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nnkit.commands import feeding, results, terminal
from nnkit.commands.destination import Destination
from nnkit.runtime.session import Session

if TYPE_CHECKING:
    from nnkit.analysis.differences import Difference
    from nnkit.graph.model import Model
    from nnkit.graph.tensor import Tensor


def run(
    model_path: str,
    *,
    inputs: Sequence[str] = (),
    random: bool = False,
    output: str | None = None,
    tensor: Sequence[str] = (),
    top: int | None = None,
    expect: Sequence[str] = (),
    atol: float | None = None,
    rtol: float | None = None,
    shape: Sequence[str] = (),
    seed: int = 0,
    padding: bool = False,
    signature: str | None = None,
    backend: str = "cpu",
    device: str | None = None,
    threads: int | None = None,
    no_fallback: bool = False,
    lenient: bool = False,
    as_json: bool = False,
) -> int:
    """The keywords are the command's options. Returns the exit code."""
    source: str | Model = model_path
    if tensor:
        from nnkit.analysis.intermediates import select_tensors, with_outputs
        from nnkit.formats.load import load
        from nnkit.formats.signatures import with_signature

        model = with_signature(load(model_path), signature)
        source, signature = with_outputs(model, select_tensors(model, tensor)), None
    session = Session(
        source,
        backend,
        device=device,
        threads=threads,
        fallback=not no_fallback,
        lenient=lenient,
        signature=signature,
    )
    model = session.model
    given = feeding.gather(inputs, model.inputs, model.inputs_by_name(), "input")
    wanted = feeding.gather(expect, model.outputs, {y.name: y for y in model.outputs}, "output")
    read = [*filter(None, [model.path]), *given.files, *wanted.files]
    destination = None if output is None else Destination(output, len(model.outputs), read, as_json)
    values = feeding.call_inputs(
        model, given, shape, random_seed=seed if random else None, padding=padding, lenient=lenient
    )
    outputs = session.run(values)
    arrays = results.named_arrays(model.outputs, outputs)
    if destination:
        destination.write(arrays)
    checks = _compared(dict(zip(model.outputs, outputs, strict=True)), wanted.values, atol, rtol)
    ok = all(difference.ok for _, difference in checks)
    if as_json:
        terminal.write_json(
            ok,
            backend=backend,
            device=session.device_name,
            fallbacks=session.fallbacks,
            outputs=[
                results.output_row(name, y, not (destination or top), top)
                for name, y in arrays.items()
            ],
            expected=[{"name": name, **vars(difference)} for name, difference in checks],
        )
        return 0 if ok else 1
    if top and output != "-":
        results.show_top(arrays, top)
    elif not destination:
        results.show_outputs(arrays)
    for name, difference in checks:
        verdict = ("matches", "green") if difference.ok else ("differs", "bold red")
        terminal.write(
            f"{name} ", verdict, f": {difference.summary}", to=sys.stderr if output == "-" else None
        )
    return 0 if ok else 1


def _compared(
    outputs: dict[Tensor, Any], expected: dict[Tensor, Any], atol: float | None, rtol: float | None
) -> list[tuple[str, Difference]]:
    import numpy as np

    from nnkit.analysis.differences import compare_arrays
    from nnkit.support.errors import UsageError
    from nnkit.support.text import quote

    checks = []
    for tensor, value in expected.items():
        found = outputs[tensor]
        try:
            if isinstance(value, memoryview):
                value = np.frombuffer(value, found.dtype).reshape(found.shape)
            checks.append(
                (tensor.name, compare_arrays(np.asarray(found), np.asarray(value), atol, rtol))
            )
        except ValueError:
            message = f"what is expected of output {quote(tensor.name)} is no array of its size"
            raise UsageError.of("array-file", message) from None
    return checks
