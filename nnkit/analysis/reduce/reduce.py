"""`reduce`: shrink a model to the fewest operators that still show a fault."""

import os
from pathlib import Path

from nnkit.analysis.compare.compare import Tolerance
from nnkit.analysis.reduce.probes import BackendProbe, CommandProbe, Probe
from nnkit.analysis.reduce.reduction import Progress, Reduction, reduce_model
from nnkit.data.pixel_options import Channels, pixels_from
from nnkit.data.read_inputs import Inputs, model_and_inputs
from nnkit.formats.custom_ops import Ops, load_ops, note_idle_ops, ops_files, with_ops
from nnkit.formats.load import Source, load
from nnkit.formats.model_files import files_of
from nnkit.formats.signatures import with_signature
from nnkit.graph.model import Model
from nnkit.runtime.open_device import Backends, session_options, two_backends
from nnkit.runtime.runnable import require_runnable_on
from nnkit.support.errors import InvalidModel, UsageError
from nnkit.support.files import check_output_file
from nnkit.support.hints import advise_value, option, worded_for_caller
from nnkit.support.log import note_no_effect
from nnkit.support.text import quote
from nnkit.validation.shape_args import Sizes


@worded_for_caller
def reduce(
    model: Source,
    out: str | os.PathLike[str],
    inputs: Inputs = None,
    *,
    backend: Backends | None = None,
    check: str | None = None,
    random: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    shapes: Sizes | None = None,
    seed: int = 0,
    padding: bool = False,
    mean: Channels = None,
    std: Channels = None,
    pixel_range: int | str | None = None,
    bgr: bool = False,
    signature: str | None = None,
    device: int | str | None = None,
    threads: int | None = None,
    fallback: bool = True,
    lenient: bool = False,
    ops: Ops = None,
    progress: Progress | None = None,
) -> Reduction:
    """Write to `out` the fewest operators that still show a fault, and their inputs beside it.

    inputs    As for `compare`.
    backend   Two that differ, or of which one fails, as "A,B" or a list.
    check     Or a shell command that fails. It gets the model last, or at {model} and {inputs}.
    progress  Is called with each trial's number, its operator count, and whether the fault showed.

    The other keywords are the options of `nnkit reduce`. If the whole model shows no fault, it
    raises an `nnkit.Error` with the code `no-fault`.
    """
    if (backend is None) == (check is None):
        hint = advise_value("backend", "A,B", "give {} for two backends that differ")
        hint += f", or {option('check')} with a command that fails"
        raise UsageError.of("usage", "reduce needs exactly one way to see the fault", hint)
    definitions = load_ops(ops)
    probe: Probe
    if check is None:
        backends = two_backends(backend)
        chosen = session_options(backends, device, threads, fallback)
        sessions = {name: {**each, "lenient": lenient} for name, each in chosen.items()}
        flags = _flags(
            backend=",".join(backends),
            atol=atol,
            rtol=rtol,
            device=device,
            threads=threads,
            no_fallback=not fallback,
            lenient=lenient,
        )
        for file in ops_files(ops) or ([Path("FILE")] if definitions else []):
            flags += ["--ops", str(file)]
        probe = BackendProbe(backends, sessions, Tolerance(atol, rtol), flags, definitions)
    else:
        probe = CommandProbe(check)
        note_no_effect(
            f"the command of {option('check')} does the judging",
            atol=atol is not None,
            rtol=rtol is not None,
            device=device is not None,
            threads=threads is not None,
            fallback=not fallback,
        )
    pixels = pixels_from(mean, std, pixel_range, bgr)
    model = with_signature(with_ops(load(model), definitions), signature)
    note_idle_ops(model)
    sources = [*files_of(model), *ops_files(ops)]
    _check_out(Path(out), model, sources)
    if probe.backends:
        require_runnable_on(model, probe.backends, lenient)
    elif damage := [fault for fault in model.faults if fault.severity == "error"]:
        raise InvalidModel(*damage)  # any other fault may be the very one to reduce
    model, values, files = model_and_inputs(
        model,
        inputs,
        shapes,
        random=random,
        seed=seed,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
    )
    protected, progress = [*sources, *files], progress or (lambda *_: None)
    return reduce_model(
        model, values, Path(out), probe, lenient=lenient, protected=protected, progress=progress
    )


def _flags(**options: object) -> list[str]:
    """The options as words of the command that shows the fault again."""
    words = []
    for name, value in options.items():
        if value is not None and value is not False:
            words.append(f"--{name.replace('_', '-')}")
            words += [] if value is True else [str(value)]
    return words


def _check_out(out: Path, model: Model, sources: list[Path]) -> None:
    """Refuse what could not be written, before any work is done."""
    if model.format == "nnkit":
        message = "the reduced model keeps its format, and a GraphBuilder's model has none"
        raise UsageError.of("usage", message, "write it with nnkit.save, and reduce that file")
    suffix = f".{model.format}"
    if out.suffix.lower() != suffix:
        message = f"the reduced model keeps its format, so {quote(out)} must end in {suffix}"
        raise UsageError.of("usage", message, "a converted model might not show the fault")
    check_output_file(out, sources)
