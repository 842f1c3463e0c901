"""What the C compiler says of this processor's vector unit."""

from nnkit.graph.types import INT8, INT16, UINT8
from nnkit.kernels.cpu.compiler import Compiler
from nnkit.kernels.device import Target


def vector_target(compiler: Compiler, workers: int) -> Target:
    has = compiler.defines
    if has("__aarch64__"):
        return Target(4, 32, workers, dot_input=INT8 if has("__ARM_FEATURE_DOTPROD") else None)
    is_wide = has("__AVX512BW__") and has("__AVX512VL__")
    dot_input = UINT8 if (is_wide and has("__AVX512VNNI__")) or has("__AVXVNNI__") else INT16
    if is_wide:
        return Target(16, 32, workers, dot_input=dot_input)
    return Target(8 if has("__AVX__") else 4, 16, workers, dot_input=dot_input)
