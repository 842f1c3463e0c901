"""The table in which an importer or an exporter looks up its rule for an operator."""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


class RuleTable(dict[str, Callable[..., Result]]):
    def register(self, *names: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
        """Make the decorated function the rule for these operators, which must have none yet."""

        def add(rule: Callable[..., Result]) -> Callable[..., Result]:
            if taken := self.keys() & names:
                raise ValueError(f"there is a rule already for {sorted(taken)}")
            self.update(dict.fromkeys(names, rule))
            return rule

        return add
