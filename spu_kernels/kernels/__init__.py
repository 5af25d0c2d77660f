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
    linalg,
    mathematics,
    reduction,
    scatter,
    shapes,
    sorting,
    sparse,
    spu,
    windows,
)
