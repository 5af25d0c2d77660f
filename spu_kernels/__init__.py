"""Run ordinary JAX programs on secret-shared data."""

from protocols.errors import ConfigError, Error, PartyError, PrecisionWarning, RangeError, UnsupportedError
from protocols.network import Network
from spu_kernels import hlo
from spu_kernels.connection import connect, session
from spu_kernels.costs import cost
from spu_kernels.hlo.scan import scan_associative
from spu_kernels.primitives import reveal
from spu_kernels.sessions import simulate
from spu_kernels.shared import public
from spu_kernels.shortcuts import secure
from spu_kernels.ufunc import frompyfunc

__all__ = [
    "ConfigError",
    "Error",
    "Network",
    "PartyError",
    "PrecisionWarning",
    "RangeError",
    "UnsupportedError",
    "connect",
    "cost",
    "frompyfunc",
    "hlo",
    "public",
    "reveal",
    "scan_associative",
    "secure",
    "session",
    "simulate",
]
