"""Make a model take 8-bit pixels, and scale them itself.

It is done in two steps, so that a quantiser sees floats between them: `with_scaling` gives a graph
that takes pixels as floats, and `with_byte_inputs` makes those uint8.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkit.conversion.prepare import typed_graph
from nnkit.data.pixel_options import Pixels
from nnkit.data.preprocess import channel_axis_by_sizes, from_pixels
from nnkit.graph.dims import Shape
from nnkit.graph.dtypes import FLOAT32, FLOAT64, INT32, UINT8, UNIT_SCALE, Array, is_float
from nnkit.graph.model import Graph, Model, Node
from nnkit.graph.quantization import QuantParams
from nnkit.graph.tensor import Tensor
from nnkit.ops import OPERATORS
from nnkit.ops.core.tracer import Tracer
from nnkit.passes.channel_axes import channel_axes
from nnkit.runtime.inputs import described
from nnkit.support.errors import UsageError
from nnkit.support.hints import option
from nnkit.support.log import holding
from nnkit.support.text import quote
from nnkit.validation.validate import check

LEVELS = 256
MAX_CLIPPED = 0.05  # the share of a sample's values that may lie beyond black and white

_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class ImageInput:
    """An input of the source that the written model computes from pixels."""

    tensor: Tensor
    axis: int  # of the channels, in the source's layout
    channels: int
    pixels: Pixels

    @property
    def is_swapped(self) -> bool:
        return self.pixels.bgr and self.channels > 1

    @property
    def is_stored_as_pixels(self) -> bool:
        """Whether the input is quantised, and each of its 256 steps is taken for a level."""
        x = self.tensor
        return x.quant is not None and self.pixels.white is None and x.type.itemsize == 1

    @property
    def order(self) -> list[int]:
        """For each of the source's channels, that of the pixels. It is its own inverse."""
        return ([2, 1, 0, 3] if self.is_swapped else [0, 1, 2, 3])[: self.channels]

    @property
    def table(self) -> Array:
        """The source's value for each of its channels and each level: [channels, 256]."""
        levels = np.tile(np.arange(LEVELS, dtype=UINT8), (self.channels, 1))
        return from_pixels(self.tensor, levels, 0, self.pixels._replace(bgr=False))

    def to_source(self, pixels: Array) -> Array:
        """What the source takes for these pixels, as `run` computes it from an image."""
        return from_pixels(self.tensor, pixels, self.axis, self.pixels)

    def to_pixels(self, value: Array) -> Array:
        """The pixels that are nearest to a value of the source."""
        levels = np.nan_to_num(self._levels(value)).round().clip(0, LEVELS - 1)
        return np.asarray(levels.astype(UINT8).take(self.order, self.axis))

    def require_image(self, value: Array) -> None:
        """Raise UsageError for a value of the source that no image would give."""
        levels = self._levels(value)
        if np.count_nonzero((levels < -1) | (levels > LEVELS)) > MAX_CLIPPED * value.size:
            table = self.table
            message = (
                f"a sample of {quote(self.tensor.name)} runs from {value.min():.4g} to "
                f"{value.max():.4g}, and images give it {table.min():.4g} to {table.max():.4g}"
            )
            hint = f"save pixels as uint8, or check {option('mean')} and {option('std')}"
            raise UsageError.of("input-type", message, hint)

    def _levels(self, value: Array) -> Array:
        x, pixels = self.tensor, self.pixels
        if self.is_stored_as_pixels:
            return np.asarray(value.astype(FLOAT64) - np.iinfo(x.type).min)
        real = QuantParams.of(x).real(value) if x.quant else value.astype(FLOAT64)
        mean, std = (_along(each, self.axis, value.ndim) for each in (pixels.mean, pixels.std))
        return np.asarray((real * std + mean) * 255 / (pixels.white or 1))

    def __str__(self) -> str:
        taken = f"input {quote(self.tensor.name)} takes uint8 {_COLOURS[self.channels]}"
        steps = str(self.pixels)
        if self.is_stored_as_pixels:
            steps = f"{self.tensor.type.name} pixels at {self.tensor.quant}"
        return f"{taken}, and the model makes it {'BGR ' if self.is_swapped else ''}{steps}"


def find_images(
    model: Model, shapes: Mapping[Tensor, Shape], pixels: Pixels, lenient: bool
) -> dict[int, ImageInput]:
    """By position: the inputs that are colour images, or if there are none, the grey ones.

    A convolution or a pool shows where the channels are, and failing that the sizes do.
    """
    check(model, lenient=lenient).require_runnable()
    with holding():
        graph = typed_graph(model, shapes, lenient)
    axes, found = channel_axes(graph), dict[int, ImageInput]()
    for position, (x, typed) in enumerate(zip(model.inputs, graph.inputs, strict=False)):
        is_real = x.dtype is not None and (is_float(x.dtype) or x.quant is not None)
        ranks = (3, 4) if len(model.inputs) == 1 else (4,)
        if not is_real or x.is_container or typed.shape is None or typed.rank not in ranks:
            continue
        axis = axes.get(typed, channel_axis_by_sizes(typed))
        if axis is not None and isinstance(channels := typed.dims[axis], int):
            found[position] = ImageInput(x, axis, channels, pixels)
    images = {n: image for n, image in found.items() if image.channels in (3, 4)}
    images = images or {n: image for n, image in found.items() if image.channels == 1}
    if not images:
        message = f"{option('embed_preprocessing')} finds no image among {described(model.inputs)}"
        hint = (
            "an image is a float or quantised input with 1, 3 or 4 channels; "
            f"if their number is dynamic, fix it with {option('shapes')}"
        )
        raise UsageError.of("usage", message, hint)
    for image in images.values():
        image.table  # noqa: B018  (it raises if the means do not suit the channels)
    return images


