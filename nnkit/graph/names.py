"""The two names that an input or an output may have."""

from typing import NamedTuple

from nnkit.support.text import quote


class NamePair(NamedTuple):
    """What the file calls an input or an output, and what its signature does, if it has one."""

    tensor_name: str
    signature_name: str | None = None

    def other_than(self, name: str) -> str | None:
        """The name to show beside `name`, if the two differ."""
        if self.signature_name in (None, self.tensor_name):
            return None
        return self.tensor_name if name == self.signature_name else self.signature_name

    def label(self, name: str) -> str:
        """`name` in quotes, with the other name after it if there is one."""
        if (other := self.other_than(name)) is None:
            return quote(name)
        kind = "tensor" if other == self.tensor_name else "signature"
        return f"{quote(name)} ({kind} {quote(other)})"
