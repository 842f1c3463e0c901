"""Write one conversion's file beside its place, check it there, and move it in."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nnkit.conversion.advice import advise_fixed_sizes
from nnkit.conversion.edits.reference import Reference
from nnkit.conversion.encode import Changes, copy_model, rebuild_model
from nnkit.conversion.output import C_ARRAY, OutputFile
from nnkit.conversion.result import Conversion, NameRow
from nnkit.conversion.sample_inputs import SampleInputs
from nnkit.conversion.target_checks import (
    note_saturation,
    note_usual_target,
    require_target,
    runs_as_it_is,
)
from nnkit.conversion.verify import Verification
from nnkit.formats.encoded import Encoded
from nnkit.formats.load import load
from nnkit.formats.variants import with_overrides
from nnkit.graph.model import Model
from nnkit.graph.names import NamePair
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import Error, InvalidModel, Unsupported, UsageError
from nnkit.support.hints import join_hints, option
from nnkit.support.log import holding, note_no_effect
from nnkit.validation.validate import Checked

Write = Callable[[Encoded], Path]  # as `OutputFile.staged` gives it


@dataclass(frozen=True)
class Job:
    """One conversion's checked model, where it goes, and how to verify what is written."""

    sources: list[Path]
    is_whole: bool  # the model is all that those files hold, so it may be copied
    checked: Checked
    sample_inputs: SampleInputs
    verifier: Callable[..., Verification] | None
    output: OutputFile
    changes: Changes

    def convert(self, is_draft: bool = False) -> Conversion:
        """Write the model without quantising it. A draft's export gives no notes."""
        source, changes, verification = self.checked.model, self.changes, None
        with self.output.staged(self.sources) as write:
            with holding() if is_draft else nullcontext():
                decomposes = any(op.decompose for op in self.checked.defined.values())
                may_copy = self.is_whole and not decomposes
                copy = copy_model(source, self.output, changes) if may_copy else None
                if copy and not runs_as_it_is(self.checked, changes.target, changes.lenient):
                    copy = None
                with self.advising():
                    files, reference = (
                        (copy, Reference(changes.edits.renaming.apply(source)))
                        if copy
                        else rebuild_model(self.checked, self.output, changes)
                    )
            is_copy, (path, written) = copy is not None, self.write_and_load(write, files)
            del files, copy  # from here on the weights are read from the file
            if self.verifier:
                narrow = changes.precision.dtype == "float16"
                verifier = partial(self.verifier, reference, written, narrow=narrow)
                verification = self._verify_on_samples(verifier, is_copy)
            with holding() if is_draft else nullcontext():
                return replace(
                    self.finish(write, path, written), copied=is_copy, verification=verification
                )

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Add a hint to each refusal in the block that fixed sizes would cure."""
        try:
            yield
        except Unsupported as error:
            samples = self.sample_inputs
            given = {x: value.shape for x, value in samples.given.items() if not x.is_container}
            advise_fixed_sizes(
                error, self.checked, self.output, self.changes, samples.chosen | given
            )
            raise

    def write_and_load(self, write: Write, files: Encoded) -> tuple[Path, Model]:
        """Stage the files and read the model back. Raises Unsupported unless the target runs it."""
        if not files.beside:
            reason = "the model has no weights large enough for a file of their own"
            note_no_effect(reason, external_data=self.changes.external_data)
        path = write(files)
        # A copy keeps the defaults that the samples override.
        names = map(self.changes.edits.renaming.name_of, self.checked.model.inputs)
        written = with_overrides(load(path), list(names))
        written.ops = {op.name: op for op in self.checked.defined.values() if op.compute}
        if self.changes.target:
            require_target(written, self.changes.target, self.changes.lenient)
        return path, written

    def finish(self, write: Write, path: Path, written: Model) -> Conversion:
        """Give the staged model its last form, and describe it."""
        source, output = self.checked.model, self.output
        if output.format == C_ARRAY:
            path = write(_as_c_array(written, output))
        if not self.changes.target:
            note_usual_target(written, self.changes.lenient)
        note_saturation(written)
        sizes = _total_bytes(path.parent.rglob("*")), _total_bytes(self.sources)
        kinds = dict(Counter(node.kind for graph in written.graphs for node in graph.walk()))
        inputs = _name_rows(written.inputs, source.input_names)
        outputs = _name_rows(written.outputs, source.output_names)
        return Conversion(
            output.path, output.format, *sizes, kinds, False, None, None, inputs, outputs
        )

    def _verify_on_samples(
        self, verifier: Callable[..., Verification], is_copy: bool
    ) -> Verification:
        """Verify on the sample inputs. Random ones that do not suit stop all but a mere copy."""
        try:
            first = self.sample_inputs.values()
            if is_copy:  # it has the source's operators, so other calls would show nothing new
                return verifier(first)
            sizes = self.sample_inputs.other_sizes(first, self.changes.shapes)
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
            differs = (fault := error.faults[0]).code == "outputs-differ"
            if differs and self.changes.edits.batch:
                cause = "the source ran on its old batch, so that operator may mix the samples"
                error.faults[0] = replace(fault, details=(*fault.details, cause))
            elif differs and self.sample_inputs.missing:
                cure = f"the inputs were made up, so try typical ones with {option('inputs')}"
                error.faults[0] = replace(fault, hint=join_hints(cure, fault.hint))
            raise


def _as_c_array(model: Model, output: OutputFile) -> Encoded:
    from nnkit.conversion.c_array import encode_c_array

    return encode_c_array(model, output.name, output.header.name if output.header else None)


def _name_rows(written: list[Tensor], pairs: list[NamePair]) -> list[NameRow]:
    return [{"name": x.name, **names._asdict()} for x, names in zip(written, pairs, strict=False)]


def _total_bytes(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())
