"""The hardware abstraction layer: operations on public and secret values, over any protocol.

This package is internal to spu-kernels. Kernels reach its common names here; its own modules never do.
"""

from hal import floats, integers
from hal.core import check, infinities
from hal.core.context import Context, Settings
from hal.core.encoding import decode, encode, full, is_whole, natural_scale, ring_of, to_secret
from hal.core.formats import Format
from hal.core.overloads import call_within
from hal.core.reference import apply_elementwise, evaluate_public, modelled
from hal.core.value import BOOL, INDEX, REAL, Value, assume, full_bounds, public, secret, uniform
from hal.ops import *  # noqa: F403
from hal.ops import infinity
from hal.ordering.indexing import confine, each_row, gather_rows, one_hot, sum_rows
from hal.ordering.maxima import tournament
from hal.ordering.searching import count_below
from hal.ordering.sorting import Ordering
from hal.ordering.top_k import top_k
