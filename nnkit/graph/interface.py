"""What a caller needs to know of a model in order to feed it and to name its results."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nnkit.graph.model import Model
    from nnkit.graph.tensor import Tensor


class Interface:
    """It answers as a `Model` does, and a session has it without loading one."""

    def __init__(
        self,
        inputs: list[Tensor],
        outputs: list[Tensor],
        input_names: dict[str, Tensor],
        output_names: dict[str, Tensor],
        path: Path | None,
    ) -> None:
        self.inputs, self.outputs, self.path = inputs, outputs, path
        self._input_names, self._output_names = input_names, output_names
        self.optional: set[Tensor] = set()  # the inputs that a session finds may be left out

    @classmethod
    def of(cls, model: Model) -> Interface:
        public = {n: y for s in model.signatures if s.graph == 0 for n, y in s.outputs.items()}
        names = {n: y for n, y in public.items() if y in model.outputs}
        names |= {y.name: y for y in model.outputs}
        return cls(model.inputs, model.outputs, model.inputs_by_name(), names, model.path)

    def inputs_by_name(self) -> dict[str, Tensor]:
        return self._input_names

    def outputs_by_name(self) -> dict[str, Tensor]:
        return self._output_names
