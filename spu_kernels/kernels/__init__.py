"""A kernel for each JAX primitive. Importing a module here enters its kernels in the table of rules."""

from spu_kernels.kernels import (
    contraction,
    elementwise,
    indexing,
    mathematics,
    reduction,
    shapes,
    spu,
    windows,
)
