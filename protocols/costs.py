"""The network that circuits are chosen for, and what a protocol says that its gadgets cost there."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from protocols.errors import ConfigError


@dataclass(frozen=True)
class Network:
    """The network for which circuits are chosen and times are predicted.

    Attributes:
        latency: The delay of a message, one way, in seconds.
        bandwidth: The bits that each link carries in a second.
    """

    latency: float
    bandwidth: float

    def __post_init__(self) -> None:
        if not (isinstance(self.latency, Real) and 0 <= self.latency < math.inf):
            raise ConfigError(f"a network's latency is a number of seconds, not {self.latency!r}")
        if not (isinstance(self.bandwidth, Real) and self.bandwidth > 0):
            raise ConfigError(f"a network's bandwidth is a number of bits a second, not {self.bandwidth!r}")


NETWORKS = {"wan": Network(0.02, 100e6), "lan": Network(0.0003, 10e9)}


def price(network: Network, rounds: float, bits: float) -> float:
    """Roughly the seconds that a gadget takes. Its traffic spreads over two links or more."""
    return rounds * network.latency + bits / (2 * network.bandwidth)


class Cost(NamedTuple):
    rounds: int
    bits: int  # on the wire for each element


class Costs(NamedTuple):
    """Rough figures for 64-bit words, by which the planners choose between few rounds and few bits."""

    network: Network
    comparison: Cost
    selection: Cost  # of one word or another by a bit
    shuffle: Cost
    conversion_bits: int  # from a bit to an integer
    mark_bits: int  # for one entry of a one-hot vector of integers
    operand_bits: int  # for one entry of a matrix that is multiplied
    fan_in: int  # the most bits that an AND takes in one round
    table_row_bits: float  # for each row of a table, where a term of its polynomials costs three words

    @property
    def indexing_bits(self) -> int:
        """For each row that a secret index might choose."""
        return self.mark_bits + self.operand_bits

    def seconds(self, rounds: float, bits: float) -> float:
        return price(self.network, rounds, bits)
