"""`Session`, the public way to run a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from nnkit.graph.interface import Variant, carry_pairs, note_idle_signature_names, resized_axes
from nnkit.kernels.names import COMPILED_BACKENDS
from nnkit.runtime.engine import Engine, EntryPoint
from nnkit.runtime.executor import CacheMiss
from nnkit.runtime.inputs import in_order, is_raw
from nnkit.runtime.model_source import ModelSource, source_from_pickle
from nnkit.runtime.open_device import check_choice, note_idle_choices
from nnkit.runtime.program import Program
from nnkit.runtime.session_state import SessionState, split_carried
from nnkit.runtime.steady_call import SteadyCall
from nnkit.support.errors import NoCompiler, Unsupported
from nnkit.support.fork_safety import ForkSafeLock
from nnkit.support.hints import EXTERNAL_BACKENDS
from nnkit.support.log import note_no_effect

if TYPE_CHECKING:
    from nnkit.formats.custom_ops import Ops
    from nnkit.formats.load import Source
    from nnkit.graph.dtypes import Array
    from nnkit.graph.interface import Carry
    from nnkit.graph.model import Model
    from nnkit.runtime.external.engine import ExternalEngine

    Sizes = Sequence[int | None]  # None: as the array or the model has it

_NO_VALUES: dict[Any, Any] = {}


class Session:
    """Validates a model, and runs it on one backend at any input sizes.

    backend   "cpu" (compiled kernels), "cl" (OpenCL) or "ref" (plain NumPy). Or another runtime,
              in a child process: "onnxruntime", "litert", "onert" or "tflite-micro".
    device    For "cl": an index from `nnkit devices`, "gpu", "cpu", or part of a name.
    threads   By default, as many as the process may use.
    fallback  If false, it is an error for "cl" to compute an operator on the CPU, or for "cpu" to
              find no C compiler.
    lenient   Trust computed shapes over those that the model declares.
    signature The key of the entry point to run, for a model that has several.
    signature_names
              Give the inputs and outputs of `model` the signature's names, and return the outputs
              in the signature's order. A call takes either name in any case.
    carry     Outputs, each with the input that it feeds at the next call. A `*` in both names
              stands for the same text. Calls then neither need those inputs nor give those outputs.
    tensors   Names or globs of the model's tensors, which calls then give in place of its outputs.
    ops       Custom operators: each a `CustomOp`, or a Python file that defines some.

    The first call makes a plan, which serves other input sizes too, and so takes longer. For a
    model that is given by its path and without `ops`, the disk cache keeps the plans. Calls from
    several threads take turns. A session can be pickled, with its state.
    """

    def __init__(
        self,
        model: Source,
        backend: str = "cpu",
        *,
        device: int | str | None = None,
        threads: int | None = None,
        fallback: bool = True,
        lenient: bool = False,
        signature: str | None = None,
        signature_names: bool = False,
        carry: Mapping[str, str] | Iterable[str] | None = None,
        tensors: str | Iterable[str] = (),
        ops: Ops = None,
    ) -> None:
        check_choice(backend, device, threads)
        note_idle_choices([backend], threads, fallback)
        self.backend, self.signature, pairs = backend, signature, carry_pairs(carry)
        self._options: dict[str, Any] = {
            "device": device,
            "threads": threads,
            "fallback": fallback,
            "lenient": lenient,
            "signature": signature,
            "signature_names": signature_names,
            "carry": dict(pairs) if isinstance(carry, Mapping) else [*map("=".join, pairs)],
            "tensors": _patterns(tensors),
        }
        self.source = _open_source(model, backend, ops)
        self.external: ExternalEngine | None = None  # for the commands
        if backend in EXTERNAL_BACKENDS:
            from nnkit.runtime.external import engine

            self.external = engine.ExternalEngine(self.source, backend, threads, lenient)
        self._engine = self.external or Engine(
            self.source, backend, device, threads, fallback, lenient
        )
        chosen = self._options["tensors"]
        variant = Variant(signature, bool(signature_names), carry=pairs, tensors=chosen)
        self._entry = self._engine.entry(variant)
        self._engine.open(self._entry)
        self.interface = self._entry.record.interface
        self.device_name, self.threads = self._engine.device_name, self._engine.threads
        if signature_names:
            note_idle_signature_names(self.interface)
        self._entries = {self._entry.variant: self._entry}
        self._signatures: dict[str, EntryPoint] = {}
        self._has_noted_padding = False
        self._state = SessionState({})
        self._calls = ForkSafeLock()

    @property
    def model(self) -> Model:
        """The model, with the session's signature as its main graph. It may be loaded only now."""
        return self._engine.model(self._entry.variant)

    @property
    def carry(self) -> Carry:
        """The pairs to carry, by the names in `model`, for the commands."""
        return self._engine.model_and_carry(self._entry.variant)[1]

    @property
    def fallbacks(self) -> list[str]:
        """The kinds of operator that calls so far have computed in NumPy, for want of a kernel."""
        return list(self._engine.fallbacks)

    def reset(self) -> None:
        """Return a stateful model to its start. It does nothing to others."""
        with self._calls.lock:
            self._state.clear()
            self._engine.reset()

    def run(
        self,
        inputs: Sequence[Any] | Mapping[str, Any] = (),
        *,
        shapes: Sequence[Sizes | None] | Mapping[str, Sizes] | None = None,
        out: Sequence[Any] | Mapping[str, Any] | None = None,
        padding: bool = False,
        signature: str | None = None,
    ) -> list[Array]:
        """The outputs, in the model's order. They belong to the caller.

        inputs     Arrays or raw bytes, in the model's order or by name. None omits an optional one.
                   An ONNX input that has a default can be given by name only. A carried input
                   that is given takes the place of what the last call left.
        shapes     For inputs given as raw bytes, where the model does not fix their shape. In a
                   lenient session, they also resize a Circle or TFLite input of fixed shape.
        out        Buffers to write the outputs into. The results are then views of them.
        padding    Accept raw inputs and output buffers that are longer than needed.
        signature  Run this entry point instead of the session's own. All share one state.
        """
        entry = self._entry if signature is None else self._entry_of_signature(signature)
        if shapes and self._options["lenient"]:
            entry = self._entry_with_shapes(entry, shapes)
        if padding and not (out or self._has_noted_padding):
            self._note_idle_padding(inputs)
        carried = _NO_VALUES
        if entry.record.interface.carried:
            inputs, carried = split_carried(entry.record.interface, inputs, shapes, padding)
        while (values := entry.bind(inputs, shapes, padding)) is None:
            before = entry.record.interface.carried
            entry = self._entry_for(entry.variant.extend(overridden=entry.overridden_by(inputs)))
            pairs = zip(before, entry.record.interface.carried, strict=True)
            carried = {new: carried[old] for old, new in pairs if old in carried}
        interface, deliver_to = entry.record.interface, None
        if out:
            from nnkit.runtime.outputs import deliver

            buffers = in_order(out, interface.outputs, interface.outputs_by_name(), "output")
            deliver_to = partial(deliver, interface.outputs, buffers=buffers, padding=padding)
        with self._calls.lock:
            steady, self._state.steady = self._state.steady, None
            is_alike = steady and steady.program is entry.program and not (out or carried)
            if steady and is_alike and (outputs := steady.run(values)) is not None:
                self._state.steady = steady
                return outputs
            if entry.record.roles.states:
                return self._run_with_state(entry, values, carried, deliver_to)
            outputs = self._run(entry, values)
            return deliver_to(outputs) if deliver_to else outputs

    def intermediates(
        self, inputs: Sequence[Any] | Mapping[str, Any] = (), tensors: str | Iterable[str] = "*"
    ) -> dict[str, Array]:
        """Make a call, and return tensors of the main graph by name, in place of the outputs.

        `tensors` are names or globs. Each new choice makes a plan of its own. A stateful model
        advances as in `run`.
        """
        if not (patterns := _patterns(tensors)):
            return {}
        view = self._view_of(self._entry.variant._replace(tensors=patterns))
        return {y.name: x for y, x in zip(view.interface.outputs, view.run(inputs), strict=True)}

    def _run(self, entry: EntryPoint, values: Sequence[Any]) -> list[Any]:
        try:
            try:
                results = entry.program.run(values)
            except CacheMiss:
                self._engine.complete(entry)
                results = entry.program.run(values)
            for position, labels in entry.record.labels.items():
                results[position] = labels.apply(results[position])
            return results
        except NoCompiler as error:
            self._engine.interpret(entry, error)
            return self._run(entry, values)
        except MemoryError:
            raise Unsupported.of("memory", "there is not enough memory to run the model") from None

    def _run_with_state(
        self,
        entry: EntryPoint,
        inputs: Sequence[Any],
        carried: Mapping[Any, Array],
        deliver_to: Callable[[list[Array]], list[Array]] | None,
    ) -> list[Array]:
        """The state advances only once nothing can fail any more."""
        states = self._state.for_call(entry.record, inputs, carried)
        values = [*inputs, *states]
        results, program = self._run(entry, values), entry.program
        outputs, updates = results[: -len(states)], results[-len(states) :]
        if deliver_to:
            outputs = deliver_to(outputs)
        steady = None
        if (
            isinstance(program, Program)
            and not entry.record.labels
            and SteadyCall.can_repeat(program, inputs, states, updates)
        ):
            steady = SteadyCall(program, inputs, states)
        program.commit(values)
        self._state.advance(entry.record, states, updates)
        self._state.steady = steady
        return outputs

    def _entry_for(self, variant: Variant) -> EntryPoint:
        """The entry that runs a variant. Each is checked when it is first called."""
        with self._calls.lock:
            if variant not in self._entries:
                self._engine.open(entry := self._engine.entry(variant))
                self._entries[variant] = entry
            return self._entries[variant]

    def _entry_of_signature(self, key: str) -> EntryPoint:
        entry = self._signatures.get(key)
        if entry is None:
            entry = self._entry_for(
                self._entry.variant._replace(signature=key, overridden=(), resized=())
            )
            self._signatures[key] = entry
        return entry

    def _entry_with_shapes(self, entry: EntryPoint, shapes: Any) -> EntryPoint:
        interface = entry.record.interface
        listed = in_order(shapes, interface.inputs, interface.inputs_by_name(), "input")
        axes = resized_axes(interface, dict(zip(interface.inputs, listed, strict=True)))
        return self._entry_for(entry.variant.extend(resized=axes)) if axes else entry

    def _note_idle_padding(self, inputs: Any) -> None:
        """Only the first call that allows padding is looked at, so that the others lose no time."""
        self._has_noted_padding = True
        values = list(inputs.values()) if isinstance(inputs, Mapping) else inputs
        if not (isinstance(values, list | tuple) and any(map(is_raw, values))):
            note_no_effect("no input is raw bytes, and there is no buffer in out", padding=True)

    def view(
        self, overridden: Iterable[str] = (), resized: Iterable[tuple[int, int]] = ()
    ) -> Session:
        """A session of a further variant of the model, for the commands. It shares the state.

        Its `interface` and `model` are the variant's.
        """
        return self._view_of(self._entry.variant.extend(overridden, resized))

    def _view_of(self, variant: Variant) -> Session:
        view = object.__new__(Session)
        vars(view).update(vars(self))
        view._entry = self._entry_for(variant)
        view.interface = view._entry.record.interface
        return view

    def __getstate__(self) -> tuple[Any, ...]:
        with self._calls.lock:
            self._engine.require_picklable()
            state = self._state.arrays()
        options = self._options | {"ops": self.source.ops}
        return self.source.for_pickle(), self.backend, options, state

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        source, backend, options, state = pickled
        Session.__init__(self, source_from_pickle(source), backend, **options)
        self._state = SessionState(state)


def _patterns(tensors: str | Iterable[str]) -> tuple[str, ...]:
    return (tensors,) if isinstance(tensors, str) else tuple(tensors)


def _open_source(model: Source, backend: str, ops: Ops) -> ModelSource:
    if not ops:
        return ModelSource(model, cached=backend in COMPILED_BACKENDS)
    from nnkit.formats.custom_ops import load_ops, note_idle_ops

    source = ModelSource(model, cached=False, ops=load_ops(ops))
    if backend in EXTERNAL_BACKENDS:
        note_no_effect("another runtime computes with its own operators", ops=True)
    else:
        note_idle_ops(source.model())
    return source
