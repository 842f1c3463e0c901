"""Turn the inputs, `shapes` and `carry` of `bench` into the calls to time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nnkit.analysis.bench.decoding import Decoding
from nnkit.analysis.bench.size_ranges import SizeRanges, VaryingSizes
from nnkit.analysis.bench.workload import Workload
from nnkit.analysis.carried_inputs import CarriedInputs
from nnkit.data import read_inputs
from nnkit.data.pixel_options import Pixels
from nnkit.formats.variants import with_overrides, with_variant
from nnkit.graph.interface import Interface, carry_pairs
from nnkit.graph.model import Model
from nnkit.runtime.carry import carried_pairs
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.validation.shape_args import Sizes, chosen_shapes, variant_for_shapes


def choose_workload(
    model: Model,
    inputs: read_inputs.Inputs = None,
    shapes: Sizes = (),
    carry: Mapping[str, str] | Sequence[str] = (),
    *,
    random: bool = False,
    seed: int = 0,
    padding: bool = False,
    lenient: bool = False,
    pixels: Pixels | None = None,
) -> tuple[Model, Workload, list[Path]]:
    """The variant of a valid model that takes these inputs, its calls, and the files read."""
    model = with_variant(model, variant_for_shapes(model, shapes, lenient, ranges=True))
    arguments = read_inputs.as_arguments(inputs)
    random, has_ranges = random or not arguments, bool(SizeRanges(model, shapes).ranges)
    if has_ranges and carry:
        hint = "give one size: the prompt's length, or that of each step"
        raise UsageError.of("usage", f"a range of sizes cannot go with {option('carry')}", hint)

    interface = Interface.of(model)
    pairs = carried_pairs(model, model, carry_pairs(carry))
    interface.leave_out_carried(pairs)
    interface.carried = dict.fromkeys(pairs)
    given, use = read_inputs.gather_inputs(arguments, interface), read_inputs.OptionUse(random)
    use.add(interface, given.values)
    model = with_overrides(model, given.overridden(model))
    ranges = SizeRanges(model, shapes)
    ranges.require_effect(list(given.values))
    is_plain = not (has_ranges or pairs)
    listed = read_inputs.call_inputs(
        model,
        given,
        ranges.choices(ranges.largest),
        random_seed=seed if random and is_plain else None,
        padding=padding,
        lenient=lenient,
        pixels=pixels,
    )
    values = {x: v for x, v in zip(model.inputs, listed, strict=True) if x in given.values}
    if not random and not is_plain:  # the session says which of them it cannot do without
        values = {
            x: v for x, v in zip(model.inputs, listed, strict=True) if x in values or x not in pairs
        }

    workload = Workload(model.inputs, listed, listed)
    if has_ranges:
        wanted = [x for x in model.inputs if x not in values]
        workload = VaryingSizes(model, ranges, values, wanted, seed, lenient)
    elif pairs:
        pairs = carried_pairs(model, model, carry_pairs(carry))
        carried = CarriedInputs(model, pairs, chosen_shapes(model, shapes), seed, lenient)
        if carried.growth:
            workload = Decoding(model, carried, values)
        else:
            values = carried.complete(values, None).values
            first = [values.get(x) for x in model.inputs]
            workload = Workload(model.inputs, first, [values[x] for x in carried.others])
    use.note_idle(needs_seed=workload.varies)
    return model, workload, given.files
