"""Convert a model: check, cut, prepare, encode, write beside the output, verify, rename."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from nnkit.conversion.advice import advise_fixed_sizes, note_lost_defaults
from nnkit.conversion.encode import Changes, copy_model, rebuild_model
from nnkit.conversion.extract import cut, type_inputs
from nnkit.conversion.output import C_ARRAY, OutputFile, files_of
from nnkit.conversion.quantize.accuracy import Accuracy, accuracy
from nnkit.conversion.quantize.calibrate import Progress
from nnkit.conversion.sample_inputs import Inputs, SampleInputs, values_by_input
from nnkit.conversion.target_checks import note_usual_target, require_target, runs_as_it_is
from nnkit.conversion.verify import Orders, Verification, in_layouts, require_runtime
from nnkit.conversion.verify import verify as verify_written
from nnkit.data.coerce import note_unused
from nnkit.data.pixel_options import Pixels
from nnkit.formats.encoded import Encoded
from nnkit.formats.load import Source, load
from nnkit.formats.variants import with_overrides, with_variant
from nnkit.graph.interface import Variant, note_idle_signature_names
from nnkit.graph.model import Model
from nnkit.graph.names import NamePair
from nnkit.graph.tensor import Tensor
from nnkit.runtime.open_device import check_choice
from nnkit.runtime.session import Session
from nnkit.support.errors import Error, InvalidModel, Unsupported, UsageError
from nnkit.support.files import partial_path
from nnkit.support.hints import Caller, as_argument, called_by, is_given, join_hints, option
from nnkit.support.log import note_no_effect
from nnkit.targets.names import find_target
from nnkit.validation.shape_args import Sizes, variant_for_shapes
from nnkit.validation.validate import Checked, Report, check

Names = str | Sequence[str]
NameRow = dict[str, str | None]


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
    accuracy: Accuracy | None  # what int8 or uint8 has cost; `verification` is then of the floats,
    # unless another runtime is the backend: then it is of the quantised file, there and on ref.
    # For each: its `name` as written, and the source's `tensor_name` and `signature_name`.
    inputs: list[NameRow] = field(default_factory=list)
    outputs: list[NameRow] = field(default_factory=list)


def convert(
    model: Source,
    out: str | os.PathLike[str],
    *,
    inputs: Inputs | None = None,
    target: str | None = None,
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
    signature_names: bool = False,
    lenient: bool = False,
    backend: str = "ref",
    device: int | str | None = None,
    threads: int | None = None,
    fallback: bool = True,
    progress: Progress | None = None,
) -> Conversion:
    """Write a model in the format that `out`'s suffix or `to` names, and verify the result.

    The keywords are the options of `nnkit convert`; `start` is its `--from`. `inputs` and `shapes`
    take the forms that `Session.run` and `validate` take. `backend`, `device`, `threads` and
    `fallback` say how the written model is run; the source always runs on "ref". A keyword that has
    no effect gets a note. `pixels` carries the command's image options, in a class that is not
    public: to choose how images are scaled from Python, calibrate on arrays in a .npz file.

    Any failure raises an `nnkit.Error`, and leaves `out` as it was.
    """
    with called_by(Caller({keyword: as_argument(keyword) for keyword in _KEYWORDS})):
        output = OutputFile.of(out, to)
        target = _implied_target(output, target)
        check_choice(backend, device, threads)
        changes = Changes(
            layout, opset, dtype, external_data, lenient=lenient, is_cut=bool(start or until)
        )
        changes = replace(changes, target=None if target is None else find_target(target))
        changes.check(output, has_samples=calibrate is not None)
        runtime = require_runtime(backend, output.family) if verify else ""
        loaded = load(model)
        sources = files_of(loaded)
        output.check(sources)
        part = select_part(loaded, signature, start, until, lenient, signature_names)
        fed, overridden = _fit_to_inputs(part, inputs, shapes, lenient, bool(start))
        checked = _require_valid(fed, lenient)
        sample_inputs = SampleInputs(checked, inputs, shapes, seed, lenient)
        samples = [] if calibrate is None else sample_inputs.calibrate_on(Path(calibrate), pixels)
        changes = replace(changes, shapes=sample_inputs.fixed_shapes(static), samples=samples)
        session = partial(
            Session,
            backend=backend,
            device=device,
            threads=threads,
            fallback=fallback,
            lenient=lenient,
        )
        verifier = partial(
            verify_written,
            atol=atol,
            rtol=rtol,
            lenient=lenient,
            open_written=session,
            runtime=runtime,
        )
        job = _Job(
            sources, part is loaded, checked, sample_inputs, verifier if verify else None, progress
        )
        done = job.write_and_verify(output, changes, on_runtime=bool(runtime))
        if not done.copied:
            note_lost_defaults(fed, overridden)
        if calibrate is None:
            note_unused(pixels, ())
            note_no_effect("nothing is calibrated", progress=progress)
        if all(x.is_static or x.is_container for x in fed.inputs):
            note_no_effect("every input has a fixed size already", static=static)
        has_seed = seed != 0 or is_given("seed")
        if not verify:
            note_no_effect(
                "the models are not run without verification",
                inputs=inputs is not None and not (static or start or overridden),
                seed=has_seed,
                atol=atol is not None,
                rtol=rtol is not None,
                backend=backend != "ref" or is_given("backend"),
                device=device is not None,
                threads=threads is not None,
                fallback=not fallback,
            )
        elif not sample_inputs.missing:
            note_no_effect("every input has a sample", seed=has_seed)
        return done


_KEYWORDS = list(convert.__kwdefaults__ or ())


def save(model: Source, path: str | os.PathLike[str], *, to: str | None = None) -> None:
    """Write a valid model in any format, without running it. `convert` also verifies the result."""
    convert(model, path, to=to, verify=False)


def _implied_target(output: OutputFile, target: str | None) -> str | None:
    if output.format != C_ARRAY:
        return target
    if target is not None and find_target(target).name != "tflite-micro":
        message = f"a C array is for tflite-micro, not for {target}"
        raise UsageError.of("usage", message, f"leave out {option('target')}")
    return "tflite-micro"


def _as_c_array(model: Model, output: OutputFile) -> Encoded:
    from nnkit.conversion.c_array import encode_c_array

    return encode_c_array(model, output.name, output.header.name if output.header else None)


def select_part(
    model: Model,
    signature: str | None,
    start: Names,
    until: Names,
    lenient: bool,
    signature_names: bool,
) -> Model:
    """Choose what to convert: the model itself, one of its signatures, or a part cut from it."""
    model = with_variant(model, Variant(signature, signature_names))
    if signature_names:
        note_idle_signature_names(model)
    starts, ends = ([names] if isinstance(names, str) else names for names in (start, until))
    return cut(_require_valid(model, lenient), starts, ends) if starts or ends else model


def _fit_to_inputs(
    part: Model, inputs: Inputs | None, shapes: Sizes | None, lenient: bool, has_new_inputs: bool
) -> tuple[Model, tuple[str, ...]]:
    """The variant of the part that takes these samples and sizes, and the defaults it overrides."""
    named = inputs if isinstance(inputs, Mapping) else {}
    given = [x.name for x in part.overridable if named.get(x.name) is not None]
    variant = variant_for_shapes(part, shapes, lenient).extend(overridden=given)
    model = with_variant(part, variant)
    if has_new_inputs:
        model = type_inputs(model, values_by_input(model, inputs), lenient)
    return model, variant.overridden


def _name_rows(written: list[Tensor], pairs: list[NamePair]) -> list[NameRow]:
    return [{"name": x.name, **names._asdict()} for x, names in zip(written, pairs, strict=False)]


def _require_valid(model: Model, lenient: bool) -> Checked:
    checked = check(model, lenient=lenient)
    if errors := Report(checked.faults).errors:
        raise InvalidModel(*errors)
    return checked


def _total_bytes(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


@dataclass(frozen=True)
class _Job:
    """One conversion's checked model, and how to verify what is written."""

    sources: list[Path]
    is_whole: bool  # the model is all that those files hold, so it may be copied
    checked: Checked
    sample_inputs: SampleInputs
    verifier: Callable[..., Verification] | None
    progress: Progress | None

    def write_and_verify(
        self, output: OutputFile, changes: Changes, on_runtime: bool
    ) -> Conversion:
        if not (self.verifier and changes.quantizes):
            return self.write(output, changes)
        # No tolerance tells a fault from what quantising loses, so the floats are verified first.
        with partial_path(Path(tempfile.gettempdir())) as path:
            floats = replace(changes, dtype=None, samples=(), target=None)
            # Another runtime is to judge the quantised file, and need not run the floats.
            on_ref = partial(self.verifier, open_written=None, runtime="")
            job = replace(self, verifier=on_ref) if on_runtime else self
            draft = OutputFile(path, output.family)
            verification = job.write(draft, floats, is_final=False).verification
        done = self.write(output, changes, on_runtime=on_runtime)
        return replace(done, verification=done.verification or verification)

    def write(
        self, output: OutputFile, changes: Changes, is_final: bool = True, on_runtime: bool = False
    ) -> Conversion:
        source, verification, loss = self.checked.model, None, None
        with output.staged(self.sources) as write:
            copy = copy_model(source, output, changes) if self.is_whole else None
            if copy and not runs_as_it_is(self.checked, changes.target, changes.lenient):
                copy = None
            files, layouts = (copy, {}) if copy else self._rebuild(output, changes)
            if not files.beside:
                reason = "the model has no weights large enough for a file of their own"
                note_no_effect(reason, external_data=changes.external_data)
            path, is_copy = write(files), copy is not None
            del files, copy  # from here on the weights are read from the file
            # A copy keeps the defaults that the samples override.
            written = with_overrides(load(path), [x.name for x in source.inputs])
            if changes.target:
                require_target(written, changes.target, changes.lenient)
            if self.verifier and changes.quantizes:
                samples = changes.samples or [self.sample_inputs.values()]
                loss = accuracy(source, written, samples, layouts, changes.lenient)
                if on_runtime:
                    sample = in_layouts(source, samples[0], layouts)
                    verification = self.verifier(written, written, sample)
            elif self.verifier:
                narrow = changes.dtype == "float16"
                verifier = partial(self.verifier, source, written, layouts=layouts, narrow=narrow)
                verification = self._verify_on_samples(verifier, changes, is_copy)
            if output.format == C_ARRAY:
                path = write(_as_c_array(written, output))
            if is_final and not changes.target:
                note_usual_target(written, changes.lenient)
            sizes = _total_bytes(path.parent.rglob("*")), _total_bytes(self.sources)
        kinds = dict(Counter(node.kind for graph in written.graphs for node in graph.walk()))
        inputs = _name_rows(written.inputs, source.input_names)
        outputs = _name_rows(written.outputs, source.output_names)
        return Conversion(
            output.path, output.format, *sizes, kinds, is_copy, verification, loss, inputs, outputs
        )

    def _rebuild(self, output: OutputFile, changes: Changes) -> tuple[Encoded, Orders]:
        try:
            return rebuild_model(self.checked, output, changes, self.progress)
        except Unsupported as error:
            given = {
                x: value.shape
                for x, value in self.sample_inputs.given.items()
                if not x.is_container
            }
            advise_fixed_sizes(
                error, self.checked, output, changes, self.sample_inputs.chosen | given
            )
            raise

    def _verify_on_samples(
        self, verifier: Callable[..., Verification], changes: Changes, is_copy: bool
    ) -> Verification:
        """Verify on the sample inputs. Random ones that do not suit stop all but a mere copy."""
        try:
            first = self.sample_inputs.values()
            if is_copy:  # it has the source's operators, so other calls would show nothing new
                return verifier(first)
            sizes = self.sample_inputs.other_sizes(first, changes.shapes)
            calls = self.sample_inputs.later_calls(first)
            return verifier(first, other_sizes=sizes, later_calls=calls)
        except (UsageError, InvalidModel) as error:
            if not self.sample_inputs.missing:
                raise
            fault = error.faults[0]
            if is_copy:
                return Verification(skipped=f"made-up inputs will not do: {fault.message}")
            hint = f"the verification needs inputs that suit the model: give {option('inputs')}"
            raise UsageError(replace(fault, hint=hint), *error.faults[1:]) from None
        except Error as error:
            if (fault := error.faults[0]).code == "outputs-differ" and self.sample_inputs.missing:
                cure = f"the inputs were made up, so try typical ones with {option('inputs')}"
                error.faults[0] = replace(fault, hint=join_hints(cure, fault.hint))
            raise
