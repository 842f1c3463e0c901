"""What `evaluate` returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Confusion:
    """How often samples of one class were taken for another."""

    truth: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Deviation:
    """How far one output is from its reference, over all samples."""

    name: str
    sqnr: float  # in dB, of the worst part; infinite if there is no error
    part: str  # that part as an index such as "[:, 4:84]", or "" for the whole output
    max_error: float
    mean_error: float


@dataclass(frozen=True)
class Score:
    """One model's figures against the truth. Those that the truth cannot give are None or empty."""

    top1: float | None  # a share, from 0 to 1
    top5: float | None  # None too if the model has five classes or fewer, or gives only a class
    correct: int | None  # the samples behind `top1`
    class_output: str | None  # the output that was read for the classes
    class_mapping: str | None  # how the labels were matched to its classes, in words
    threshold: float | None  # above which a single score means class 1
    confused: tuple[Confusion, ...]  # the commonest mistakes
    outputs: tuple[Deviation, ...]  # from the expected outputs
    nan_samples: int  # those with NaN in an output


@dataclass(frozen=True)
class Evaluation(Score):
    """A model's score on a data set, and that of a second model beside it.

    samples    How many were scored.
    other      The second model's score.
    agreement  The share of the samples for which the two give the same class.
    between    How far each of the second model's outputs is from the first's.
    failures   A sentence for each figure that is below `min_accuracy` or `min_sqnr`.
    """

    samples: int
    other: Score | None
    agreement: float | None
    between: tuple[Deviation, ...]
    failures: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether every gate is passed."""
        return not self.failures

    @property
    def sqnr(self) -> float | None:
        """The lowest of all the figures in dB, which is what `min_sqnr` is held against."""
        deviations = (*self.outputs, *(self.other.outputs if self.other else ()), *self.between)
        return min((deviation.sqnr for deviation in deviations), default=None)
