"""Plain NumPy kernels: the meaning of each operator, and the yardstick for the compiled ones."""

from nnkit.kernels.reference import arithmetic, movement, windows  # noqa: F401
from nnkit.kernels.reference.interpreter import evaluate, run_graph

__all__ = ["evaluate", "run_graph"]
