"""The two ways to tell whether a model shows a fault: two backends, or the user's command."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from subprocess import TimeoutExpired
from typing import Any, NamedTuple, Protocol

from nnkit.analysis.compare.compare import Run, Tolerance, output_gaps, worst_gaps
from nnkit.analysis.reduce.case_files import CaseFiles
from nnkit.formats.custom_ops import with_ops
from nnkit.formats.load import load
from nnkit.graph.custom_op import CustomOp
from nnkit.runtime.external.child import CRASHED, HUNG, REFUSED
from nnkit.runtime.session import Session
from nnkit.support.errors import Error, Fault, UsageError
from nnkit.support.host import system
from nnkit.support.log import holding
from nnkit.support.subprocesses import ending, last_lines, run_child, time_limit
from nnkit.support.text import quote

_BUG = "bug"
_NOT_THE_MODELS = ("no-runtime", "no-device", "broken-device", "compiler", "runtime-sizes")
_PLACEHOLDER = re.compile(r"\{model\}|\{inputs\}|(?<!\S)\{\}(?!\S)")


class Finding(NamedTuple):
    """A fault that has shown. Two are the same fault if their `identity` is equal."""

    kind: str  # "difference", "crash", "hang", "refusal" or "check"
    identity: tuple[object, ...]
    message: str
    details: Sequence[str] = ()
    severity: float = 1


class Probe(Protocol):
    backends: Sequence[str]  # those that the user has named
    no_fault: str  # says that it has found none

    def examine(self, case: CaseFiles) -> Finding | None:
        """Raises an Error if the case cannot be judged."""

    def command_line(self, case: CaseFiles) -> str:
        """What shows the fault again, in a shell."""


class BackendProbe:
    """Finds outputs that differ, and a backend that fails.

    options  The keywords of each backend's session.
    flags    The same choices and the tolerance, for the command that reproduces a finding.
    """

    def __init__(
        self,
        backends: Sequence[str],
        options: Mapping[str, Mapping[str, Any]],
        tolerance: Tolerance,
        flags: Sequence[str],
        ops: Sequence[CustomOp],
    ) -> None:
        self.backends, self._options = backends, options
        self._tolerance, self._flags, self._ops = tolerance, flags, ops
        self.no_fault = f"{backends[0]} and {backends[1]} agree on these inputs"

    def examine(self, case: CaseFiles) -> Finding | None:
        with holding():
            model = with_ops(load(case.model), self._ops)
            runs = [
                Run(model, case.values, partial(Session, **self._options[name]))
                for name in self.backends
            ]
            errors = [*map(_failure_of, runs)]
        failed = [(name, e) for name, e in zip(self.backends, errors, strict=True) if e]
        for _, error in failed:
            code = error.faults[0].code
            # What neither can run is no case, unless both fail for reasons of their own.
            is_unfit = len(failed) == 2 and code not in (CRASHED, HUNG, REFUSED, _BUG)
            if is_unfit or code in _NOT_THE_MODELS:
                raise error
        if failed:
            return _finding_of(failed[0][0], failed[0][1].faults[0], case)
        gaps = worst_gaps(output_gaps(runs[0], runs[1], self._tolerance))
        if not gaps or gaps[0].ok:
            return None
        where = f"{quote(gaps[0].name)}, from {gaps[0].operator}"
        message = f"{self.backends[0]} and {self.backends[1]} differ at {where}"
        return Finding("difference", (), message, [str(gaps[0])], gaps[0].severity)

    def command_line(self, case: CaseFiles) -> str:
        return system.join_words(["nnkit", "compare", *_arguments(case), *self._flags])


def _failure_of(run: Run) -> Error | None:
    try:
        run.outputs  # noqa: B018
    except Error as error:
        return error
    except Exception as error:  # a bug in one of nnkit's backends is worth reducing too
        return Error.of(_BUG, f"nnkit raises {type(error).__name__}: {error}")
    return None


def _finding_of(backend: str, fault: Fault, case: CaseFiles) -> Finding:
    """A refusal is known by its words, without the numbers and paths that change as it shrinks."""
    kind = {CRASHED: "crash", _BUG: "crash", HUNG: "hang"}.get(fault.code, "refusal")
    words = " ".join([fault.message, *fault.details]).replace(str(case.model.absolute()), "")
    words = re.sub(r"\S*\.partial\S*|0x[\da-f]+|\d+", "", words) if kind == "refusal" else ""
    is_named = fault.code.startswith("runtime-")
    message = fault.message if is_named else f"on {backend}, {fault.message}"
    return Finding(kind, (backend, fault.code, words), message, fault.details)


def _arguments(case: CaseFiles) -> list[str]:
    """The model's path and then the inputs', in a form that no command takes for an option."""
    paths = map(str, [case.model, *case.inputs])
    return [f"./{path}" if path.startswith("-") else path for path in paths]


class CommandProbe:
    """Finds that a shell command fails. It is the same fault if the command ends in the same way.

    `{model}` or `{}` stands for the model's path, and `{inputs}` for the inputs'. Without any of
    them, the model's path is appended.
    """

    backends: Sequence[str] = ()
    no_fault = "the command succeeds on the whole model"

    def __init__(self, command: str) -> None:
        if not command.strip():
            raise UsageError.of("usage", "the command to check with is empty")
        self._command = command if _PLACEHOLDER.search(command) else f"{command.rstrip()} {{model}}"
        self._seconds = time_limit()

    def examine(self, case: CaseFiles) -> Finding | None:
        try:
            done = run_child(system.shell_line(self.command_line(case)), timeout=self._seconds)
        except TimeoutExpired:
            return Finding("hang", (), f"the command does not end within {self._seconds:g} s")
        words = last_lines(f"{done.stdout}\n{done.stderr}")
        if done.returncode in system.cannot_run:
            hint = "give the program's path, or a name that the shell can find"
            raise UsageError.of("usage", "the command to check with cannot be run", hint, words)
        if not done.returncode:
            return None
        return Finding("check", (done.returncode,), f"the command {ending(done.returncode)}", words)

    def command_line(self, case: CaseFiles) -> str:
        model, *inputs = _arguments(case)
        return _PLACEHOLDER.sub(
            lambda found: system.join_words(inputs if found[0] == "{inputs}" else [model]),
            self._command,
        )
