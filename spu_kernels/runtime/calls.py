"""Traces a call of the user's function on shared and public arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import hal
from protocols.errors import Error, UnsupportedError, also
from protocols.runtime import Source, collector_paused
from spu_kernels.compiler.fingerprint import Fingerprint, fingerprint
from spu_kernels.compiler.ir import PRODUCTS
from spu_kernels.compiler.jaxprs import has_draws, primitives_in
from spu_kernels.compiler.pipeline import Request
from spu_kernels.compiler.sources import defining_line, failing_line, raised_in_library
from spu_kernels.hlo.primitives import floating, undefined_where
from spu_kernels.options import Options
from spu_kernels.runtime.engine import Stored
from spu_kernels.runtime.preprocessing import planned_layout
from spu_kernels.runtime.shared import Shared, is_public_marker
from spu_kernels.runtime.structure import ArrayType, type_of
from spu_kernels.tables.columns import real_dtype
from spu_kernels.tables.table import IS_LAZY, with_reals
from spu_kernels.tables.tracing import markers
from spu_kernels.tables.tracing.arrays import resolved
from spu_kernels.tables.tracing.positions import row_axes

_LISTED_OPERANDS = 6
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class Call(NamedTuple):
    """A function traced on its arguments."""

    jaxpr: Any
    fingerprint: Fingerprint
    operands: list[Shared]  # each once
    result_tree: Any
    result_paths: list[str]
    source: Source
    public_arguments: bytes  # their digest
    roles: list[str]  # of its results
    function: Callable[..., Any]
    arguments: tuple[Sequence[Any], Mapping[str, Any]]

    @property
    def result_types(self) -> list[ArrayType]:
        rows = row_axes(self.jaxpr, [x._type.rows for x in self.operands])
        return [
            ArrayType(x.shape, x.dtype, x.weak_type, own, role)
            for x, own, role in zip(self.jaxpr.out_avals, rows, self.roles)
        ]

    @property
    def result_sources(self) -> list[Source]:
        """Each names its leaf."""
        return [self.source._replace(operation=self.source.operation + path) for path in self.result_paths]

    @property
    def stored(self) -> list[Stored]:
        """The operands of a run that is not prepared. Owners matter only to a product."""
        has_product = not primitives_in(self.jaxpr.jaxpr).isdisjoint(PRODUCTS)
        return [x._stored.with_owner() if has_product else x._stored for x in self.operands]

    def request(self, options: Options, prepared: bool = False) -> Request:
        """What to compile for it."""
        layouts = tuple(
            [planned_layout(x._stored) for x in self.operands]
            if prepared
            else [x.layout for x in self.stored]
        )
        return Request(
            self.jaxpr, self.fingerprint, self.source, layouts, options.settings, options.memory, prepared
        )

    def header(self, operation: str, shared_values: str, in_the_clear: bytes) -> dict[str, str]:
        return {
            "operation": operation,
            "public arguments": self.public_arguments.hex(),
            "program": self.fingerprint.program.hex(),
            "shared values": shared_values,
            "values computed in the clear": in_the_clear.hex(),
        }


def placeholder(leaf: Any, name: str, settings: hal.Settings) -> Shared:
    """For an input of that type, which need not exist. If it is not shared yet, it is the first party's."""
    array_type = type_of(leaf, name)
    owned = leaf._stored.owned if isinstance(leaf, Shared) else (0, None)
    owned = owned if array_type.is_kept(settings) else None
    return Shared(array_type, Stored(array_type.input_layout(settings), {}, owned=owned), name)


