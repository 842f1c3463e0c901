"""From a graph of fixed sizes to kernel launches. Both compiled backends run the same schedule."""

from nnkit.kernels.schedule.formula import is_link
from nnkit.kernels.schedule.scheduler import (
    Guard,
    HostStep,
    Schedule,
    has_kernel,
    schedule,
    takes_epilogue,
)
from nnkit.support.modules import import_all

__all__ = ["Guard", "HostStep", "Schedule", "has_kernel", "is_link", "schedule", "takes_epilogue"]

import_all(__name__)
