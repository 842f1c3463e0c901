"""`--min-sqnr`: lift the fewest and cheapest layers to finer types, until the noise is low enough.

Each source of noise is measured alone. Noise adds up, so that predicts which lift removes the most
for its cost. The lifts are lined up in that order, and the simulation says how many are needed.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

import numpy as np

from nnkit.analysis.compare.sqnr import decibels
from nnkit.conversion.quantize.layers import FLOAT, Choice, Layer, Roundings, Source
from nnkit.conversion.quantize.samples import Progress
from nnkit.conversion.quantize.scheme import Scheme
from nnkit.conversion.quantize.sensitivity import noisiest_first
from nnkit.graph.dtypes import Array
from nnkit.graph.quantization import QuantParams

MEASURING_WORK, UNDOING_WORK = 2.5e12, 1e12  # see `samples.py` for the unit
MAX_SAMPLES = 8  # in each trial of a source
NEGLIGIBLE = 0.01  # of the noise that is allowed; a group under it is not halved

# A lift costs 1 for each layer, or 2 for a float one. On top of that, slowing the whole model
# costs 1 for each of its layers, and doubling its size costs this much for each.
COST_OF_SIZE = 4
# Weights of twice the bits have a 256th of the noise. Rounding an input adds some, by a guess.
_NOISE_OF_WEIGHTS = {"weights-int4": 256.0, "dynamic-int8": 8.0}


class Lifter:
    """Finds the cheapest choice whose simulated outputs keep a ratio."""

    def __init__(self, scheme: Scheme, min_sqnr: float, progress: Progress | None) -> None:
        self._scheme, self._first = scheme, scheme.roundings(scheme.choice)
        self._meters = {scheme.meter, scheme.report_meter}
        self._total_bytes = sum(scheme.stored_bytes(x, scheme.dtype) for x in scheme.layers) or 1
        self._total_work = sum(scheme.work.values())
        self._noise = self._measure_sources(_allowed_noise(min_sqnr), progress)
        self._steps: list[Choice] = [scheme.choice]  # each has one more lift
        self._noise_after = cache(lambda step: self._simulate(self._steps[step]))

    def choose(self, min_sqnr: float) -> Choice:
        """The cheapest choice that was found to keep the ratio, or else the one that came nearest.

        Some layer is always left quantised.
        """
        allowed = goal = _allowed_noise(min_sqnr)
        while (noise := self._noise_after(len(self._steps) - 1)) > allowed:
            predicted = self._predict(self._scheme.roundings(self._steps[-1])).max(initial=0)
            goal = min(goal, 0.9 * predicted * allowed / noise)
            if not self._lift_until(goal):
                return self._steps[-1]
        steps = range(len(self._steps))
        first = bisect_left(steps, True, key=lambda step: self._noise_after(step) <= allowed)
        return self._undo_needless(self._steps[first], allowed)

    def sqnr(self, choice: Choice) -> float:
        """The simulated ratio of the worst part of any output."""
        return decibels(1, self._simulate(choice))

    def _simulate(self, choice: Choice) -> float:
        """The noise of the worst part of any output, as a multiple of its signal."""
        roundings = self._scheme.roundings(choice)
        return max(float(meter.noise(roundings).max(initial=0)) for meter in self._meters)

    def _measure_sources(self, allowed: float, progress: Progress | None) -> Array:
        """A row for each source, with the noise that it alone gives each part of the outputs."""
        sources = [*self._first]
        runs = self._scheme.affordable_runs(MEASURING_WORK)
        count = min(max(runs // (2 * len(sources) or 1), 1), MAX_SAMPLES)

        def measure(group: Sequence[Source]) -> Array:
            return self._scheme.meter.noise({x: self._first[x] for x in group}, count)

        found: dict[Source, Array] = {}
        for group, noise in noisiest_first(sources, measure, NEGLIGIBLE * allowed):
            found |= dict.fromkeys(group, noise / len(group))
            if progress:
                progress(len(found), len(sources))
        return np.array([found[source] for source in sources])

    def _predict(self, roundings: Roundings) -> Array:
        """The sum of the sources' noise, each scaled by how much finer it has become."""
        return np.asarray(self._noise_of_each(roundings).sum(0))

    def _noise_of_each(self, roundings: Roundings) -> Array:
        levels = [
            _noise_level(roundings[source]) / _noise_level(first) if source in roundings else 0
            for source, first in self._first.items()
        ]
        return np.asarray(self._noise * np.array(levels)[:, None])

    def _lift_until(self, goal: float) -> bool:
        """Add steps until their noise is predicted to be this low. False if none can be added."""
        count = len(self._steps)
        while lifted := self._best_lift(self._steps[-1], goal):
            self._steps.append(lifted)
        return len(self._steps) > count

    def _best_lift(self, choice: Choice, goal: float) -> Choice | None:
        """The choice with the lift that removes the most excess noise for its cost."""
        each = self._noise_of_each(self._scheme.roundings(choice))
        excess = (each.sum(0) - goal).clip(0)
        loudness = np.minimum(each, excess).sum(1)
        sources = [*self._first]
        best_value, best = 0.0, None
        for position in np.argsort(-loudness, kind="stable"):
            if loudness[position] <= best_value:  # no lift costs under 1
                break
            for change in self._scheme.lifts(choice, sources[position]):
                lifted = {**choice, **change}
                left = (self._predict(self._scheme.roundings(lifted)) - goal).clip(0)
                cost = sum(self._cost(x, change[x]) - self._cost(x, choice[x]) for x in change)
                value = float((excess - left).sum()) / max(cost, 1)
                if value > best_value and self._is_quantized(lifted):
                    best_value, best = value, lifted
        return best

    def _is_quantized(self, choice: Choice) -> bool:
        """Whether some weights are still integers, or some layer is in a model without any."""
        shrinking = [x for x in choice if self._scheme.rounded_weights(x)] or choice
        return any(choice[layer] != FLOAT for layer in shrinking)

    def _cost(self, layer: Layer, dtype: str) -> float:
        scheme = self._scheme
        if dtype == scheme.dtype:
            return 0
        growth = scheme.stored_bytes(layer, dtype) - scheme.stored_bytes(layer, scheme.dtype)
        shares = scheme.work[layer.head] / self._total_work
        shares += COST_OF_SIZE * growth / self._total_bytes
        return (2 if dtype == FLOAT else 1) + len(scheme.layers) * shares

    def _undo_needless(self, choice: Choice, allowed: float) -> Choice:
        """Take back each lift that later ones have made needless, the dearest first."""
        first = self._scheme.choice
        runs_each = sum(len(meter.samples) for meter in self._meters)
        trials = self._scheme.affordable_runs(UNDOING_WORK) // runs_each
        lifted = [layer for layer in choice if choice[layer] != first[layer]]
        lifted.sort(key=lambda layer: -self._cost(layer, choice[layer]))
        now = self._simulate(choice)
        for layer in lifted:
            lower = {**choice, layer: first[layer]}
            before, after = self._scheme.roundings(choice), self._scheme.roundings(lower)
            added = float((self._predict(after) - self._predict(before)).max(initial=0))
            if after == before:
                choice = lower
            elif trials > 0 and now + added <= allowed:
                trials -= 1
                if (noise := self._simulate(lower)) <= allowed:
                    choice, now = lower, noise
        return choice


def _allowed_noise(sqnr: float) -> float:
    return float(10 ** (-np.clip(sqnr, -300, 300) / 10))


def _noise_level(rounding: QuantParams | str) -> float:
    """A number that a source's noise is in proportion to."""
    if isinstance(rounding, QuantParams):
        return rounding.quant.scale[0] ** 2
    return _NOISE_OF_WEIGHTS.get(rounding, 1.0)
