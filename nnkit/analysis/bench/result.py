"""What `bench` returns."""

from dataclasses import asdict, dataclass
from typing import Any

from nnkit.analysis.bench.baseline import VERSION, Verdict
from nnkit.analysis.bench.benchmark import Timing


@dataclass(frozen=True)
class BackendResult(Timing):
    """One backend's times in milliseconds, with what else was asked for."""

    profile: dict[str, Any] | None = None  # as in the command's JSON document
    baseline: Verdict | None = None


@dataclass(frozen=True)
class TunedTile:
    """The fastest tile for one piece of work, and the one that it has without tuning."""

    work: str
    tile: list[int]
    ms: float  # of all its launches
    default_tile: list[int]
    default_ms: float


@dataclass(frozen=True)
class Benchmark:
    """A model's times on each backend, and what they are the times of."""

    results: list[BackendResult]
    model: str  # its path, or "" if it came from no file
    inputs: dict[str, tuple[int, ...]]  # their shapes, at the largest
    smallest_inputs: dict[str, tuple[int, ...]]
    fingerprint: str  # of the model's operators and types
    machine: str
    carry: list[str] | None = None
    baseline_differs: list[str] | None = None  # why its times may not be comparable
    tuned: list[TunedTile] | None = None
    # Where the sizes change from call to call:
    ranges: dict[str, dict[str, int]] | None = None  # each with `min`, `max` and `step`
    first_run_sizes: dict[str, int] | None = None
    prompt: dict[str, int] | None = None  # its `tokens`, and the `cache` before it
    call_sizes: list[dict[str, int]] | None = None

    @property
    def slower(self) -> dict[str, Verdict]:
        """The backends that are slower than the baseline allows."""
        verdicts = {result.backend: result.baseline for result in self.results}
        return {name: x for name, x in verdicts.items() if x and x.verdict == "slower"}

    @property
    def ok(self) -> bool:
        return not self.slower

    def as_json(self) -> dict[str, Any]:
        """The document of `nnkit bench --json`, which a later run can take as its baseline."""
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        del fields["smallest_inputs"]
        for result in fields["results"]:
            for name in ("profile", "baseline"):
                if result[name] is None:
                    del result[name]
        return {"version": VERSION, "ok": self.ok, **fields}
