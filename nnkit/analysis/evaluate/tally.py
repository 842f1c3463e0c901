"""Count a classifier's right and wrong answers."""

from collections import Counter

import numpy as np

from nnkit.analysis.evaluate.classes import ClassMap, ClassOutput
from nnkit.analysis.evaluate.result import Confusion
from nnkit.graph.dtypes import FLOAT64, Array
from nnkit.support.errors import UsageError
from nnkit.support.log import note

TOP, MAX_CONFUSED = 5, 10
NO_ANSWER = -(1 << 62)  # for scores that hold NaN


class Tally:
    """A model's answers, sample by sample, in memory that only the number of classes bounds.

    A single score is a probability if it never leaves 0 to 1, and else a logit. That shows only at
    the end, so until then its answer is the number of the thresholds 0 and 0.5 that it is above.
    """

    def __init__(self, output: ClassOutput, classes: ClassMap | None) -> None:
        self.output, self.classes = output, classes
        self._answers: Counter[tuple[int, int]] = Counter()  # by the true class and the answer
        self._in_top = 0
        self._is_logit = False

    def add(self, value: Array, truth: int | None) -> list[int]:
        """Count the output of one sample, and return the answer for each of its rows."""
        if self.output.kind == "scores":
            answers = self._best_classes(value, truth)
        elif self.output.kind == "index":
            answers = [int(index) for index in value.flat]
        else:
            scores = value.astype(FLOAT64).ravel()
            self._is_logit |= bool(((scores < 0) | (scores > 1.001)).any())
            levels = (scores > 0).astype(int) + (scores > 0.5)
            answers = np.where(np.isnan(scores), NO_ANSWER, levels).tolist()
        if truth is not None:
            self._answers.update((truth, answer) for answer in answers)
        return answers

    def _best_classes(self, value: Array, truth: int | None) -> list[int]:
        """Of equal scores, the first ranks higher."""
        if self.output.classes not in value.shape:
            raise UsageError.of("truth", f"{self.output} are not as many for every sample")
        scores = value.astype(FLOAT64).reshape(-1, self.output.classes or 1)
        is_number = ~np.isnan(scores).any(1)
        if truth is not None:
            own = scores[:, truth, None]
            ranks = (scores[:, :truth] >= own).sum(1) + (scores[:, truth:] > own).sum(1)
            self._in_top += int((is_number & (ranks < TOP)).sum())
        answers: list[int] = np.where(is_number, scores.argmax(1), NO_ANSWER).tolist()
        return answers

    def class_of(self, answer: int) -> int:
        """The class that an answer stands for, once all samples are counted."""
        if self.threshold is None or answer == NO_ANSWER:
            return answer
        return int(answer > (0 if self._is_logit else 1))

    @property
    def threshold(self) -> float | None:
        if self.output.kind != "single score":
            return None
        return 0.0 if self._is_logit else 0.5

    @property
    def total(self) -> int:
        return self._answers.total()

    def correct(self, shift: int = 0) -> int:
        """The samples whose answer is their class, or that many classes after it."""
        pairs = self._answers.items()
        return sum(n for (truth, answer), n in pairs if self.class_of(answer) == truth + shift)

    def top5(self) -> float | None:
        has_ranks = self.output.kind == "scores" and (self.output.classes or 0) > TOP
        return self._in_top / self.total if has_ranks else None

    def confused(self) -> tuple[Confusion, ...]:
        assert self.classes is not None
        mistakes: Counter[tuple[int, int]] = Counter()
        for (truth, answer), n in sorted(self._answers.items()):
            if self.class_of(answer) not in (truth, NO_ANSWER):
                mistakes[truth, self.class_of(answer)] += n
        name = self.classes.name
        common = mistakes.most_common(MAX_CONFUSED)
        return tuple(Confusion(name(truth), name(answer), n) for (truth, answer), n in common)

    def note_shift(self) -> None:
        """Tell of labels that seem to be off by one."""
        if (self.output.classes or 0) > 2:
            for shift, side in ((1, "after"), (-1, "before")):
                if 2 * self.correct(shift) > self.total > 1:
                    note(
                        f"most answers are the class just {side} the label's: only one of the "
                        "model and the labels may count a background class"
                    )
