"""A kernel for each JAX primitive. Importing a module here enters its kernels in the table of rules."""

from spu_kernels.kernels import (
    contraction,
    control,
    cumulative,
    elementwise,
    indexing,
    integers,
    mathematics,
    reduction,
    scatter,
    shapes,
    sorting,
    spu,
    windows,
)
