"""`nnkit run --each`: a whole data set, with the model loaded once."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnkit import __version__
from nnkit.commands import terminal
from nnkit.commands.run.expect_each import Expectations
from nnkit.commands.run.inference import Record, Result
from nnkit.commands.run.output import Destination, encode, open_destination
from nnkit.commands.run.resume import ResultRecords, fingerprint
from nnkit.commands.stdio import PendingValue, is_standard_output
from nnkit.data import read_inputs
from nnkit.data.folders import Sample, find_samples, identity
from nnkit.support.disk_cache import digest
from nnkit.support.errors import Error, UsageError, blamed_on
from nnkit.support.files import missing_file, writing
from nnkit.support.log import note
from nnkit.support.text import count, quote, series

if TYPE_CHECKING:
    from nnkit.commands.run.inference import RunJob, Values

# Faults of the machine or of the options, which every other sample would meet as well.
_FATAL = {"compiler", "fallback", "labels"}
_SUFFIXES = (".npy", ".npz", ".csv", ".tsv", ".jsonl", ".wav")


class DataSet:
    """A folder of samples to run. It checks its options at once, before the model is loaded."""

    def __init__(
        self,
        folder: str,
        output: str | None,
        text_format: str | None,
        shard: str | None,
        inputs: Sequence[str],
        expect: Sequence[str],
    ) -> None:
        self._folder, self._shard, self._arguments = Path(folder), _parse_shard(shard), inputs
        self._out = None if output is None else Path(output)
        self._expect, self._format = expect, text_format
        if not self._folder.exists():
            raise missing_file(self._folder)
        if not self._folder.is_dir():
            raise UsageError.of("usage", f"--each takes a folder, and {quote(folder)} is a file")
        if output is not None and text_format:
            message = "with --each, -o names a folder, and --format is for standard output"
            raise UsageError.of("usage", message, "leave one of them out")
        if output is not None:
            _check_results_folder(output, self._folder)

    def run(self, job: RunJob) -> int:
        """Run this shard's samples, and return the highest exit code of any."""
        fixed = self._fixed_inputs(job)
        expected = Expectations(self._expect, job.interface)
        if self._out is not None:
            expected.refuse_as_results(self._out)
        others = [*job.files(), *fixed.files, *expected.paths]
        varying = [x for x in job.interface.inputs if x not in fixed.values]
        names = [n for n, x in job.interface.inputs_by_name().items() if x in varying]
        overridable = {x.name for x in job.interface.overridable}
        skipped = [*others, *filter(None, [self._out])]
        samples = find_samples(self._folder, names, len(varying), skipped, overridable)
        expected.pair_with(samples)
        folder = None
        if self._out is not None:
            read = [*others, *(path for sample in samples for path in sample.files())]
            folder = _ResultsFolder(self._out, job, self._recipe(job, fixed), read)
            folder.clear_former_results(samples)
        with (
            open_destination("-", self._format, job, []) if self._format else nullcontext() as text
        ):
            return _run_samples(job, samples[self._shard], fixed.values, folder, text, expected)

    def _recipe(self, job: RunJob, fixed: read_inputs.Given) -> str | None:
        """A digest of all that the samples' results have in common."""
        model, inputs = job.source.digest(), fingerprint(fixed.files)
        if model is None or inputs is None:
            note("the model or an input comes from a pipe, so no result counts as finished")
            return None
        if job.source.ops:
            note("custom operators may have changed, so no result counts as finished")
            return None
        folders = {Path(argument) for argument in self._arguments}
        # Within a folder, a file's name says which input it is for.
        names = [file.name for file in fixed.files if file.parent in folders]
        return digest(__version__, model, inputs, str(job.recipe), *self._arguments, *names)

    def _fixed_inputs(self, job: RunJob) -> read_inputs.Given:
        """The inputs that the command line gives. A sample comes before the unnamed ones."""
        given = read_inputs.gather_inputs(["-", *self._arguments], job.interface, PendingValue)
        values = {
            x: value for x, value in given.values.items() if not isinstance(value, PendingValue)
        }
        if len(given.values) > len(values) + 1:
            raise UsageError.of("usage", "--each and standard input cannot both give the samples")
        return read_inputs.Given(values, given.files)


def _parse_shard(text: str | None) -> slice:
    """The samples of a shard: `3/8` is the third and every eighth after it."""
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", "1/1" if text is None else text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        hint = "write K/N, with K from 1 to N: 3/8 is the third of eight"
        raise UsageError.of("usage", f"there is no shard {quote(text)}", hint)
    return slice(int(found[1]) - 1, None, int(found[2]))


def _check_results_folder(output: str, samples: Path) -> None:
    path = Path(output)
    is_file = path.exists() or path.suffix.lower() in _SUFFIXES
    if is_standard_output(output) or (is_file and not path.is_dir()):
        message = f"--each writes a file for each sample, and {quote(output)} is no folder"
        raise UsageError.of("usage", message, "name a folder with -o, or print with --format")
    if identity(path) == identity(samples):
        message = f"the results would mix with the samples in {quote(samples)}"
        raise UsageError.of("usage", message, "name another folder with -o")


