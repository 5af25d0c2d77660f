"""Linear and logistic regression, by Newton's method on scaled columns."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.learn import features as inputs
from spu_kernels.learn import models, passes, scaling
from spu_kernels.learn.features import Features
from spu_kernels.learn.labels import Classes, Labels
from spu_kernels.learn.models import Classifier, Fault, Model, Regressor
from spu_kernels.learn.newton import GRADIENT_BITS, HESSIAN_BITS, Inverse, inverse_of
from spu_kernels.learn.primitives import in_fixed_point, reused, scaled
from spu_kernels.learn.scaling import BITS, Cells, Moments
from spu_kernels.options import whole_number
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import Kind
from spu_kernels.tables.table import Table

_LOGISTIC_BITS, _FINE_BITS = 14, 24  # the fraction bits of the scaled columns' coefficients
_CHANCE_BITS = 24
_REFINEMENTS = 4  # each takes the error of a linear fit down by the error of the inverse
# A line search, in sixteenths of a Newton step: the stride is the first that has a rising probe after it.
_PROBES, _STRIDES = np.array([4, 12, 20, 40]), np.array([1, 8, 16, 28, 64])


class _Scales(NamedTuple):
    """Of each column, with the intercept's last."""

    mean: Any
    scale: Any
    penalty: Any  # in units of 2^-BITS. It holds the coefficient of a column that is left out at 0
    is_fitted: Any


def _scales(moments: Moments, features: Features, rows: Any, penalty: float) -> _Scales:
    """Leaves out constant columns, and the first category of each feature that occurs."""
    owners = inputs.owners(features)
    is_flag = np.array([x is not None for x in features.values()])[owners]
    is_earlier = (owners[:, None] == owners) & np.tri(len(owners), k=-1, dtype=bool)
    is_fitted = moments.varies & (~is_flag | (moments.varies & is_earlier).any(1))
    # With this scale, the penalty and all, no entry of the Hessian exceeds 1/4.
    norms = jnp.append(moments.squares + 4 * penalty, rows.astype(np.float32))
    is_fitted = jnp.append(is_fitted, rows > 0)
    penalties = (np.array([penalty * 2**BITS] * len(owners) + [0], np.float32) / norms).astype(np.int64)
    return _Scales(
        jnp.append(moments.mean, np.float32(0)),
        jnp.where(is_fitted, jax.lax.rsqrt(norms), 0),
        jnp.where(is_fitted, penalties, 1 << BITS - 2),
        is_fitted,
    )


def _design(cells: Cells, used: Any, scales: _Scales) -> Any:
    ones = jnp.where(used, (scales.scale[-1] * 2.0**BITS).astype(np.int64), 0)
    return reused(jnp.column_stack([scaling.standardised(cells, scales.mean[:-1], scales.scale[:-1]), ones]))


def _penalised(hessian: Any, scales: _Scales) -> Any:
    return hessian + np.eye(len(hessian), dtype=np.int64) * scales.penalty * (1 << HESSIAN_BITS - BITS)


def _in_own_units(scales: _Scales, slopes: Any, variance: Any, inverse: Inverse, faults: Any) -> Any:
    """From the slopes on the centred columns, whose covariance is `variance` times the scaled inverse."""
    fault, mean = models.fault_code(faults), scales.mean
    factors, matrix = scales.scale * inverse.scales.astype(np.float32), inverse.matrix.astype(np.float32)
    origin = jnp.append(-mean[:-1], np.float32(1))  # the row whose features are all 0
    weights = origin * factors
    variances = jnp.append(jnp.diagonal(matrix)[:-1], (weights[:, None] * weights * matrix).sum())
    errors = jnp.sqrt(variances * (variance * inverse.unit)) * jnp.append(factors[:-1], np.float32(1))
    return {
        "coefficients": jnp.where(fault == 0, jnp.append(slopes[:-1], (origin * slopes).sum()), np.nan),
        "errors": jnp.where((fault == 0) & scales.is_fitted, errors, np.nan),
        "mean": mean[:-1],
        "fault": fault,
    }


