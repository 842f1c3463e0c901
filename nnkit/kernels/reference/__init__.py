"""Plain NumPy kernels: the meaning of each operator, and the yardstick for the compiled ones."""

from nnkit.kernels.reference.interpreter import evaluate, run_graph
from nnkit.support.modules import import_all

__all__ = ["evaluate", "run_graph"]

import_all(__name__)
