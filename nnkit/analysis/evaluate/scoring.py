"""Score one model, or two side by side, on a data set."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from nnkit.analysis.evaluate.arrays import Example
from nnkit.analysis.evaluate.classes import (
    ClassMap,
    ClassOutput,
    Label,
    choose_output,
    class_outputs,
)
from nnkit.analysis.evaluate.data_set import DataSet
from nnkit.analysis.evaluate.deviations import DeviationMeter, has_nan
from nnkit.analysis.evaluate.result import Evaluation, Score
from nnkit.analysis.evaluate.runner import Runner, real_values
from nnkit.analysis.evaluate.second_model import SecondModel
from nnkit.analysis.evaluate.survey import Survey, expected_value, label_in, place_of
from nnkit.analysis.evaluate.tally import NO_ANSWER, Tally
from nnkit.data.coerce import is_picture
from nnkit.data.labels import Labels
from nnkit.data.npy import Value
from nnkit.runtime.inputs import described, in_order
from nnkit.support.errors import UsageError, blamed_on
from nnkit.support.log import note_no_effect
from nnkit.support.text import quote

# Takes the stage, how many samples it has done, and how many there are if that is known.
Progress = Callable[[str, int, int | None], None]


class _Ready(NamedTuple):
    """A sample with each model's inputs."""

    example: Example
    inputs: list[list[Value]]