@dataclass(eq=False, kw_only=True)
class _Regression(Model):
    def _margins(self, table: Table) -> Any:
        coefficients = self._state["coefficients"]
        cells = scaling.cells_of(table, self._features, table._rows.present)
        return (scaling.imputed(cells, self._state["mean"]) * coefficients[:-1]).sum(1) + coefficients[-1]

    def _summarise(self) -> tuple[dict[str, Column], Any]:
        owners = inputs.owners(self._features)
        order = np.append(np.argsort(owners, kind="stable"), -1)
        columns, is_real = models.labels_of(self._features, order)
        return columns | {
            "feature": models.names([*self._features, "intercept"], np.append(np.sort(owners), -1)),
            "coefficient": models.numbers(self._state["coefficients"][order]),
            "standard_error": models.numbers(self._state["errors"][order]),
        }, is_real


@dataclass(eq=False, kw_only=True)
class LinearRegression(_Regression, Regressor):
    """Ordinary least squares with an intercept, and its standard errors.

    Args:
        max_categories: A public bound on the number of values in a column of text.
    """

    def _fit(self, table: Any, target: str, kinds: dict[str, Kind]) -> tuple[Features, Any]:
        fit = partial(_least_squares, target=target, kinds=kinds, most=self.max_categories)
        return passes.together(fit, table)


def _least_squares(table: Any, target: str, kinds: dict[str, Kind], most: int) -> tuple[Features, Any]:
    features, too_many = inputs.find(table, kinds, target, most)

    def read(table: Table, features: Features) -> tuple[Cells, Cells, Any]:
        used = inputs.used_rows(table, target)
        own: Features = OrderedDict.fromkeys([target])
        return scaling.cells_of(table, features, used), scaling.cells_of(table, own, used), used

    def scale(moments: Moments, outcome: Moments, features: Features, rows: Any) -> tuple[_Scales, Any]:
        return _scales(moments, features, rows, 0), outcome.scale

    def standardise(cells: Any, scales: _Scales, mean: Any, factor: Any) -> tuple[Any, Any]:
        return _design(cells[0], cells[2], scales), scaling.standardised(cells[1], mean, factor)[:, 0]

    def invert(gram: Any, scales: _Scales) -> tuple[Inverse, Any]:
        return inverse_of(_penalised(gram, scales)), jnp.zeros(len(gram), np.int64)

    def residuals(data: Any, beta: Any) -> tuple[Any, Any]:
        """A quarter of the gradient, as the Gram matrix counts a quarter; and their sum of squares."""
        errors = scaled(data[0] @ beta, 2.0**-_FINE_BITS) - data[1]
        return scaled(errors @ data[0], 2.0 ** (GRADIENT_BITS - 2 * BITS - 2)), errors @ errors

    def refine(beta: Any, inverse: Inverse, gradient: Any) -> Any:
        return beta + inverse.scales * inverse.descent(gradient, _FINE_BITS)

    def finish(beta: Any, inverse: Inverse, squares: Any, scales: _Scales, known: Any) -> Any:
        moments, outcome, rows, too_many = known
        freedom = (rows - scales.is_fitted.sum()).astype(np.float32)
        total = jnp.where(outcome.varies, outcome.squares, 0)[0]
        slopes = beta.astype(np.float32) * scales.scale * (jnp.sqrt(total) * 2.0**-_FINE_BITS)
        variance = squares.astype(np.float32) * 2.0 ** (-2 * BITS - 2) * total / freedom
        faults = passes.add(moments.faults, outcome.faults)
        faults |= {Fault.NO_ROWS: rows == 0, Fault.CATEGORIES: too_many, Fault.SINGULAR: inverse.is_singular}
        slopes = jnp.append(slopes[:-1], slopes[-1] + outcome.mean)
        return _in_own_units(scales, slopes, jnp.where(freedom > 0, variance, np.nan), inverse, faults)

    cells = passes.compute(read, table, features)
    moments, outcome = (scaling.moments_of(passes.part(cells, place)) for place in (0, 1))
    rows = passes.total(lambda cells: cells[2].sum(), cells)
    scales, factor = passes.compute(scale, moments, outcome, features, rows)
    data = passes.compute(standardise, cells, scales, outcome.mean, factor)
    inverse, beta = passes.compute(invert, passes.total(lambda data: data[0].T @ data[0], data), scales)
    for _ in range(_REFINEMENTS):
        gradient, squares = passes.total(residuals, data, beta)
        beta = passes.compute(refine, beta, inverse, gradient)
    return features, passes.compute(
        finish, beta, inverse, squares, scales, (moments, outcome, rows, too_many)
    )


