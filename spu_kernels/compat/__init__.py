"""SPU's simulator and `ppd`, so that a script moves by changing an import. `spu` is not needed."""

from spu_kernels.compat import ppd
from spu_kernels.compat.options import CompilerOptions, FieldType, ProtocolKind, RuntimeConfig
from spu_kernels.compat.simulation import Simulator, sim_jax

__all__ = ["CompilerOptions", "FieldType", "ProtocolKind", "RuntimeConfig", "Simulator", "ppd", "sim_jax"]
