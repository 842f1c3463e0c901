"""Import the random operators."""

from nnkit.formats.circle.importer.importer import CircleImporter
from nnkit.formats.circle.importer.registry import builtin
from nnkit.graph.tensor import Tensor
from nnkit.ops.core.checks import is_single
from nnkit.support.errors import NotSupported

# No row here takes the seeds, so a model that sets them is refused: it counts on Philox's numbers.


@builtin("RANDOM_UNIFORM", "shape", "RandomOptions")
@builtin("RANDOM_STANDARD_NORMAL", "shape", "RandomOptions")
def _random(e: CircleImporter, shape: Tensor) -> Tensor:
    op = "RandomUniformLike" if e.node.op == "RANDOM_UNIFORM" else "RandomNormalLike"
    return e.op(op, e.op("Expand", e.zero(), shape))


@builtin("MULTINOMIAL", "logits samples", "RandomOptions")
def _multinomial(e: CircleImporter, logits: Tensor, samples: Tensor) -> Tensor:
    is_single(samples, "the number of samples")
    if samples.constant is None or samples.type_text[:3] != "int":
        raise NotSupported("is supported only with a constant whole number of samples")
    return e.op("Multinomial", logits, dtype=e.index_type(), sample_size=samples.ints()[0])
