"""The memory for intermediate tensors, which all of a session's plans share."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet

if TYPE_CHECKING:
    from nnkit.kernels.device import Device


class Tenant(Protocol):
    def unbind(self) -> None:
        """Let go of the slots."""


class Arena:
    """Slots that grow to the largest sizes asked for. Nothing in them lasts from one plan's run."""

    def __init__(self, device: Device[Any]) -> None:
        self.device = device
        self._sizes: list[int] = []
        self._slots: list[Any] = []
        self._tenants: WeakSet[Tenant] = WeakSet()

    def reserve(self, sizes: Sequence[int], tenant: Tenant, other_bytes: int = 0) -> list[Any]:
        """Slots of at least these sizes. If they have to move, every tenant is unbound first.

        `other_bytes` are what the tenant has on the device besides.
        """
        pairs = list(zip_longest(sizes, self._sizes, fillvalue=-1))
        if any(wanted > held for wanted, held in pairs):
            for each in self._tenants:
                each.unbind()
            self._sizes, self._slots = [], []  # so that the old and the new are never both held
            grown = [self.grown(wanted, held) for wanted, held in pairs]
            limits = self.device.limits
            if limits and not limits.allow(sum(grown) + other_bytes, max(grown)):
                grown = list(sizes)
            self._slots, self._sizes = self.device.allocate_arena(grown), grown
        self._tenants.add(tenant)
        return self._slots[: len(sizes)]

    @staticmethod
    def grown(wanted: int, held: int) -> int:
        """A slot grows by half at the least, so that slowly rising sizes seldom move it."""
        return held if wanted <= held else max(wanted, held + held // 2)