def trace(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], ring: int) -> Call:
    leaves, tree = jax.tree.flatten((tuple(args), dict(kwargs)), is_leaf=is_public_marker)
    shared = [leaf for leaf in leaves if isinstance(leaf, Shared)]
    companions = jax.tree.leaves([(_booleans_of(x), x._undefined) for x in shared])
    operands = list(dict.fromkeys([*shared, *companions]))
    publics = {
        position: jax.tree.map(_as_constant, leaf.value if is_public_marker(leaf) else leaf)
        for position, leaf in enumerate(leaves)
        if not isinstance(leaf, Shared)
    }

    def call(*tracers: Any) -> Any:
        given = _from_tables(operands, _with_undefined(operands, tracers))
        traced = dict(zip(operands, map(_as_argument, operands, given)))
        filled = [
            publics[position] if position in publics else traced[leaf] for position, leaf in enumerate(leaves)
        ]
        args, kwargs = with_reals(jax.tree.unflatten(tree, filled), real)
        results, result_tree = jax.tree_util.tree_flatten_with_path(function(*args, **kwargs))
        result_trees.extend([result_tree, [jax.tree_util.keystr(path) for path, _ in results]])
        return [leaf for _, leaf in results]

    real = real_dtype(ring)
    result_trees: list[Any] = []  # taken as returned: rebuilding a user's class may drop leaves
    try:
        with collector_paused():
            jaxpr, roles = resolved(jax.make_jaxpr(call)(*(x._type.example() for x in operands)))
    except Exception as error:
        if isinstance(error, Error) or not (isinstance(error, _NEEDS_A_VALUE) or raised_in_library(error)):
            raise
        raise _explained(error, function, operands) from None
    if IS_LAZY.get() and has_draws(jaxpr.jaxpr):
        raise UnsupportedError(
            "`map_partitions` would draw secret randomness again for each use, so noise could be averaged "
            "away. Add it to the total, in `mpc.run`"
        )
    return Call(
        jaxpr,
        # The flag changes what JAX's generator gives, and so the public values folded into a schedule.
        fingerprint((jaxpr, jax.config.values["jax_threefry_partitionable"])),
        operands,
        result_trees[0],
        result_trees[1],
        Source(*defining_line(function), f"the result of {getattr(function, '__name__', 'the function')}"),
        fingerprint([leaf for leaf in jax.tree.leaves(publics) if isinstance(leaf, _PLAIN_DATA)]).program,
        roles,
        function,
        (args, kwargs),
    )


def _booleans_of(x: Shared) -> Any:
    """The table's column that it is, if it holds booleans: those have no room to show a gap."""
    return x._column if x.dtype == np.bool_ else None


def _with_undefined(operands: Sequence[Shared], tracers: Sequence[Any]) -> list[Any]:
    own = dict(zip(operands, tracers))
    return [own[x] if x._undefined is None else undefined_where(own[x._undefined], own[x]) for x in operands]


def _from_tables(operands: Sequence[Shared], tracers: Sequence[Any]) -> list[Any]:
    """Arrays that came from a table are marked as if the function had read them itself."""
    masks = {
        x.shape: tracer for x, tracer in zip(operands, tracers) if x._type.role == "present" and x.ndim == 1
    }

    def marked(x: Shared, tracer: Any) -> Any:
        present = masks.get(x.shape[:1])
        if column := _booleans_of(x):
            own = jax.tree.map(dict(zip(operands, tracers)).get, column)
            present = ~own.missing if present is None else present != 0
            return markers.read(markers.Read("", own.kind), own, present, np.dtype(np.float32))
        if x._type.role == "gaps":
            return markers.earlier(tracer, np.True_ if present is None else present)
        return markers.mask(None, tracer) if x._type.role == "present" else markers.as_traced(tracer)

    return list(map(marked, operands, tracers))


def _as_argument(x: Shared, tracer: Any) -> Any:
    """A saved float64 stays fixed point in a narrow ring. With x64 off, JAX takes it as a float32."""
    dtype, (layout, _, engine, *_) = jax.dtypes.canonicalize_dtype(x.dtype, True), x._stored
    if (
        dtype != x.dtype
        and layout.dtype == hal.REAL
        and not layout.format
        and engine
        and engine.settings.floating
    ):
        return floating(jax.lax.convert_element_type(tracer, dtype))
    return tracer


def _explained(error: Exception, function: Callable[..., Any], operands: Sequence[Shared]) -> Error:
    """A library's complaint, at the user's own line. It can still be caught as what it was."""
    where = ":".join(map(str, failing_line(error) or defining_line(function)))
    if isinstance(error, _NEEDS_A_VALUE):
        return UnsupportedError(
            f"{where}: Python asks for the value of a traced array, which is secret or not yet known. "
            "Use jnp.where, lax.cond or a fixed `size=`; make a shape or a flag a public argument"
        )
    suspects = sorted(operands, key=lambda x: str(x.shape) not in str(error))
    listed = [f"{x._origin} is {x.dtype}{list(x.shape)}" for x in suspects[:_LISTED_OPERANDS]]
    listed += ["..."] * (len(suspects) > len(listed))
    return also(UnsupportedError, type(error))(
        f"{where}: {error}" + f"\nOf the shared arguments, {', '.join(listed)}" * bool(listed)
    )


_PLAIN_DATA = (jax.Array, np.generic, int, float, complex, str)


def _as_constant(leaf: Any) -> Any:
    """A NumPy array cannot be indexed by a traced one, so a public array becomes JAX's."""
    return jnp.asarray(leaf) if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufcV" else leaf
