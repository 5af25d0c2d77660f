"""Values, the context that they are recorded in, their encoding, and the range check."""

from hal.core.context import Context, Settings
from hal.core.encoding import (
    aligned, decode, encode, either, full, is_whole, map_public, public_sentinels, ring_constant, ring_of,
    shadow_of, to_secret,
)  # fmt: skip
from hal.core.formats import Format
from hal.core.reference import Operation, apply_elementwise, evaluate_public, modelled, example_of
from hal.core.value import (
    BOOL, INDEX, REAL, Bounds, Notes, Unrounded, Value, assume, full_bounds, public, secret, uniform, within,
)  # fmt: skip
from hal.core.overloads import call_within, overload, overloadable
