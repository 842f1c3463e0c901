"""What the C compiler says of this processor's vector unit."""

from nnkit.kernels.cpu.compiler import Compiler
from nnkit.kernels.device import Target


def vector_target(compiler: Compiler, workers: int) -> Target:
    if compiler.defines("__AVX512F__"):
        return Target(16, 32, workers)
    if compiler.defines("__AVX__"):
        return Target(8, 16, workers)
    return Target(4, 32 if compiler.defines("__aarch64__") else 16, workers)
