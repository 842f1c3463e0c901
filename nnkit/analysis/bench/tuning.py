"""Time the candidate tiles of a model's GPU kernels, and keep the fastest in the cache.

A trial runs the whole model with one candidate for each piece of work. So a tile is timed with its
real epilogue and its real neighbours, and it is checked by the model's outputs.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from nnkit.analysis.bench.agreement import disagreement
from nnkit.analysis.bench.result import TunedTile
from nnkit.analysis.bench.workload import Workload
from nnkit.data.match import named_arrays
from nnkit.graph.dtypes import Array
from nnkit.graph.timeline import recording
from nnkit.kernels.launch import TileChoice, Tiles
from nnkit.kernels.opencl import tuned_tiles
from nnkit.kernels.opencl.choice import choose_device
from nnkit.kernels.opencl.probe import verdict
from nnkit.runtime.session import Session
from nnkit.support.errors import Error
from nnkit.support.log import note, note_no_effect
from nnkit.support.progress import progress
from nnkit.support.text import quote

MIN_ROUNDS, MAX_ROUNDS, SECONDS = 2, 20, 0.5  # of one trial, after a round that is not timed
LATER_CALLS = 3  # in a round, where they differ from the first
MIN_GAIN = 0.03  # less may be noise, and the default tile stays


@dataclass
class _Trial:
    choices: dict[str, TileChoice]
    ms: dict[str, float]  # the least that each piece of work has taken in a round
    outputs: list[dict[str, Array]]  # of each call


class _Timed(NamedTuple):
    ms: float
    tile: tuple[int, ...]


def tune(
    open_session: Callable[[], Session],
    workload: Workload,
    device: int | str | None = None,
    seconds: float = math.inf,
) -> list[TunedTile]:
    """Find and store the tiles for sessions on `cl`. No trial starts once `seconds` have passed."""
    found, deadline = choose_device(device), time.monotonic() + seconds
    if not verdict(found).gpu_schedules:
        note_no_effect(f"{quote(found.name)} runs the CPU's kernels", tune=True)
        return []
    default = _run_trial(open_session, workload, {})
    if not default.choices:
        note_no_effect("no kernel of this model has tiles to choose from", tune=True)
        return []
    best = {work: _Timed(default.ms[work], x.tile) for work, x in default.choices.items()}
    count = max(len(choice.candidates) for choice in default.choices.values())
    with progress("tuning", count) as advance:
        for number in range(count):
            if time.monotonic() > deadline:
                note(f"tuning has run out of time after {number} of {count} trials")
                break
            for work, timed in _try_candidate(open_session, workload, default, number).items():
                if timed.ms < default.ms[work] * (1 - MIN_GAIN):
                    best[work] = min(best[work], timed)
            # After each trial, so that an interruption loses little.
            is_saved = tuned_tiles.save(found, {work: timed.tile for work, timed in best.items()})
            advance()
            if not is_saved:
                note("tuning has stopped, since the cache cannot take its results")
                break
    return [
        TunedTile(work, [*timed.tile], timed.ms, [*default.choices[work].tile], default.ms[work])
        for work, timed in best.items()
    ]


def _try_candidate(
    open_session: Callable[[], Session], workload: Workload, default: _Trial, number: int
) -> dict[str, _Timed]:
    """Time each piece of work's candidate of this number. If any is wrong, none counts."""
    tiles = {
        work: tile
        for work, choice in default.choices.items()
        for tile in choice.candidates[number : number + 1]
        if tile != choice.tile
    }
    if not tiles:
        return {}
    named = f"tuning leaves out candidate {number + 1}"
    try:
        trial = _run_trial(open_session, workload, tiles)
    except Error as error:
        note(f"{named}: {error.faults[0].message}")
        return {}
    for ours, expected in zip(trial.outputs, default.outputs, strict=True):
        if difference := disagreement(ours, expected):
            note(f"{named}, which changes the output {quote(difference[0])}: {difference[1]}")
            return {}
    return {work: _Timed(trial.ms[work], tile) for work, tile in tiles.items() if work in trial.ms}


def _run_trial(open_session: Callable[[], Session], workload: Workload, tiles: Tiles) -> _Trial:
    with tuned_tiles.on_trial(tiles):
        session = open_session()
    later = islice(workload.later(), LATER_CALLS if workload.varies or workload.has_prompt else 0)
    calls, tensors = [workload.start(), *later], session.interface.outputs
    trial = _Trial({}, {}, [named_arrays(tensors, session.run(inputs)) for inputs in calls])
    end = time.monotonic() + SECONDS
    for done in range(MAX_ROUNDS):
        if done >= MIN_ROUNDS and time.monotonic() > end:
            break
        session.reset()
        with recording() as events:
            for inputs in calls:
                session.run(inputs)
        nanoseconds = Counter[str]()
        for event in events:
            if choice := event.launch and event.launch.choice:
                trial.choices[choice.work] = choice
                nanoseconds[choice.work] += event.end - event.start
        for work, total in nanoseconds.items():
            trial.ms[work] = min(trial.ms.get(work, math.inf), total / 1e6)
    return trial
