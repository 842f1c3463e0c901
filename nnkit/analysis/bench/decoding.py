"""The calls of a decoder: a prompt, and then one token after another while its cache grows."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from nnkit.analysis.bench.workload import Inputs, Workload
from nnkit.analysis.carried_inputs import CarriedInputs
from nnkit.graph.model import Model
from nnkit.graph.tensor import Tensor
from nnkit.support.hints import option


class Decoding(Workload):
    """The `given` values are the prompt's. Those that do not follow the cache serve each token."""

    varies, has_prompt, default_runs = True, True, 128

    def __init__(self, model: Model, inputs: CarriedInputs, given: Mapping[Tensor, Any]) -> None:
        self._tensors, self._inputs, self._token = model.inputs, inputs, 0
        self._prompt = prompt = inputs.complete(given, None)
        self._kept = {x: prompt.values[x] for x in inputs.others if not inputs.follows_length(x)}
        self._start = prompt.past + prompt.new
        self._step = inputs.complete(self._kept, self._start, 1).new
        first = [prompt.values.get(x) for x in model.inputs]
        super().__init__(model.inputs, first, first)
        self.shapes = {x.name: self.shapes[x.name] for x in inputs.others if x.name in self.shapes}
        self.smallest_shapes = self.shapes

    def start(self) -> Inputs:
        self._token = 0
        return self._first

    def later(self) -> Iterator[Inputs]:
        for token, past in enumerate(count(self._start, self._step), 1):
            self._token = token
            values = self._inputs.complete(self._kept, past, 1).values
            yield [values.get(x) for x in self._tensors]

    def sizes(self, warmup: int, runs: int) -> list[dict[str, int]]:
        return [{"cache": self._start + self._step * number} for number in range(runs)]

    def fields(self) -> dict[str, Any]:
        return {"prompt": {"tokens": self._prompt.new, "cache": self._prompt.past}}

    def explain(self) -> tuple[str, str]:
        if not self._token:
            return f"with a prompt of {self._prompt.new:,} tokens", ""
        length = self._start + self._step * (self._token - 1)
        hint = f"if the model takes no longer text, time fewer tokens with {option('runs')}"
        return f"at token {self._token:,}, with {length:,} in the cache", hint
