"""Check the edits that a caller asks for against the model, and apply them to its graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nnkit.conversion.edits.batch_change import BatchChange, split_batch_change
from nnkit.conversion.edits.freeze import freeze_inputs, settled_dimensions
from nnkit.conversion.edits.preprocessing import ImageInput, find_images, with_byte_inputs
from nnkit.conversion.edits.rename import Renaming
from nnkit.data.pixel_options import Pixels
from nnkit.graph.model import Graph, Model
from nnkit.graph.tensor import Tensor
from nnkit.support.text import count, quote
from nnkit.validation.shape_args import Sizes, adapt_to_shapes, chosen_shapes


@dataclass(frozen=True)
class Edits:
    """How the written model is to differ from its source. Inputs go by their positions."""

    simplify: bool = False
    renaming: Renaming = field(default_factory=Renaming)
    frozen: Mapping[Tensor, Tensor] = field(default_factory=dict)  # each input's constant
    settled: Mapping[str, int] = field(default_factory=dict)  # the dimensions that those fix
    images: Mapping[int, ImageInput] = field(default_factory=dict)
    batch: BatchChange | None = None

    @property
    def change_the_graph(self) -> bool:
        """Whether the model has to be rebuilt. A copy can take new names."""
        return bool(self.simplify or self.frozen or self.images or self.batch)

    @property
    def float_images(self) -> list[int]:
        """The positions of the images that the source takes as floats."""
        return [position for position, image in self.images.items() if not image.tensor.quant]

    def finish(self, graph: Graph, family: str) -> Graph:
        """The last step on a graph, after any quantising."""
        # Circle is for onert, whose Python package takes uint8 only if that has a scale.
        return with_byte_inputs(graph, self.float_images, with_scale=family == "circle")

    def describe(self, source: Model, operators: Mapping[str, int]) -> list[str]:
        """A sentence for each edit but a tensor's new name. `operators` counts those written."""
        lines = [
            f"the dimension {quote(old)} is now {quote(new)}"
            for old, new in self.renaming.dimensions.items()
        ]
        lines += [
            f"input {quote(x.name)} is now a constant of {constant.type_text}"
            for x, constant in self.frozen.items()
        ]
        lines += [
            f"that fixes the dimension {quote(name)} at {size}, in the other inputs too"
            for name, size in self.settled.items()
        ]
        lines += map(str, self.images.values())
        if self.batch:
            lines.append(str(self.batch))
        if self.simplify:
            before = count(sum(len(graph.nodes) for graph in source.all_graphs()), "operator")
            lines.append(f"simplified from {before} to {sum(operators.values()):,}")
        return lines


class EditPlan(NamedTuple):
    """The edits, and what they leave of the model and of the options that concern its inputs."""

    edits: Edits
    model: Model  # without the frozen inputs
    shapes: Sizes | None  # without the change of batch
    pixels: Pixels | None  # with the inputs for which a uint8 array is an image


def plan_edits(
    model: Model,
    shapes: Sizes | None,
    pixels: Pixels | None,
    freeze: Mapping[str, Any] | None,
    embed_preprocessing: bool,
    lenient: bool,
) -> EditPlan:
    """Raises UsageError for an edit that does not suit the model."""
    model, frozen = freeze_inputs(model, freeze or {}, pixels, lenient)
    batch, shapes = split_batch_change(model, shapes, lenient)
    if settled := settled_dimensions(model, frozen):
        shapes = _with_sizes(shapes, settled)
    images = {}
    if embed_preprocessing:
        pixels, sized = pixels or Pixels(), adapt_to_shapes(model, shapes, lenient)
        images = find_images(sized, chosen_shapes(sized, shapes), pixels, lenient)
        axes = tuple((image.tensor.name, image.axis) for image in images.values())
        pixels = pixels._replace(embedded=axes)
    edits = Edits(frozen=frozen, settled=settled, images=images, batch=batch)
    return EditPlan(edits, model, shapes, pixels)


def _with_sizes(shapes: Sizes | None, sizes: Mapping[str, int]) -> Sizes:
    if isinstance(shapes, Mapping):
        return {**shapes, **sizes}
    texts = [shapes] if isinstance(shapes, str) else shapes or ()
    return [*texts, *(f"{name}={size}" for name, size in sizes.items())]
