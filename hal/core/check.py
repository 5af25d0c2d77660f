"""The observer of a simulation, which follows the program in floating point and finds what overflows.

Each secret value has a *shadow*, a complex array that only the observer holds. Its real part is rounded
to fixed point at every step and its imaginary part never is. An element that leaves the range becomes a
NaN whose payload says where and by how much. That travels as NaNs do, so `where` discards it, and it
raises only on reaching a result. A float's own NaN has no such payload.
Nothing flows from a shadow to a share.
"""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hal.core.context import Settings
from hal.core.encoding import FLOATS
from hal.core.formats import Format
from hal.core.value import BOOL, REAL, Value
from protocols.errors import PrecisionWarning, RangeError
from protocols.runtime import Source

_QUIET_NAN = 0x7FF8 << 48
_MAGNITUDE_BITS = 24  # the top of a float64; the rest of the payload numbers the site
_SITE_MASK = (1 << (51 - _MAGNITUDE_BITS)) - 1
UNDEFINED = "the result is NaN or infinite"
ZERO_DIVISOR = "a divisor is zero, as in the mean of an empty group"
_TOLERANCE = 0.02  # of the largest entry of an array
_warned: tuple[Any, set[Any]] = (
    None,
    set(),
)  # the warning filters in force, and the lines warned of under them


class _Site(NamedTuple):
    source: Source
    settings: Settings
    scale: int
    undefined: str


_SITES: dict[_Site, int] = {}


def unobserved(x: Any) -> Any:
    """x without its shadow, for steps that a model stands in for."""
    return replace(x, shadow=None) if isinstance(x, Value) and x.shadow is not None else x


def observe(
    result: Value, model: Callable[..., np.ndarray], operands: Sequence[Value], undefined: str = UNDEFINED
) -> Value:
    """Gives `result` the shadow `model(*shadows)`, rounded and checked. Public operands come as they are."""
    context = result.context
    secrets = [operand for operand in operands if operand.is_secret]
    if not result.is_secret or not secrets or any(operand.shadow is None for operand in secrets):
        return result
    site = _Site(context.graph.source, context.settings, result.scale, undefined)
    number, dtype, sentinels = _SITES.setdefault(site, len(_SITES) + 1), result.dtype, result.sentinels
    form = result.format
    is_wide = [x.is_secret and x.dtype != REAL and x.dtype.itemsize == 8 for x in operands]

    def follow(*arrays: np.ndarray) -> np.ndarray:
        arrays = tuple(_where_exact(x) if wide else x for x, wide in zip(arrays, is_wide))
        with np.errstate(all="ignore"):
            shadow = np.array(model(*arrays), np.complex128)
            return _within_format(shadow, form) if form else _settle(shadow, site, number, dtype, sentinels)

    arrays = [operand.shadow if operand.is_secret else operand.data for operand in operands]
    return replace(result, shadow=context.graph.local(follow, result.shape, *arrays))


def by_component(
    reference: Callable[..., Any], sizes: Callable[..., Any] | None = None
) -> Callable[..., np.ndarray]:
    """A model from a NumPy function of real arrays.

    If it adds, `sizes` is the same sum of magnitudes. A total that cancels to almost nothing is then nothing.
    """

    def model(*arrays: np.ndarray) -> np.ndarray:
        rounded = reference(*map(np.real, arrays))
        shadow = np.empty(np.shape(rounded), np.complex128)
        ideal = [array.imag if np.iscomplexobj(array) else array for array in arrays]
        shadow.real, shadow.imag = rounded, reference(*ideal)
        left = np.abs(shadow.imag)
        if sizes and (is_small := (left > 0) & (left < 2.0**-12)).any():
            shadow.imag[is_small & (left < 2.0**-20 * sizes(*map(np.abs, ideal)))] = 0
        return shadow

    return model


def without_ideal(shadow: np.ndarray) -> np.ndarray:
    """A model for a result that has several right answers. Nothing that depends on it is warned of."""
    result = shadow.copy()
    result.imag = np.uint64(_QUIET_NAN | 1 << _MAGNITUDE_BITS).view(REAL)
    return result


def _where_exact(shadow: np.ndarray) -> np.ndarray:
    """A float64 cannot follow the low bits of a larger integer, nor its wrapping."""
    return np.where(np.abs(shadow.imag) >= 2.0**53, without_ideal(shadow), shadow)


