"""A kernel for each JAX primitive. Importing a module here enters its kernels in the table of rules."""

from spu_kernels.kernels import (
    complex_numbers,
    contraction,
    control,
    cumulative,
    elementwise,
    fourier,
    indexing,
    integers,
    keys,
    linalg,
    mathematics,
    reduction,
    refusals,
    scatter,
    shapes,
    sorting,
    sparse,
    special,
    spu,
    windows,
)
