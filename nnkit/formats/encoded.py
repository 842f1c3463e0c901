"""A model as the bytes of its files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

# Written one after another. Weights stay views of their arrays, so that no file is held whole.
Pieces: TypeAlias = Sequence[bytes | memoryview]


@dataclass(frozen=True)
class Encoded:
    main: Pieces
    beside: Mapping[str, Pieces] = field(default_factory=dict)  # by file name: external weights
