"""Export the random operators. The builtin ones draw float32."""

from dataclasses import replace

from nnkit.formats.circle.exporter.exporter import CircleExporter
from nnkit.formats.circle.exporter.registry import rule
from nnkit.graph.dtypes import FLOAT32, INT32
from nnkit.graph.tensor import Tensor
from nnkit.ops.math.elementwise import affine
from nnkit.support.errors import NotSupported
from nnkit.support.log import note


def _check_draw(w: CircleExporter, seed: float | None) -> None:
    """No verification shows what a draw has lost, so for a target that is refused."""
    if target := w.job.target:
        if seed is not None:
            raise NotSupported(f"has a seed, and {target.title} has another generator")
        if any(x.type.name == "float64" for x in (*w.node.operands, *w.node.outputs)):
            raise NotSupported(f"draws float64, and {target.title} draws only float32")
    if seed is not None:
        note(
            f"{w.node.source.label} loses its seed, since {w.job.format} has another generator: "
            f"it draws other numbers at each run"
        )


def _draw(w: CircleExporter, name: str, like: Tensor, seed: float | None) -> Tensor:
    """Random float32 numbers in the shape of `like`."""
    _check_draw(w, seed)
    if like.shape == ():
        return w.reshape(w.write(name, [w.vector([1])], Tensor("", FLOAT32, (1,))), [])
    return w.write(name, [w.sizes_of(like)], Tensor("", FLOAT32, like.shape))


@rule("RandomUniformLike")
def _uniform(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    *,
    low: float,
    high: float,
    seed: float | None,
    **_: object,
) -> Tensor:
    return w.cast(affine(w, _draw(w, "RANDOM_UNIFORM", x, seed), high - low, low), y.type)


@rule("RandomNormalLike")
def _normal(
    w: CircleExporter,
    y: Tensor,
    x: Tensor,
    *,
    mean: float,
    scale: float,
    seed: float | None,
    **_: object,
) -> Tensor:
    return w.cast(affine(w, _draw(w, "RANDOM_STANDARD_NORMAL", x, seed), scale, mean), y.type)


@rule("Bernoulli")
def _bernoulli(
    w: CircleExporter, y: Tensor, x: Tensor, *, seed: float | None, **_: object
) -> Tensor:
    return w.cast(w.op("Less", _draw(w, "RANDOM_UNIFORM", x, seed), w.cast(x, FLOAT32)), y.type)


@rule("Multinomial")
def _multinomial(
    w: CircleExporter,
    y: Tensor,
    logits: Tensor,
    *,
    sample_size: int,
    seed: float | None,
    **_: object,
) -> Tensor:
    _check_draw(w, seed)
    operands = [w.cast(logits, FLOAT32), Tensor.of(sample_size, INT32)]
    return w.write("MULTINOMIAL", operands, replace(y, shape=(logits.dims[0], sample_size)))
