"""Calls whose sizes are drawn from ranges, such as `sequence=4..128`."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from nnkit.analysis.bench.workload import Inputs, Workload
from nnkit.data.random_inputs import ValueRule, value_rules
from nnkit.graph.dims import Shape, Symbolic
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.support.errors import UsageError
from nnkit.support.text import listing, quote
from nnkit.validation.default_sizes import fill_shared_sizes
from nnkit.validation.shape_args import Sizes, chosen_shapes, read_choices

Draw = dict[str, int]  # a size for each range, by its name


class SizeRanges:
    """The ranges among the chosen shapes, by the name of a dimension or as `x[3]`.

    Equal ranges are one, and so share each size, if they are for one named dimension, or for
    unnamed axes of different inputs, such as those of a sentence and its mask.
    """

    def __init__(self, model: Model, shapes: Sizes) -> None:
        self._model = model
        self.ranges: dict[str, range] = {}
        self._choices: dict[str, list[int | str | None]] = {}  # each range is there by its name
        names: dict[tuple[str | int, range], str] = {}
        for target, sizes in dict(read_choices(model, shapes, ranges=True)).items():
            key, seen = target if isinstance(target, str) else target.name, Counter[range]()
            self._choices[key] = []
            for axis, size in enumerate(sizes):
                if not isinstance(size, range):
                    self._choices[key].append(size)
                    continue
                symbol = _symbol(target, axis)
                if symbol is None:
                    seen[size] += 1
                name = symbol if symbol and symbol not in self.ranges else f"{key}[{axis}]"
                name = names.setdefault((symbol or seen[size], size), name)
                self.ranges[name] = size
                self._choices[key].append(name)
        self.smallest = {name: sizes[0] for name, sizes in self.ranges.items()}
        self.largest = {name: sizes[-1] for name, sizes in self.ranges.items()}

    def choices(self, draw: Draw) -> dict[str, list[int | None]]:
        """What the shapes choose, with these sizes in the place of the ranges."""
        return {
            key: [draw[size] if isinstance(size, str) else size for size in sizes]
            for key, sizes in self._choices.items()
        }

    def shapes(self, draw: Draw) -> dict[Tensor, Shape]:
        return chosen_shapes(self._model, self.choices(draw))

    def require_effect(self, given: Sequence[Tensor]) -> None:
        """Raise unless each range changes some input, and none that is given."""
        smallest = self.shapes(self.smallest)
        for name, size in self.largest.items():
            grown = self.shapes(self.smallest | {name: size})
            changed = [
                x
                for x in self._model.inputs
                if listing(grown.get(x, ())) != listing(smallest.get(x, ()))
            ]
            if not changed:
                message = f"the range for {quote(name)} changes no input"
                raise UsageError.of("usage", message, "leave out the choice that replaces it")
            if fixed := [x for x in changed if x in given]:
                message = f"input {quote(fixed[0].name)} is given, so its size cannot vary"
                hint = "leave that input out, and it is made up at each size"
                raise UsageError.of("usage", message, hint)

    def draws(self, seed: int) -> Iterator[Draw]:
        """Sizes without end. None comes again until all have come, and never twice in a row."""
        rng, seen = random.Random(seed), set[tuple[int, ...]]()
        total = math.prod(map(len, self.ranges.values()))
        while True:
            sizes = tuple(map(rng.choice, self.ranges.values()))
            if sizes not in seen:
                seen.add(sizes)
                if len(seen) == total:
                    seen = {sizes}
                yield dict(zip(self.ranges, sizes, strict=True))


def _symbol(target: Tensor | str, axis: int) -> str | None:
    if isinstance(target, str):
        return target
    dims = (target.shape or ())[axis : axis + 1]
    return dims[0].name if dims and isinstance(dims[0], Symbolic) else None


class VaryingSizes(Workload):
    """Each call has other sizes than the one before. The `wanted` inputs are made up.

    A call's inputs are views of values that are made once, at the largest sizes, so nothing runs
    between the calls that could cool a cache. Only where the sizes decide which values are valid,
    or decide a further size, does each call get its own.
    """

    varies, default_runs = True, 100

    def __init__(
        self,
        model: Model,
        ranges: SizeRanges,
        given: Mapping[Tensor, Any],
        wanted: Sequence[Tensor],
        seed: int,
        lenient: bool,
    ) -> None:
        self._model, self._ranges, self._given, self._wanted = model, ranges, given, wanted
        self._seed, self._lenient = seed, lenient
        smallest, self._largest = self._rules(ranges.smallest), self._rules(ranges.largest)
        self._pools: dict[Tensor, Any] | None = None
        if all(smallest[x] == self._resized(x, ranges.shapes(ranges.smallest)) for x in wanted):
            rng = np.random.default_rng(seed)
            self._pools = {x: rule.draw(rng).ravel() for x, rule in self._largest.items()}
        self._latest = self._first_draw = next(ranges.draws(seed))
        first = self._inputs(self._first_draw)
        super().__init__(model.inputs, first, first)
        self.smallest_shapes = self.shapes | {x.name: smallest[x].shape for x in wanted}
        self.shapes = self.shapes | {x.name: self._largest[x].shape for x in wanted}

    def start(self) -> Inputs:
        self._latest = self._first_draw
        return self._first

    def later(self) -> Iterator[Inputs]:
        """They are prepared some at a time, so that most calls follow each other at once."""
        draws = islice(self._ranges.draws(self._seed), 1, None)
        ahead = 1 if self._pools is None else 128
        while True:
            for draw, inputs in [(each, self._inputs(each)) for each in islice(draws, ahead)]:
                self._latest = draw
                yield inputs

    def sizes(self, warmup: int, runs: int) -> list[dict[str, int]]:
        return list(islice(self._ranges.draws(self._seed), 1 + warmup, 1 + warmup + runs))

    def fields(self) -> dict[str, Any]:
        ranges = {
            name: {"min": sizes[0], "max": sizes[-1], "step": sizes.step}
            for name, sizes in self._ranges.ranges.items()
        }
        return {"ranges": ranges, "first_run_sizes": self._first_draw}

    def explain(self) -> tuple[str, str]:
        sizes = ", ".join(f"{name}={size}" for name, size in self._latest.items())
        return f"at {sizes}", "if the model takes only some sizes, give a step, as in 96..480:32"

    def _extent(self, sizes: dict[str, int]) -> int:
        return math.prod(sizes.values())

    def _rules(self, draw: Draw) -> dict[Tensor, ValueRule]:
        given = {x: value.shape for x, value in self._given.items() if hasattr(value, "shape")}
        known = fill_shared_sizes(self._ranges.shapes(draw) | given)
        return value_rules(self._model, self._wanted, known, self._lenient)

    def _resized(self, x: Tensor, chosen: Mapping[Tensor, Shape]) -> ValueRule:
        """The rule for the largest sizes, with the chosen sizes in their place."""
        rule = self._largest[x]
        pairs = zip(chosen.get(x, rule.shape), rule.shape, strict=True)
        return rule._replace(shape=tuple(n if isinstance(n, int) else size for n, size in pairs))

    def _inputs(self, draw: Draw) -> Inputs:
        values = dict(self._given)
        if self._pools is None:
            rng = np.random.default_rng(self._seed)
            values |= {x: rule.draw(rng) for x, rule in self._rules(draw).items()}
        else:
            chosen = self._ranges.shapes(draw)
            for x, pool in self._pools.items():
                shape = self._resized(x, chosen).shape
                values[x] = pool[: math.prod(shape)].reshape(shape)
        return [values.get(x) for x in self._model.inputs]
