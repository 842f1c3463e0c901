"""Quantise a model: verify its floats, calibrate, write, measure, and lift layers if need be."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from nnkit.conversion.encode import export_graph, prepare_model
from nnkit.conversion.job import Job, Write
from nnkit.conversion.output import OutputFile
from nnkit.conversion.quantize.accuracy import Accuracy, Interface, measure_outputs
from nnkit.conversion.quantize.findings import (
    float_layers,
    lifted_layers,
    note_losses,
    out_of_reach,
)
from nnkit.conversion.quantize.layers import Choice
from nnkit.conversion.quantize.lifting import Lifter
from nnkit.conversion.quantize.precision import Precision
from nnkit.conversion.quantize.ranking import rank_layers
from nnkit.conversion.quantize.samples import Progress, Sample, SampleSet, is_worth_compiling
from nnkit.conversion.quantize.scheme import Destination
from nnkit.conversion.quantize.static.scheme import StaticScheme
from nnkit.conversion.quantize.weights.scheme import WeightScheme
from nnkit.conversion.result import Conversion, NameRow
from nnkit.conversion.verify import Verification
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.runtime.session import Session
from nnkit.support.errors import Unsupported
from nnkit.support.files import partial_path
from nnkit.support.log import holding, note

MAX_ATTEMPTS = 6  # files that are written and measured for `min_sqnr`
MARGIN = 0.2  # dB by which a simulation is to pass, since integer kernels round a little more
COST_OF_INTEGERS = 4  # in NumPy, as a multiple of the floats' time


def convert_quantized(
    job: Job, samples: Sequence[Sample], on_runtime: bool, progress: Progress | None
) -> Conversion:
    """`on_runtime` says that another runtime is the backend, and is to judge the quantised file."""
    return _QuantizedJob(job, samples, on_runtime, progress).convert()


@dataclass(frozen=True)
class _Attempt:
    """A choice of types as a staged file."""

    choice: Choice
    graph: Graph
    path: Path
    written: Model
    notes: list[str]  # of its export
    accuracy: Accuracy | None


class _QuantizedJob:
    def __init__(
        self, job: Job, samples: Sequence[Sample], on_runtime: bool, progress: Progress | None
    ) -> None:
        self.job, self.on_runtime, self.progress = job, on_runtime, progress
        changes = job.changes
        with job.advising():
            graph, self.reference = prepare_model(job.checked, job.output, changes)
        self.precision = changes.precision
        self.source, self.layouts = self.reference.model, self.reference.layouts
        uses_samples = self.precision.is_static or self.precision.min_sqnr is not None
        self.samples = SampleSet.split(samples) if uses_samples else SampleSet(samples, [])
        if uses_samples and graph.state:
            raise Unsupported.of("unsupported", "a model with state cannot be calibrated")
        self.can_rank = bool(samples) and not graph.state
        self.measured_on = "held-out" if self.samples.held_out else "calibration"
        if not uses_samples:
            self.measured_on = "made-up" if job.sample_inputs.missing else "given"
        orders = [self.layouts.get(x.name) for x in self.source.inputs]
        destination = Destination(job.output.family, changes.target, changes.opset)
        kind = StaticScheme if self.precision.is_static else WeightScheme
        fed = SampleSet(
            *map(self.reference.for_quantizer, (self.samples.calibration, self.samples.held_out))
        )
        self.scheme = kind(graph, self.precision, destination, fed.transposed(orders))

    def convert(self) -> Conversion:
        job, scheme = self.job, self.scheme
        verification = self._verify_floats()
        scheme.calibrate(self.progress)
        with job.output.staged(job.sources) as write:
            goal = self.precision.min_sqnr
            final = (
                self._attempt(write, scheme.choice) if goal is None else self._reach(write, goal)
            )
            for text in final.notes:
                note(text)
            if job.verifier and self.on_runtime:
                sample = Interface(final.graph, self.layouts).feed(
                    self.reference.to_pixels(self._calls[0])
                )
                verification = job.verifier(final.written, final.written, sample)
            floats = float_layers(scheme, final.choice)
            accuracy = final.accuracy
            if accuracy and self.can_rank:
                accuracy = replace(accuracy, worst_layers=rank_layers(scheme, final.choice))
            note_losses(accuracy, floats, self.precision)
            done = job.finish(write, final.path, final.written)
        return replace(
            done,
            verification=verification,
            accuracy=accuracy,
            inputs=_with_scales(done.inputs, final.graph.inputs),
            outputs=_with_scales(done.outputs, final.graph.outputs),
            lifted_layers=lifted_layers(scheme, final.choice),
            float_layers=floats,
        )

    def _verify_floats(self) -> Verification | None:
        """Verify the conversion in float: no tolerance tells a fault from what quantising loses."""
        job = self.job
        if not job.verifier:
            return None
        if self.on_runtime:  # which need not run the floats
            job = replace(job, verifier=partial(job.verifier, open_written=None, runtime=""))
        floats = replace(job.changes, precision=Precision(), target=None, external_data=False)
        with partial_path(Path(tempfile.gettempdir())) as path:
            draft = replace(job, output=OutputFile(path, job.output.family), changes=floats)
            return draft.convert(is_draft=True).verification

    def _reach(self, write: Write, goal: float) -> _Attempt:
        """Lift layers until the written file keeps the ratio. Raises an Error if none does."""
        lifter = Lifter(self.scheme, goal, self.progress)
        simulated, tried = goal + MARGIN, list[_Attempt]()
        while len(tried) < MAX_ATTEMPTS:
            is_last = len(tried) == MAX_ATTEMPTS - 1
            choice = lifter.choose(math.inf if is_last else simulated)
            if tried and choice == tried[-1].choice:
                break
            tried.append(self._attempt(write, choice))
            if (shortfall := goal - _sqnr(tried[-1])) <= 0:
                return tried[-1]
            # The file has noise that the simulation lacks, so the simulation has to do better.
            simulated = max(simulated, lifter.sqnr(choice)) + min(shortfall, 6) + len(tried) / 2
        best = max(tried, key=_sqnr)
        assert best.accuracy is not None
        raise out_of_reach(
            goal, best.accuracy, lifted_layers(self.scheme, best.choice), self.precision
        )

    def _attempt(self, write: Write, choice: Choice) -> _Attempt:
        job = self.job
        graph = job.changes.edits.finish(self.scheme.build(choice), job.output.family)
        with holding() as notes, job.advising():
            files = export_graph(graph, self.source, job.output, job.changes)
            path, written = job.write_and_load(write, files)
        del files  # from here on the weights are read from the file
        accuracy = None
        if job.verifier or self.precision.min_sqnr is not None:
            accuracy = self._measure(graph, written)
        return _Attempt(choice, graph, path, written, notes, accuracy)

    def _measure(self, graph: Graph, written: Model) -> Accuracy:
        interface, session = Interface(graph, self.layouts), self._open(written)

        def run_written(sample: Sample) -> list[Any]:
            return interface.read(session.run(interface.feed(self.reference.to_pixels(sample))))

        self._source_session.reset()
        losses = measure_outputs(
            self.source.outputs, self._source_session.run, run_written, self._calls
        )
        return Accuracy(len(self._measured), self.measured_on, losses)

    @cached_property
    def _measured(self) -> Sequence[Sample]:
        with holding():  # the verification has said which sizes are made up
            return self.samples.measured or [self.job.sample_inputs.values()]

    @cached_property
    def _calls(self) -> Sequence[Sample]:
        return self.reference.calls(self._measured)

    @cached_property
    def _source_session(self) -> Session:
        return self.reference.at_any_batch(self._open(self.source), self.source)

    def _open(self, model: Model) -> Session:
        runs = COST_OF_INTEGERS * len(self._measured)
        compiled = not self.can_rank or is_worth_compiling(self.scheme.work, runs)
        return Session(
            model, backend="cpu" if compiled else "ref", lenient=self.job.changes.lenient
        )


def _sqnr(attempt: _Attempt) -> float:
    return attempt.accuracy.sqnr if attempt.accuracy else -math.inf


def _with_scales(rows: list[NameRow], tensors: Sequence[Tensor]) -> list[NameRow]:
    def scale_of(x: Tensor) -> NameRow:
        if x.quant is None:
            return {}
        return {
            "dtype": x.type.name,
            "scale": x.quant.scale[0],
            "zero_point": x.quant.zero_point[0],
        }

    return [row | scale_of(x) for row, x in zip(rows, tensors, strict=False)]
