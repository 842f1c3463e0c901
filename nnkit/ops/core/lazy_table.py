"""A table by operator name that imports each entry's module when the entry is first needed."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TypeVar

from nnkit.support.modules import import_all

T = TypeVar("T")


class LazyTable(Mapping[str, T]):
    """The modules of `nnkit.ops` fill it with `add`, and `index` says which adds which names.

    Listing the table, or asking for a name that the index lacks, imports every module. So a stale
    index costs time, and hides nothing.
    """

    def __init__(self, index: Mapping[str, str]) -> None:
        self._homes = {name: module for module, names in index.items() for name in names.split()}
        self._added: dict[str, T] = {}
        self._ready: dict[str, T] = {}  # those whose module no other thread is still importing
        self._is_complete = False

    def add(self, name: str, entry: T) -> None:
        if name in self._added:
            raise ValueError(f"the operator {name} is registered twice")
        self._added[name] = entry

    def __getitem__(self, name: str) -> T:
        if name in self._ready:
            return self._ready[name]
        if name in self._homes:
            import_module(f"nnkit.ops.{self._homes[name]}")
        if name not in self._added:
            self._import_all()
        self._ready[name] = self._added[name]
        return self._ready[name]

    def __iter__(self) -> Iterator[str]:
        self._import_all()
        return iter(self._added)

    def __len__(self) -> int:
        self._import_all()
        return len(self._added)

    def _import_all(self) -> None:
        if not self._is_complete:
            import_all("nnkit.ops")
            self._is_complete = True
