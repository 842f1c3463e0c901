"""Convert a model: check, cut, prepare, encode, write beside the target, verify, rename."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nnkit.conversion.accuracy import Accuracy, accuracy
from nnkit.conversion.calibration import Progress
from nnkit.conversion.cut import cut
from nnkit.conversion.encode import Changes, copied, rebuilt
from nnkit.conversion.target import Target, files_of
from nnkit.conversion.trial import Inputs, Trial
from nnkit.conversion.verify import Verification
from nnkit.conversion.verify import verify as verify_written
from nnkit.formats.load import Source, load
from nnkit.formats.pixels import Pixels
from nnkit.formats.signatures import with_signature
from nnkit.graph.model import Model
from nnkit.runtime.backends import check_choice
from nnkit.runtime.session import Session
from nnkit.support.errors import InvalidModel, UsageError
from nnkit.support.files import partial_path
from nnkit.validation.shapes import Sizes
from nnkit.validation.validate import Checked, Report, check

Names = str | Sequence[str]


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote."""

    path: Path | None  # None: standard output
    format: str
    size: int  # in bytes, of all its files
    source_size: int  # the same; 0 if it came from no file
    operators: dict[str, int]  # how many of each kind, in the written format's own words
    copied: bool  # it is the source as it was, with nothing folded or left out
    verification: Verification | None  # None if it was turned off
    accuracy: Accuracy | None  # what int8 or uint8 has cost; `verification` is then of the floats


def convert(
    model: Source,
    out: str | os.PathLike[str],
    *,
    inputs: Inputs | None = None,
    shapes: Sizes | None = None,
    static: bool = False,
    layout: str | None = None,
    opset: int | None = None,
    dtype: str | None = None,
    calibrate: str | os.PathLike[str] | None = None,
    pixels: Pixels | None = None,
    verify: bool = True,
    start: Names = (),
    until: Names = (),
    to: str | None = None,
    external_data: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    seed: int = 0,
    signature: str | None = None,
    lenient: bool = False,
    backend: str = "ref",
    device: int | str | None = None,
    threads: int | None = None,
    fallback: bool = True,
    progress: Progress | None = None,
) -> Conversion:
    """Write a model in the format that `out`'s suffix or `to` names, and prove the result.

    The keywords are the options of `nnkit convert`; `start` is its `--from`. `inputs` and `shapes`
    take the forms that `Session.run` and `validate` take. `backend`, `device`, `threads` and
    `fallback` say how the written model is run; the source always runs on "ref". `pixels` says how
    the images in `calibrate` are scaled.

    Any failure raises an `nnkit.Error`, and leaves `out` as it was.
    """
    target = Target.of(out, to)
    check_choice(backend, device, threads)
    changes = Changes(layout, opset, dtype, external_data, lenient=lenient)
    changes.check(target, has_samples=calibrate is not None)
    whole = load(model)
    sources = files_of(whole)
    target.check(sources)
    checked = _valid(part_of(whole, signature, start, until, lenient), lenient)
    trial = Trial(checked, inputs, shapes, seed, lenient)
    samples = [] if calibrate is None else trial.calibrate_on(Path(calibrate), pixels)
    changes = replace(changes, shapes=trial.fixed_shapes(static), samples=samples)
    session = partial(
        Session, backend=backend, device=device, threads=threads, fallback=fallback, lenient=lenient
    )
    prove = partial(verify_written, atol=atol, rtol=rtol, lenient=lenient, open_written=session)
    job = _Job(sources, checked.model is whole, checked, trial, prove if verify else None, progress)
    if not (verify and changes.quantizes):
        return job.write(target, changes)
    # No tolerance tells a fault from what quantising loses, so the float model is proved first.
    with partial_path(Path(tempfile.gettempdir())) as path:
        floats = replace(changes, dtype=None, samples=())
        proof = job.write(Target(path, target.family), floats).verification
    return replace(job.write(target, changes), verification=proof)


def save(model: Source, path: str | os.PathLike[str], *, to: str | None = None) -> None:
    """Write a valid model in any format, without running it. `convert` also proves the result."""
    convert(model, path, to=to, verify=False)


def part_of(
    model: Model, signature: str | None, start: Names, until: Names, lenient: bool
) -> Model:
    """What there is to convert: the model itself, one of its signatures, or a part cut from it."""
    model = with_signature(model, signature)
    starts, ends = ([names] if isinstance(names, str) else names for names in (start, until))
    return cut(_valid(model, lenient), starts, ends) if starts or ends else model


def _valid(model: Model, lenient: bool) -> Checked:
    checked = check(model, lenient=lenient)
    if errors := Report(checked.faults).errors:
        raise InvalidModel(*errors)
    return checked


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


@dataclass(frozen=True)
class _Job:
    sources: list[Path]
    is_whole: bool  # the model is all that those files hold, so it may be copied
    checked: Checked
    trial: Trial
    prove: Callable[..., Verification] | None
    progress: Progress | None

    def write(self, target: Target, changes: Changes) -> Conversion:
        source, verification, loss = self.checked.model, None, None
        with target.staged(self.sources) as write:
            copy = copied(source, target, changes) if self.is_whole else None
            files, layouts = (
                (copy, {}) if copy else rebuilt(self.checked, target, changes, self.progress)
            )
            path, is_copy = write(files), copy is not None
            del files, copy  # from here on the weights are read from the file
            written = load(path)
            if self.prove and changes.quantizes:
                loss = accuracy(source, written, changes.samples, layouts, changes.lenient)
            elif self.prove:
                narrow = changes.dtype == "float16"
                prove = partial(self.prove, source, written, layouts=layouts, narrow=narrow)
                verification = self._tried(prove, is_copy)
            sizes = _size(path.parent.rglob("*")), _size(self.sources)
        kinds = dict(Counter(node.kind for graph in written.graphs for node in graph.walk()))
        return Conversion(target.path, target.format, *sizes, kinds, is_copy, verification, loss)

    def _tried(self, prove: Callable[[list[Any]], Verification], is_copy: bool) -> Verification:
        """Made-up inputs may not suit a model. That stops a conversion, but not a mere copy."""
        try:
            return prove(self.trial.values())
        except (UsageError, InvalidModel) as error:
            if not self.trial.missing:
                raise
            first = error.faults[0]
            if is_copy:
                return Verification(skipped=f"made-up inputs will not do: {first.message}")
            hint = "the verification needs inputs that suit the model: give them with --input"
            raise UsageError(replace(first, hint=hint), *error.faults[1:]) from None