def with_faults(result: np.ndarray, component: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The result, with the faults of a component that broadcasts to it once `axis` is taken out."""
    if not np.isnan(component).any():
        return result
    tagged = np.where(_site_numbers(component) > 0, component, 0)
    tagged = tagged if axis is None else tagged.sum(axis)
    return np.where(np.isnan(tagged), tagged, result)


def typed(reference: Callable[..., Any], dtypes: Sequence[np.dtype]) -> Callable[..., np.ndarray]:
    """An elementwise NumPy function that sees integers as integers, and passes faults on."""

    def function(*components: np.ndarray) -> np.ndarray:
        arrays = [
            component if dtype in (REAL, component.dtype) else component.astype(np.int64).astype(dtype)
            for component, dtype in zip(components, dtypes)
        ]
        return functools.reduce(with_faults, components, np.asarray(reference(*arrays), REAL))

    return function


def _within_format(shadow: np.ndarray, form: Format) -> np.ndarray:
    for component in (shadow.real, shadow.imag):
        least, top = np.ldexp(1.0, [form.lowest, form.highest])
        component *= np.where(np.abs(component) / 2 >= top, np.inf, np.abs(component) >= least)
    return shadow


def _settle(
    shadow: np.ndarray, site: _Site, number: int, dtype: np.dtype, sentinels: tuple[float, ...]
) -> np.ndarray:
    component = shadow.real
    if dtype != REAL:
        if dtype.itemsize == 8:
            return _where_exact(shadow)
        if dtype != BOOL:
            modulus = 2.0 ** (8 * dtype.itemsize)
            for own in (component, shadow.imag):
                own -= np.floor((own - np.iinfo(dtype).min) / modulus) * modulus
        return shadow
    unit = 2.0**site.scale
    np.divide(np.rint(component * unit), unit, out=component)
    faulty = ~(np.abs(component) <= site.settings.limit(site.scale) / unit)
    if faulty.any():
        for sentinel in sentinels:
            faulty &= ~(np.sign(sentinel) * component >= min(abs(sentinel), 1e38) * 2.0**-20)
        # An earlier fault stands, unless this step is one that the wide ring would not hold either.
        sizes = np.where(np.isfinite(shadow.imag), np.abs(shadow.imag), np.inf)
        is_worse = np.isfinite(sizes) & (sizes >= _wide_limit(site))
        faulty &= (_site_numbers(component) == 0) | is_worse
        sizes = np.where(
            np.isfinite(component), np.abs(component), np.where(is_worse | np.isinf(sizes), sizes, 0)
        )
        magnitudes = sizes.view(np.uint64) >> np.uint64(64 - _MAGNITUDE_BITS)
        tags = magnitudes | np.uint64(_QUIET_NAN | number << _MAGNITUDE_BITS)
        np.copyto(component, tags.view(REAL), where=faulty)
    return shadow


def _site_numbers(component: np.ndarray) -> np.ndarray:
    payloads = np.array(component).view(np.uint64) >> np.uint64(_MAGNITUDE_BITS) & np.uint64(_SITE_MASK)
    return np.where(np.isnan(component), payloads, np.uint64(0))


def beyond_the_guard(shadow: np.ndarray) -> np.ndarray:
    """With only those faults that the guard does not find, such as the root of a negative number."""
    numbers, kept = _site_numbers(shadow.real), np.array(shadow)
    if numbers.any():
        domains = [
            number for site, number in _SITES.items() if site.undefined not in (UNDEFINED, ZERO_DIVISOR)
        ]
        kept[(numbers > 0) & ~np.isin(numbers, domains)] = complex(np.nan, np.nan)
    return kept


def _wide_limit(site: _Site) -> float:
    """With ring=128 and its default of 26 fraction bits."""
    return 2.0 ** (126 - 26 * (1 + (site.scale > site.settings.fraction_bits)))


def verdict(shadow: np.ndarray, actual: np.ndarray | None, settings: Settings, source: Source) -> None:
    """Raises for a fault that has reached a result, and warns if the `actual` result is far off."""
    global _warned
    faults = shadow.real[_site_numbers(shadow.real) > 0]
    if faults.size:
        raise RangeError(_describe(faults))
    if _warned[0] is not warnings.filters:
        _warned = warnings.filters, set()
    if actual is None or (source[:2], settings) in _warned[1]:
        return
    is_huge = np.abs(shadow.imag) > settings.largest_finite(settings.fraction_bits)
    # A mask would dwarf the rest.
    is_mask = is_huge & np.isclose(np.asarray(actual, REAL), shadow.imag, _TOLERANCE)
    usable = np.isfinite(shadow.imag) & ~is_mask
    ideal, actual = shadow.imag[usable], np.asarray(actual, REAL)[usable]
    errors, largest = np.abs(actual - ideal), np.abs(ideal).max(initial=0)
    # Where nothing should be left, rounding leaves a little; only a decision that went wrong leaves more.
    if errors.max(initial=0) > (_TOLERANCE * largest or 0.5):
        worst = errors.argmax()
        cause = f"digits below 2^-{settings.fraction_bits} were lost on the way. To keep them"
        if is_huge[usable][worst]:
            cause = "it is beyond the range, where only masks keep their size. To keep it"
        message = (
            f"{source}: an entry of about {ideal[worst]:.4g} comes out as {actual[worst]:.4g}, because "
            f"{cause}, use {FLOATS}"
        )
        warnings.warn(message, PrecisionWarning, stacklevel=2)
        _warned[1].add((source[:2], settings))


def _describe(faults: np.ndarray) -> str:
    magnitudes = (faults.view(np.uint64) << np.uint64(64 - _MAGNITUDE_BITS)).view(REAL)
    magnitude, site = magnitudes.max(), list(_SITES)[int(_site_numbers(faults)[magnitudes.argmax()]) - 1]
    source, settings, scale, undefined = site
    if settings.floating:
        return (
            f"{source}: this is NaN, infinite or too large for fixed point: do not pass it through sk.fixed"
        )
    if magnitude == math.inf:
        return (
            f"{source}: {undefined}. Avoid that case with jnp.where, or use {FLOATS} to get JAX's NaN or inf"
        )
    if not magnitude:
        return (
            f"{source}: a divisor or another argument encodes as zero, being below the step of "
            f"2^-{settings.fraction_bits}, as Adam's eps=1e-8 does. Use {FLOATS}, or sk.floating there"
        )
    kind = "product" if scale > settings.fraction_bits else "value"
    exponent = settings.ring_bits - 2 - max(scale, settings.fraction_bits)
    wider = " or ring=128" * (settings.ring_bits == 64 and bool(magnitude < _wide_limit(site) / 2))
    return (
        f"{source}: a {kind} reaches {magnitude:.4g}, beyond the limit of 2^{exponent} = "
        f"{2.0**exponent:.4g}. To hold it, use {FLOATS}{wider}"
    )