def with_scaling(
    graph: Graph, images: Mapping[int, ImageInput], layouts: Mapping[str, Sequence[int]]
) -> Graph:
    """The typed graph with pixels for these inputs. `layouts` says which are transposed."""
    t, inputs = Tracer(), list(graph.inputs)
    for position, image in images.items():
        x = inputs[position]
        if x in graph.outputs:
            message = f"input {quote(x.name)} is an output too, so it cannot become pixels"
            raise UsageError.of("usage", message, f"choose the outputs with {option('until')}")
        axis = layouts[x.name].index(image.axis) if x.name in layouts else image.axis
        inputs[position] = (_look_up if x.quant else _scale)(t, image, x, axis)
        x.name = f"{x.name}/preprocessed"
    return replace(graph, inputs=inputs, nodes=[*t.nodes, *graph.nodes])


def _scale(t: Tracer, image: ImageInput, x: Tensor, axis: int) -> Tensor:
    """Emit what computes a float input from pixels, and return those.

    The factor comes last, where a quantiser can fold it into the first layer's weights.
    """
    pixels = y = Tensor(x.name, FLOAT32, x.shape)
    unit = 255 / (image.pixels.white or 1)
    term = -unit * _along(image.pixels.mean, axis, x.rank)
    factor = 1 / (unit * _along(image.pixels.std, axis, x.rank))
    y = _in_source_order(t, image, y, axis)
    if term.any():
        y = t.op("Add", y, Tensor.of(term, FLOAT32, f"{x.name}/minus_mean"))
    if (factor != 1).any():
        y = t.op("Mul", y, Tensor.of(factor, FLOAT32, f"{x.name}/scale"))
    t.nodes.append(_cast(y, x) if x.dtype != FLOAT32 else Node("Identity", [y], [x]))
    return pixels


def _look_up(t: Tracer, image: ImageInput, x: Tensor, axis: int) -> Tensor:
    """Emit what computes a quantised input from pixels, and return those.

    A table is exact. Arithmetic would round otherwise on each runtime, since with the usual means
    every level lies halfway between two steps.
    """
    pixels, table = Tensor(x.name, UINT8, x.shape), image.table
    only_shifts = x.type.itemsize == 1 and (np.diff(table.astype(INT32)) == 1).all()
    if only_shifts and not image.is_swapped:
        pixels.quant = QuantParams.of(x).unsigned().quant
        t.nodes.append(Node("Identity" if x.dtype == UINT8 else "Requantize", [pixels], [x]))
        return pixels
    rows = _along(range(0, table.size, LEVELS), axis, x.rank)
    levels = _in_source_order(t, image, t.cast(pixels, INT32), axis)
    indices = t.op("Add", levels, Tensor.of(rows, INT32, f"{x.name}/rows"))
    values = replace(Tensor.of(table.ravel(), name=f"{x.name}/table"), quant=x.quant)
    attrs = OPERATORS["Gather"].complete({"axis": 0, "negative": 0})
    t.nodes.append(Node("Gather", [values, indices], [x], attrs))
    return pixels


def _in_source_order(t: Tracer, image: ImageInput, pixels: Tensor, axis: int) -> Tensor:
    return t.op("Gather", pixels, t.ints(image.order), axis=axis) if image.is_swapped else pixels


def with_byte_inputs(graph: Graph, positions: Collection[int], with_scale: bool) -> Graph:
    """The graph with uint8 for the inputs that take pixels. Integer layers get no floats.

    `with_scale` gives the pixels a scale of 1 even where they become floats.
    """
    inputs, nodes = list(graph.inputs), list(graph.nodes)
    for position in positions:
        x = inputs[position]
        readers = [node for node in nodes if x in node.operands]
        inputs[position] = pixels = Tensor(x.name, UINT8, x.shape)
        inner = replace(x, name="")
        if x.quant is None and all(node.op == "Requantize" for node in readers):
            inner, pixels.quant = pixels, UNIT_SCALE
        elif x.quant is None and not with_scale:
            nodes.insert(0, _cast(pixels, inner))
        else:
            pixels.quant = UNIT_SCALE
            nodes.insert(0, Node("Requantize", [pixels], [inner]))
        nodes = [
            replace(node, inputs=[inner if y is x else y for y in node.inputs])
            if node in readers
            else node
            for node in nodes
        ]
    return replace(graph, inputs=inputs, nodes=nodes)


def _cast(x: Tensor, y: Tensor) -> Node:
    return Node("Cast", [x], [y], OPERATORS["Cast"].complete({"to": y.type}))


def _along(values: Sequence[float], axis: int, rank: int) -> Array:
    """One number, or one for each channel, in a shape that broadcasts along this axis."""
    shape = [-1] + [1] * (rank - axis - 1) if len(values) > 1 else []
    return np.array(values, FLOAT64).reshape(shape)
