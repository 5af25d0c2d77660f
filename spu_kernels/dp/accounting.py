"""What several releases cost together. docs/protocol.md has the argument."""

import math
from collections.abc import Sequence
from fractions import Fraction

from protocols.errors import needing_extra


def epsilon_of_zcdp(rho: float, delta: float) -> float:
    """Of releases whose zero-concentrated privacy losses add up to rho."""
    if not delta:
        return math.inf
    with needing_extra("dp"):
        import dp_accounting
    accountant = dp_accounting.rdp.RdpAccountant()
    return float(accountant.compose(dp_accounting.ZCDpEvent(rho)).get_epsilon(delta))


def composed(epsilons: Sequence[Fraction], delta: float) -> Fraction | float:
    """The lesser of two bounds. Both hold even if each epsilon was chosen in view of earlier results."""
    total = sum(epsilons, Fraction())
    concentrated = epsilon_of_zcdp(float(sum(x * x for x in epsilons) / 2), delta)
    return total if total <= concentrated else concentrated
