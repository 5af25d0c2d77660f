"""Functions of real numbers. Each is right wherever its argument and its result are in range."""

from hal.fixed.division import divide
from hal.fixed.exponential import (
    cosh, erf, erfc, exp, exp2, expm1, log, log1p, logaddexp, logistic, sinh, tanh,
)  # fmt: skip
from hal.fixed.gamma import digamma, igamma, igammac, lgamma
from hal.fixed.powers import cbrt, integer_power, power, rsqrt, sqrt
from hal.fixed.trigonometric import acos, acosh, asin, asinh, atan, atan2, atanh, cos, erf_inv, sin, tan
