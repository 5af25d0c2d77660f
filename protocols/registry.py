"""The values of the `protocol` option."""

from typing import Any

from protocols.defaults import Protocol
from protocols.four_party import FourParty
from protocols.masked import Masked
from protocols.plain import Plain
from protocols.two_party import TwoParty

PROTOCOLS: dict[str, type[Protocol[Any]]] = {
    "masked": Masked,
    "two_party": TwoParty,
    "four_party": FourParty,
    "plain": Plain,
}