@dataclass(eq=False, kw_only=True)
class LogisticRegression(_Regression, Classifier):
    """Logistic regression for two classes with an intercept, and its standard errors.

    Args:
        C: The inverse of the strength of the L2 penalty on the coefficients in their own units, as in
            scikit-learn. By default there is no penalty, as in statsmodels.
        max_iter: The number of Newton steps.
        early_stopping: Whether to stop once the fit has converged. Every party then learns when that is.
        max_categories: A public bound on the number of values in a column of text.
    """

    C: float = math.inf
    max_iter: int = 9
    early_stopping: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.C = models.real_number("C", self.C, 1e-20, math.inf)
        self.max_iter = whole_number("max_iter", self.max_iter, 1, 1 << 30)
        self.early_stopping = bool(self.early_stopping)

    def _fit(self, table: Any, target: str, kinds: dict[str, Kind]) -> tuple[Features, Any]:
        start = partial(self._start, target=target, kinds=kinds)
        found, data, scales, beta, faults = passes.together(start, table)
        for count in range(1, self.max_iter + 1):
            is_last = count == self.max_iter
            if is_last or self.early_stopping:
                after, inverse, has_converged = passes.together(_last_step, data, beta, scales)
                if is_last or passes.is_done(has_converged):
                    break
            beta = passes.together(_step, data, beta, scales)

        def finish(beta: Any, inverse: Inverse, has_converged: Any, scales: _Scales, faults: Any) -> Any:
            slopes = beta.astype(np.float32) * scales.scale * 2.0**-_FINE_BITS
            faults |= {Fault.SINGULAR: inverse.is_singular, Fault.UNCONVERGED: ~has_converged}
            return _in_own_units(scales, slopes, 1, inverse, faults)

        return found, passes.compute(finish, after, inverse, has_converged, scales, faults)

    def _start(self, table: Any, target: str, kinds: dict[str, Kind]) -> tuple[Any, ...]:
        """The features, the scaled rows, their scales, the best fit of an intercept alone, and any faults."""
        features, too_many = inputs.find(table, kinds, target, self.max_categories)
        penalty = 1 / self.C

        def read(table: Table, features: Features) -> tuple[Cells, Labels]:
            labels = Labels.of(table, target)
            return scaling.cells_of(table, features, labels.used), labels

        def scale(moments: Moments, features: Features, classes: Classes) -> tuple[_Scales, Any, Any]:
            intercept = classes.log_odds * jnp.sqrt(classes.rows.astype(np.float32)) * 2.0**_LOGISTIC_BITS
            beta = jnp.append(np.zeros(len(moments.mean), np.int64), intercept.astype(np.int64))
            return _scales(moments, features, classes.rows, penalty), beta, moments.faults | classes.faults

        def standardise(cells: Any, scales: _Scales) -> tuple[Any, Any]:
            return _design(cells[0], cells[1].used, scales), cells[1].is_one.astype(np.int64)

        cells = passes.compute(read, table, features)
        moments = scaling.moments_of(passes.part(cells, 0))
        classes = passes.total(lambda cells: cells[1].classes, cells)
        scales, beta, faults = passes.compute(scale, moments, features, classes)
        data = passes.compute(standardise, cells, scales)
        return features, data, scales, beta, faults | {Fault.CATEGORIES: too_many}


def _margins(x: Any, beta: Any) -> Any:
    return scaled(beta @ x.T, 2.0 ** (_CHANCE_BITS - BITS - _LOGISTIC_BITS))


