"""Turn expressions into a plan's formulas, and into the instructions of its loops."""

from collections.abc import Sequence
from functools import reduce

from nnkit.compiler.plan import INT64_RANGE, Formulas
from nnkit.graph.sizes.env import Atom, Expr, ShapeEnv, Value
from nnkit.graph.sizes.symint import unwrap
from nnkit.kernels.device import Instruction


class Registers:
    """Gives each expression a register, and writes the operations that compute it.

    What a call's sizes settle goes into the formulas. What depends on a run-time symbol is added to
    `control`, at the place where it is asked for.
    """

    def __init__(self, env: ShapeEnv, sizes: Sequence[int]) -> None:
        """`sizes` has a symbol or a fixed number for each of a call's sizes."""
        self.control: list[Instruction] = []
        self._env, self._values = env, [0] * len(sizes)
        self._operations: list[Instruction] = []
        self._constants: dict[int, int] = {}
        self._known: dict[object, int] = {}  # by expression, or by operation and operands
        self._fleeting: dict[object, int] = {}  # the same, until control may take another path
        self._run_time: set[int] = set()  # registers
        self._symbols: dict[int, int] = {}  # by atom
        self._accepted: list[tuple[int, int]] = []
        for register, size in enumerate(map(unwrap, sizes)):
            if atom := env.atom_of(size):
                self._symbols[atom.number] = register
            self._accepted.append(atom.range if atom else (size, size))  # type: ignore[arg-type]

    def of(self, number: int) -> int:
        """The register that holds a number."""
        return self._value(self._env.simplify(unwrap(number)))

    def assigned(self, symbol: int) -> int:
        """The register of a run-time symbol that is about to get a value."""
        atom = self._env.atom_of(unwrap(symbol))
        assert atom is not None and atom.run_time
        if atom.number not in self._symbols:
            self._symbols[atom.number] = self._new(is_run_time=True)
        return self._symbols[atom.number]

    def check(self, symbol: int) -> None:
        """Add the guards that can be tested now that this symbol has its value."""
        self.forget()
        value = unwrap(symbol)
        assert isinstance(value, Expr)
        for expr, low, high in self._env.guards:
            if value.run_time <= expr.run_time <= self._symbols.keys():
                low, high = max(low, INT64_RANGE[0]), min(high, INT64_RANGE[1])
                self.control.append(("require", self._value(expr), low, high))

    def forget(self) -> None:
        """Compute run-time values anew from here on, as they may have changed or been skipped."""
        self._fleeting.clear()

    def formulas(self) -> Formulas:
        """Finish. No guard can be added after this."""
        self._env.is_sealed = True
        outer = [guard for guard in self._env.guards if not guard.expr.run_time]
        guards = [(self._value(expr), low, high) for expr, low, high in outer]
        return Formulas(self._values, self._accepted, self._operations, guards)

    def _new(self, is_run_time: bool, value: int = 0) -> int:
        self._values.append(value)
        if is_run_time:
            self._run_time.add(len(self._values) - 1)
        return len(self._values) - 1

    def _value(self, value: Value) -> int:
        if not isinstance(value, Expr):
            if value not in self._constants:
                self._constants[value] = self._new(False, value)
            return self._constants[value]
        known = self._fleeting if value.run_time else self._known
        if value not in known:
            terms = [self._term(*term) for term in sorted(value.terms.items(), reverse=True)]
            known[value] = reduce(lambda a, b: self._apply("add", a, b), terms)
        return known[value]

    def _term(self, monomial: Sequence[int], coefficient: int) -> int:
        factors = [self._atom(self._env.atoms[number]) for number in monomial]
        if coefficient != 1 or not factors:
            factors.append(self._value(coefficient))
        return reduce(lambda a, b: self._apply("multiply", a, b), factors)

    def _atom(self, atom: Atom) -> int:
        if not atom.operation:
            return self._symbols[atom.number]
        return self._apply(atom.operation, *map(self._value, atom.arguments))

    def _apply(self, operation: str, left: int, right: int) -> int:
        is_run_time = left in self._run_time or right in self._run_time
        known, key = self._fleeting if is_run_time else self._known, (operation, left, right)
        if key not in known:
            known[key] = self._new(is_run_time)
            steps = self.control if is_run_time else self._operations
            steps.append((operation, known[key], left, right))
        return known[key]
