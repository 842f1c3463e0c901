"""nnkit and onnxruntime, each making one timed call after another on inputs that change."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from peers import onnxruntime_session

Feed = Mapping[str, np.ndarray]


class Runner:
    def run(self, feed: Feed) -> list[np.ndarray]:
        """The outputs that are not carried."""
        raise NotImplementedError

    def reset(self) -> None:
        """Empty the cache."""

    def take_turn(self, feeds: Sequence[Feed]) -> list[tuple[float, list[np.ndarray]]]:
        """Each call's seconds and outputs. The outputs are copied, so that none is held on to."""
        results = []
        for feed in feeds:
            start = time.perf_counter()
            outputs = self.run(feed)
            results.append((time.perf_counter() - start, [np.array(y) for y in outputs]))
            del outputs
        return results


class Nnkit(Runner):
    def __init__(self, path: Path, backend: str, carry: Mapping[str, str]) -> None:
        import nnkit

        self._session = nnkit.Session(path, backend, carry=carry)

    def run(self, feed: Feed) -> list[np.ndarray]:
        return self._session.run(feed)

    def reset(self) -> None:
        self._session.reset()


class Onnxruntime(Runner):
    """It feeds carried outputs back as they are: arrays over its own memory, and no copies.

    `carry` has each carried output's input, and `empty` each such input's first value.
    """

    def __init__(self, path: Path, threads: int, carry: Mapping[str, str], empty: Feed) -> None:
        self._session = onnxruntime_session(str(path), threads)
        self._results = [y.name for y in self._session.get_outputs() if y.name not in carry]
        self._carry, self._empty, self._names = carry, empty, [*self._results, *carry]
        self.reset()

    def run(self, feed: Feed) -> list[np.ndarray]:
        outputs, count = self._session.run(self._names, {**feed, **self._cache}), len(self._results)
        self._cache = dict(zip(self._carry.values(), outputs[count:], strict=True))
        return outputs[:count]

    def reset(self) -> None:
        self._cache = self._empty


class OnnxruntimeInPlace(Runner):
    """One buffer is bound to both a cache's input and its output, as GroupQueryAttention allows.

    `length` is the most tokens that the buffers hold.
    """

    def __init__(
        self, path: Path, threads: int, carry: Mapping[str, str], empty: Feed, length: int
    ) -> None:
        from onnxruntime import OrtValue

        self._session = onnxruntime_session(str(path), threads)
        self._binding = self._session.io_binding()
        self._results = [y.name for y in self._session.get_outputs() if y.name not in carry]
        for name in self._results:  # first, since outputs come in the order that they were bound
            self._binding.bind_output(name)
        self._buffers: list[Any] = []
        for output, name in carry.items():
            buffer = np.zeros([size or length for size in empty[name].shape], empty[name].dtype)
            self._buffers.append(OrtValue.ortvalue_from_numpy(buffer))
            self._binding.bind_ortvalue_input(name, self._buffers[-1])
            self._binding.bind_ortvalue_output(output, self._buffers[-1])

    def run(self, feed: Feed) -> list[np.ndarray]:
        for name, value in feed.items():
            self._binding.bind_cpu_input(name, value)
        for name in self._results:  # anew, as their sizes may have changed
            self._binding.bind_output(name)
        self._session.run_with_iobinding(self._binding)
        outputs = self._binding.get_outputs_as_ortvaluevector()
        return [outputs[number].numpy() for number in range(len(self._results))]
