"""The network that circuits are chosen for."""

import math
from dataclasses import dataclass
from numbers import Real

from protocols.errors import ConfigError


@dataclass(frozen=True)
class Network:
    """A one-way latency in seconds, and the bandwidth of each link in bits a second."""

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