def _gradient(data: Any, beta: Any) -> tuple[Any, Any]:
    """Of the loss, for one vector of coefficients or for several; and the chances that they give."""
    x, labels = data
    chances = in_fixed_point(jax.nn.sigmoid, _margins(x, beta), bits=_CHANCE_BITS)
    errors = chances - labels * (1 << _CHANCE_BITS)
    # An entry may reach the root of the number of rows, so many rows leave room for fewer bits.
    bits = min(_CHANCE_BITS, 62 - BITS - (len(x).bit_length() + 1) // 2)
    errors = errors if bits == _CHANCE_BITS else scaled(errors, 2.0 ** (bits - _CHANCE_BITS))
    return scaled(errors @ x, 2.0 ** (GRADIENT_BITS - BITS - bits)), chances


def _derivatives(data: Any, beta: Any) -> tuple[Any, Any]:
    x, (gradient, chances) = data[0], _gradient(data, beta)
    weights = scaled(chances * ((1 << _CHANCE_BITS) - chances), 2.0 ** (BITS - 2 * _CHANCE_BITS))
    return gradient, x.T @ scaled(weights[:, None] * x, 2.0 ** (HESSIAN_BITS - 3 * BITS))


def _system(derivatives: Any, beta: Any, scales: _Scales) -> tuple[Inverse, Any]:
    """The inverse of the Hessian, and the gradient, both with the penalty."""
    gradient, hessian = derivatives
    return inverse_of(_penalised(hessian, scales)), gradient + scales.penalty * beta


def _step(data: Any, beta: Any, scales: _Scales) -> Any:
    """The loss is convex, so its slope at a few points along the step says how far to go."""

    def probe(derivatives: Any, beta: Any, scales: _Scales) -> tuple[Inverse, Any, Any]:
        inverse, gradient = _system(derivatives, beta, scales)
        descent = inverse.descent(gradient, _LOGISTIC_BITS)
        sixteenths = np.append(_PROBES, _STRIDES)[:, None]
        return inverse, descent, beta + scaled(sixteenths * (inverse.scales * descent), 1 / 16)

    def choose(gradients: Any, inverse: Inverse, descent: Any, points: Any, scales: _Scales) -> Any:
        probes, strides = jnp.split(points, [len(_PROBES)])
        falls = inverse.balanced(gradients + scales.penalty * probes, 16) @ descent < 0
        return strides[0] + falls.astype(np.int64) @ jnp.diff(strides, axis=0)

    inverse, descent, points = passes.compute(probe, passes.total(_derivatives, data, beta), beta, scales)
    gradients = passes.total(lambda data, points: _gradient(data, points[: len(_PROBES)])[0], data, points)
    return passes.compute(choose, gradients, inverse, descent, points, scales)


def _last_step(data: Any, beta: Any, scales: _Scales) -> tuple[Any, Inverse, Any]:
    """A whole step, to _FINE_BITS. The fit has converged if it changes no row's weight by 1%.

    A small gradient would not do: it also arises while the coefficients run off to infinity.
    """

    def advance(derivatives: Any, beta: Any, scales: _Scales) -> tuple[Inverse, Any, Any]:
        inverse, gradient = _system(derivatives, beta, scales)
        coarse, fine = (inverse.scales * inverse.descent(gradient, x) for x in (_LOGISTIC_BITS, _FINE_BITS))
        return inverse, beta + coarse, beta * (1 << _FINE_BITS - _LOGISTIC_BITS) + fine

    def moves(data: Any, before: Any, after: Any) -> Any:
        sizes, changes = abs(_margins(data[0], jnp.stack([before, after - before])))
        has_no_weight = (sizes > 14 << _CHANCE_BITS) & (64 * changes < sizes)
        # No entry of a scaled column exceeds 1, so below this sum no margin has overflowed.
        overflows = (abs(before).sum() >> 62 - BITS != 0) | (abs(before) >> 62 - BITS != 0).any()
        return ((changes > 1 << _CHANCE_BITS - 7) & ~has_no_weight).any() | overflows

    inverse, after, fine = passes.compute(advance, passes.total(_derivatives, data, beta), beta, scales)
    return fine, inverse, passes.compute(jnp.logical_not, passes.total(moves, data, beta, after))
