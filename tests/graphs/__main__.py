"""Try many random graphs: `PYTHONPATH=tests python -m graphs 5000`."""

import argparse
import logging
import sys
import traceback
from collections import Counter

import onnx

from graphs import random_graph
from graphs.judge import check
from nnkit.runtime import planner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--on", default="ref,cpu,cl,litert,onnxruntime", help="what to run the graphs on"
    )
    parser.add_argument("--show", action="store_true", help="print each graph")
    options = parser.parse_args()
    logging.getLogger("nnkit").setLevel(logging.ERROR)
    planner.PINS_AFTER_A_BUG = False
    outcomes = Counter()
    for seed in range(options.first, options.first + options.count):
        graph = random_graph(seed)
        if options.show:
            print(onnx.printer.to_text(onnx.load_from_string(graph.model)))
        for runner in options.on.split(","):
            outcomes[runner, _outcome(graph, runner, seed)] += 1
    for (runner, outcome), count in sorted(outcomes.items()):
        print(f"{runner}: {count} {outcome}")
    return any(outcome == "wrong" for _, outcome in outcomes)


def _outcome(graph, runner, seed):
    try:
        return check(graph, runner)
    except Exception:
        print(f"seed {seed} on {runner}:", traceback.format_exc(limit=-2), flush=True)
        return "wrong"


if __name__ == "__main__":
    sys.exit(main())
