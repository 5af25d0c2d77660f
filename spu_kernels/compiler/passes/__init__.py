"""The compiler's passes. Each takes a `Program` and gives one, and its module says what it means."""

from spu_kernels.compiler.passes.fusion import fuse_activations
from spu_kernels.compiler.passes.kinds import assign_kinds
from spu_kernels.compiler.passes.masks import select_by_masks
from spu_kernels.compiler.passes.repeats import drop_repeats
from spu_kernels.compiler.passes.rounding import round_where_compared
from spu_kernels.compiler.passes.softmax import bound_softmax

# These apply to a whole program, and again to each loop body, branch, and kernel that is written in JAX.
REWRITES = (
    drop_repeats,
    assign_kinds,
    select_by_masks,
    round_where_compared,
    bound_softmax,
    fuse_activations,
    assign_kinds,
)
