"""Run ordinary JAX programs on secret-shared data."""

from protocols.costs import Network
from protocols.errors import (
    ApprovalError,
    CheatingError,
    ConfigError,
    Error,
    PartyError,
    PrecisionError,
    PrecisionWarning,
    RangeError,
    UnsupportedError,
)
from spu_kernels import dask, dp, hlo, learn, onnx
from spu_kernels.deploy.connection import connect, session
from spu_kernels.hlo.draws import random_key
from spu_kernels.hlo.primitives import fixed, floating, reveal
from spu_kernels.hlo.scan import scan_associative
from spu_kernels.hlo.ufunc import frompyfunc
from spu_kernels.runtime.api import cost, secure
from spu_kernels.runtime.oversight import simulate
from spu_kernels.runtime.shared import public
from spu_kernels.tables.cells import where

__all__ = [
    "ApprovalError",
    "CheatingError",
    "ConfigError",
    "Error",
    "Network",
    "PartyError",
    "PrecisionError",
    "PrecisionWarning",
    "RangeError",
    "UnsupportedError",
    "connect",
    "cost",
    "dask",
    "dp",
    "fixed",
    "floating",
    "frompyfunc",
    "hlo",
    "learn",
    "onnx",
    "public",
    "random_key",
    "reveal",
    "scan_associative",
    "secure",
    "session",
    "simulate",
    "where",
]