class _ResultsFolder:
    """The folder that gets a result for each sample, and knows which are up to date."""

    def __init__(self, path: Path, job: RunJob, recipe: str | None, inputs: list[Path]) -> None:
        outputs = job.interface.outputs
        self._path, self._job, self._recipe = path, job, recipe
        self._suffix = ".npy" if [y.kind for y in outputs] == ["tensor"] else ".npz"
        self._inputs = {identity(file) for file in inputs} - {None}
        self._records = ResultRecords(path)

    def _result(self, sample: Sample) -> Path:
        return self._path / (sample.stem + self._suffix)

    def clear_former_results(self, samples: list[Sample]) -> None:
        """Remove the results that the samples had under other names, and tell of any others.

        A result's name changes with the sample's neighbours and with the number of outputs. One
        that no sample accounts for may belong to another data set, so it stays.
        """
        current = {identity(self._result(sample)) for sample in samples} | self._inputs
        stems = {self._path / stem for sample in samples for stem in sample.possible_stems()}
        wanted, removed, left = set(map(self._result, samples)), [], []
        for result in self._records.results():
            if result in wanted or identity(result) in current:
                continue
            if result.with_suffix("") in stems and self._records.source_of(result) is not None:
                self._records.discard(result)
                removed.append(quote(result))
            else:
                left.append(quote(result))
        if removed:
            note(f"removed earlier results whose names have changed: {series(removed, most=3)}")
        if left:
            note(f"earlier results that this run does not renew are left: {series(left, most=3)}")

    def complete(self, sample: Sample, fixed: Values, rerun: bool) -> list[Any] | None:
        """Write the sample's result and return its outputs, or None if it is up to date.

        With `rerun` none counts as up to date. A stale result is removed, even if no new one can
        be made.
        """
        result = self._result(sample)
        if identity(result) in self._inputs:
            message = f"its result, {quote(result)}, is one of this command's inputs"
            raise UsageError.of("usage", message, "name another folder with -o")
        files = sample.files()
        content = fingerprint(files)
        source = digest(self._recipe or "", content or "", *(file.name for file in files))
        made_from = self._records.source_of(result)
        if made_from == source and self._recipe and content and not rerun:
            return None
        if made_from is not None:
            self._records.discard(result)
        try:
            outputs = _run_sample(self._job, sample, fixed)
            arrays = self._job.name_outputs(outputs)
        except Error:
            if identity(result):  # no record vouches for it, so it may be the user's own
                note(f"{quote(result)} is left as it was, and is no result of this run")
            raise
        with writing(result):
            result.parent.mkdir(parents=True, exist_ok=True)
        self._records.write(result, encode(arrays, self._suffix), source)
        return outputs


def _run_sample(job: RunJob, sample: Sample, fixed: Values) -> list[Any]:
    """Run one sample from the model's first state, so that no result depends on the order."""
    model = job.interface
    sample.require_readable()
    tensors = [x for x in model.inputs if x not in fixed]
    # With "./" before it, no path is taken for a literal or for NAME=...
    argument = f"{'' if sample.path.is_absolute() else './'}{sample.path}"
    numbered = [x for x in read_inputs.all_inputs(model) if x not in fixed]
    by_name, by_name_only = model.inputs_by_name(), [*model.overridable, *model.carried]
    values = read_inputs.gather(
        [argument], tensors, by_name, "input", None, by_name_only, numbered
    ).values
    for x in values.keys() & fixed.keys():
        raise UsageError.of("input-count", f"input {quote(x.name)} is given twice")
    job.reset()
    return job.run(fixed | values)


def _run_samples(
    job: RunJob,
    samples: list[Sample],
    fixed: Values,
    folder: _ResultsFolder | None,
    text: Destination | None,
    expected: Expectations,
) -> int:
    done, code, failures, differing = 0, 0, [], []
    prints_rows = folder is None or job.reporting.top or expected.are_given
    shows_bar = not (prints_rows and sys.stdout.isatty())
    with terminal.progress_bar("samples", wanted=shows_bar) as advance:
        for position, sample in enumerate(samples):
            advance(position, len(samples))
            try:
                with blamed_on(f"sample {quote(sample.name)}"):
                    if folder is None:
                        outputs: list[Any] | None = _run_sample(job, sample, fixed)
                    else:
                        outputs = folder.complete(sample, fixed, rerun=expected.are_given)
                    if outputs is None:
                        continue
                    if prints_rows:
                        arrays, wanted = job.name_outputs(outputs), expected.of(sample, outputs)
                        is_written, place = bool(folder or text), ("file", sample.name)
                        if text:
                            record = Record(fixed, place, kept={"file": [sample.name]})
                            text.add(Result(record, outputs, arrays))
                        if not job.report(outputs, arrays, is_written, wanted, place):
                            differing.append(sample.name)
                            code = max(code, 1)
                    done += 1
            except Error as error:
                if any(fault.code in _FATAL for fault in error.faults):
                    raise
                for fault in error.faults:
                    terminal.show_fault(fault, to=sys.stderr)
                code = max(code, error.exit_code)
                failures.append((sample.name, error.faults))
    skipped = len(samples) - done - len(failures)
    if job.reporting.as_json:
        terminal.write_json_line(
            not code,
            exit_code=code,
            **job.backend_fields(),
            samples=len(samples),
            done=done,
            skipped=skipped,
            failed=[name for name, _ in failures],
            differing=differing,
            faults=[{"file": name, **f.as_json()} for name, faults in failures for f in faults],
        )
    else:
        tally = f"{done:,} done, {skipped:,} skipped as finished, {len(failures):,} failed"
        if expected.are_given:
            tally += f"; {done - len(differing):,} as expected, {len(differing):,} not"
        terminal.write(f"{count(len(samples), 'sample')}: {tally}", to=sys.stderr)
    return code