class _Scorer:
    """One model's running totals against the truth."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.tally: Tally | None = None
        self.meters: dict[int, DeviationMeter] = {}  # by the position of the first model's output
        self.nan_samples = 0

    def score(self) -> Score:
        deviations = tuple(meter.result() for meter in self.meters.values())
        tally = self.tally
        if tally is None or tally.classes is None:
            return Score(None, None, None, None, None, None, (), deviations, self.nan_samples)
        tally.note_shift()
        return Score(
            top1=tally.correct() / tally.total,
            top5=tally.top5(),
            correct=tally.correct(),
            class_output=tally.output.name,
            class_mapping=tally.classes.rule,
            threshold=tally.threshold,
            confused=tally.confused(),
            outputs=deviations,
            nan_samples=self.nan_samples,
        )


class Scoring:
    """The work of `evaluate`, in the order of its methods.

    Making one runs the first sample, which shows what the outputs are.
    """

    def __init__(
        self, data: DataSet, runner: Runner, second: SecondModel | None, progress: Progress
    ) -> None:
        self._data, self._runner, self._second, self._progress = data, runner, second, progress
        self._scorers = [_Scorer(runner), *([_Scorer(second.runner)] if second else [])]
        self._size, self._samples = data.size, 0
        self._stream = data.examples()
        if (first := next(self._stream, None)) is None:
            raise UsageError.of("usage", "the data holds no samples")
        self._stream = chain([first], self._stream)
        self._first = self._prepare(first)
        self._first_outputs = next(self._run([self._first]))
        if second:
            second.pair_outputs(*self._first_outputs)
        self._survey = Survey(runner.interface, first, self._first_outputs[0])
        self.has_pictures = any(map(is_picture, first.inputs.values()))
        self._between: dict[int, DeviationMeter] = {}
        self._answer_pairs: Counter[tuple[int, int]] = Counter()
        self._class_shift = 0  # of the second model's classes, where one has a background class

    @property
    def has_labels(self) -> bool:
        return self._survey.label_column is not None

    @property
    def has_expected_outputs(self) -> bool:
        return bool(self._survey.expected)

    def unpaired_outputs(self) -> list[str]:
        """The names of the first model's outputs that the second has nothing like."""
        outputs, second = self._runner.interface.outputs, self._second
        return [y.name for n, y in enumerate(outputs) if second and n not in second.positions]

    def check_samples(self) -> None:
        """Read every sample once, so that a bad one shows now. An iterator's come only once."""
        if self._data.streamed:
            self._survey.add(self._first.example)
            return
        done = 0
        for done, example in enumerate(self._stream, 1):
            self._progress("checking", done, max(done, self._size or 0))
            self._survey.require_columns(example)
            self._survey.add(example)
            if any(map(is_picture, example.inputs.values())):
                self.has_pictures = True  # it is decoded by now, and resizing it would take long
            else:
                self._prepare(example)
        self._size, self._stream = done, self._data.examples()

    def match_truth(self, names: Labels | None, class_output: str | None) -> None:
        """Find what the truth says of which output, and each label's class."""
        survey, second, outputs = self._survey, self._second, self._runner.interface.outputs
        candidates = self._class_outputs(0, class_output)
        survey.decide(candidates, not self._data.streamed, may_ignore=second is not None)
        for position in survey.expected.values():
            self._scorers[0].meters[position] = DeviationMeter(outputs[position].name)
        if second:
            for n, m in sorted(second.positions.items()):
                self._between[n] = DeviationMeter(outputs[n].name)
                if n in self._scorers[0].meters:
                    name = second.runner.interface.outputs[m].name
                    self._scorers[1].meters[n] = DeviationMeter(name)
        if self.has_labels:
            self._match_classes(candidates, names)
            return
        note_no_effect("the samples have no labels", labels=names is not None)
        if second:
            self._match_answers(candidates)
        else:
            note_no_effect("the samples have no labels", class_output=class_output is not None)

    def _class_outputs(self, model: int, name: str | None = None) -> list[ClassOutput]:
        runner, inputs = self._scorers[model].runner, self._first.inputs[model]
        rows = len(inputs[0]) if inputs and np.ndim(inputs[0]) > 1 else 1
        found = class_outputs(runner.model, self._first_outputs[model], rows)
        if name is None:
            return found
        interface = runner.interface
        position = in_order(
            {name: 1}, interface.outputs, interface.outputs_by_name(), "output"
        ).index(1)
        if not (found := [output for output in found if output.position == position]):
            message = f"output {described([interface.outputs[position]])} gives no sample's class"
            raise UsageError.of("usage", message)
        return found

    def _counterpart(self, output: ClassOutput) -> list[ClassOutput]:
        """The second model's outputs that may give the same classes as this one of the first's."""
        assert self._second is not None
        theirs, position = self._class_outputs(1), self._second.positions.get(output.position)
        return [each for each in theirs if each.position == position] or theirs

    def _match_classes(self, candidates: Sequence[ClassOutput], names: Labels | None) -> None:
        folders: dict[Label, str] = {name: f"folder {quote(name)}" for name in self._data.classes}
        labels, is_complete = self._survey.labels | folders, not self._data.streamed
        named = self._runner.interface.outputs_by_name().get(str(self._survey.label_column))
        candidates = [x for x in candidates if named and x.name == named.name] or candidates
        output = choose_output(candidates, list(labels), names)
        classes = ClassMap(output, labels, names, is_complete)
        self._scorers[0].tally = Tally(output, classes)
        if self._second:
            with blamed_on("the second model"):
                if not (theirs := self._counterpart(output)):
                    raise UsageError.of("truth", "no output gives a sample's class")
                output = choose_output(theirs, list(labels), names)
                its_classes = ClassMap(output, labels, names, is_complete)
            self._scorers[1].tally = Tally(output, its_classes)
            label = next(iter(labels))
            self._class_shift = its_classes.index(label, "") - classes.index(label, "")

    def _match_answers(self, candidates: Sequence[ClassOutput]) -> None:
        """Without labels, find two outputs whose best classes can be held against each other."""
        for ours in candidates:
            for theirs in self._counterpart(ours):
                has_single_score = "single score" in (ours.kind, theirs.kind)
                if ours.classes == theirs.classes and not has_single_score:
                    for scorer, output in zip(self._scorers, (ours, theirs), strict=True):
                        scorer.tally = Tally(output, None)
                    return

    @property
    def has_agreement(self) -> bool:
        return self._second is not None and self._scorers[1].tally is not None

    def score_samples(self) -> Evaluation:
        sizes = zip(self._scorers, self._first.inputs, self._first_outputs, strict=True)
        step = max(scorer.runner.batch_size(inputs, outputs) for scorer, inputs, outputs in sizes)
        done = 0
        while batch := [self._prepare(example) for example in islice(self._stream, step)]:
            for ready, outputs in zip(batch, self._run(batch), strict=True):
                self._survey.require_columns(ready.example)
                self._count(ready.example, outputs)
            done += len(batch)
            self._progress("scoring", done, self._size if done <= (self._size or 0) else None)
        first, *others = (scorer.score() for scorer in self._scorers)
        return Evaluation(
            **vars(first),
            samples=self._samples,
            other=others[0] if others else None,
            agreement=self._agreement(),
            between=tuple(meter.result() for meter in self._between.values()),
            failures=(),
        )

    def _prepare(self, example: Example) -> _Ready:
        runner, tensors = self._runner, self._runner.interface.inputs
        with blamed_on(example.name):
            stored = [example.inputs.get(x) for x in tensors]
            decoded = [*map(runner.decoded, tensors, stored)]
            inputs = [[*map(runner.fitted, tensors, decoded)]]
            if self._second:
                with blamed_on("the second model"):
                    inputs.append(self._second.inputs(stored, decoded, inputs[0]))
        return _Ready(example._replace(inputs={}), inputs)

    def _run(self, batch: Sequence[_Ready]) -> Iterator[tuple[list[Any], ...]]:
        """For each sample, each model's outputs."""
        results = [
            scorer.runner.run([(ready.example.name, ready.inputs[n]) for ready in batch])
            for n, scorer in enumerate(self._scorers)
        ]
        return zip(*results, strict=True)

    def _count(self, example: Example, outputs: Sequence[list[Any]]) -> None:
        answers = [
            self._answers(example, *pair) for pair in zip(self._scorers, outputs, strict=True)
        ]
        self._samples += len(answers[0]) if self.has_labels else 1
        lined_up = [dict(enumerate(outputs[0]))]
        if self._second:
            lined_up.append(self._second.lined_up(outputs[1]))
            self._answer_pairs.update(zip(*answers, strict=False))
            for position, meter in self._between.items():
                meter.add(lined_up[0][position], lined_up[1][position])
        for column, position in self._survey.expected.items():
            y = self._runner.interface.outputs[position]
            params = self._runner.output_params[position]
            with blamed_on(place_of(example, column)):
                value = expected_value(example.truth[column], y, outputs[0][position])
            for scorer, found in zip(self._scorers, lined_up, strict=True):
                if position in scorer.meters:
                    scorer.meters[position].add(real_values(value, params), found[position])

    def _answers(self, example: Example, scorer: _Scorer, outputs: list[Any]) -> list[int]:
        scorer.nan_samples += any(map(has_nan, outputs))
        if (tally := scorer.tally) is None:
            return []
        truth = None
        if tally.classes and (column := self._survey.label_column) is not None:
            if (label := label_in(example.truth[column])) is None:
                raise UsageError.of("truth", f"{example.name}: its truth is no label")
            truth = tally.classes.index(label, example.name)
        with blamed_on(example.name):
            return tally.add(outputs[tally.output.position], truth)

    def _agreement(self) -> float | None:
        if not self._answer_pairs:
            return None
        ours, theirs = (scorer.tally for scorer in self._scorers)
        assert ours is not None and theirs is not None
        same = sum(
            n
            for (a, b), n in self._answer_pairs.items()
            if a != NO_ANSWER and ours.class_of(a) + self._class_shift == theirs.class_of(b)
        )
        return same / self._answer_pairs.total()
