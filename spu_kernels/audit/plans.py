"""A plan: the steps that a job may take. docs/formats.md describes its file."""

import hashlib
import json
import os
import platform
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from protocols.errors import ConfigError
from spu_kernels.audit.disclosures import Disclosure
from spu_kernels.audit.outlines import Outline
from spu_kernels.options import Options
from spu_kernels.release import RELEASE

VERSION = 1
FIXABLE = "rows", "steps"
_FORMAT = "spu-kernels plan"
# The options that change what a result is. The protocol and the helper are each party's own cluster file's.
_BOUND = "numbers", "ring", "fraction_bits", "exact_truncation", "max_loop_steps", "guard"


class Types(NamedTuple):
    """Of a run's operands, which may change with the data."""

    arrays: Sequence[tuple[Sequence[int], bool]]  # the shape of each, and whether its type is weak
    columns: Sequence[Sequence[Any]]  # the fields of each column's `Kind`


class Program(NamedTuple):
    """What a run computes on operands of those `types`."""

    outline: str
    numbers: str  # the digest of all but those that have their place listed below
    lengths: Mapping[str, int]  # of loops that may take any number of steps
    tied: Mapping[
        str, int | float
    ]  # equal to a loop's length or an input's rows, and may change as that does
    free: Sequence[int]  # that changed from one step of a Python loop to the next
    any_steps: bool
    results: int
    types: Types
    code: str


class Step(NamedTuple):
    kind: str
    where: str
    terms: Mapping[str, Any]  # all that is public about it and must stay the same
    operands: Sequence[Sequence[str]]  # for each, the names of the results that it may be
    times: int | None
    rows: Sequence[int]  # of each array of an input
    program: Program | None
    disclosures: Sequence[Disclosure]


class Plan(NamedTuple):
    script: Mapping[str, str | None]
    versions: Mapping[str, str]
    session: Mapping[str, Any]
    fixed: Sequence[str]
    steps: Sequence[Step]

    def write(self, path: Path) -> None:
        """A step a line, so that two plans can be compared."""
        fields = {"format": _FORMAT, "version": VERSION, **_plain(self._replace(steps=[]))}
        head = "".join(
            f" {json.dumps(key)}: {json.dumps(x)},\n" for key, x in fields.items() if key != "steps"
        )
        steps = ",\n".join(f"  {json.dumps(_plain(step))}" for step in self.steps)
        try:
            path.write_text(f'{{\n{head} "steps": [\n{steps}\n ]\n}}\n', encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def read(path: str | os.PathLike[str]) -> tuple[Plan, str]:
    """The plan, and the digest of its file."""
    try:
        data = Path(path).read_bytes()
        fields = json.loads(data)
        if fields.pop("format") != _FORMAT:
            raise ValueError("it is some other file")
        if (version := fields.pop("version")) != VERSION:
            raise ConfigError(
                f"{path} is a plan in format {version!r}, and this release reads up to {VERSION}"
            )
        plan = _parsed(Plan, fields)
        if not set(plan.fixed) <= set(FIXABLE):
            raise ValueError(f"`fixed` may list only {' and '.join(FIXABLE)}")
        return plan, hashlib.sha256(data).hexdigest()
    except OSError as error:
        raise ConfigError(f"cannot read the plan {path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ConfigError(
            f"{path} is damaged, or is not a plan that `spu-kernels review --write` made: {error!r}"
        ) from None


def versions() -> dict[str, str]:
    """Of what may trace a function differently."""
    python = ".".join(platform.python_version_tuple()[:2])
    return {"spu-kernels": RELEASE, "jax": jax.__version__, "python": python}


def terms_of(options: Options) -> dict[str, Any]:
    return {"parties": sorted(options.parties), **{name: getattr(options, name) for name in _BOUND}}


def numbers_digest(outline: Outline, loose: set[int]) -> str:
    values = [None if i in loose else x.value for i, x in enumerate(outline.numbers)]
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def as_stored(item: Any) -> Any:
    """As it would come back from a file, so that the two compare equal."""
    return json.loads(json.dumps(item))


def _plain(item: Any) -> Any:
    if hasattr(item, "_asdict"):
        return {key: _plain(x) for key, x in item._asdict().items()}
    return list(map(_plain, item)) if isinstance(item, list | tuple) else item


def _parsed(kind: Any, item: Any) -> Any:
    """JSON as the annotations above describe it, or a TypeError."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return item
    if type(None) in arguments:
        return None if item is None else _parsed(arguments[0], item)
    if hasattr(kind, "_fields") and type(item) is dict and item.keys() == set(kind._fields):
        return kind(**{key: _parsed(own, item[key]) for key, own in typing.get_type_hints(kind).items()})
    if origin is Mapping and type(item) is dict:
        return {key: _parsed(arguments[1], x) for key, x in item.items()}
    if origin in (Sequence, tuple) and type(item) is list:
        kinds = arguments if origin is tuple else arguments * len(item)
        return [_parsed(own, x) for own, x in zip(kinds, item, strict=True)]
    if type(item) in (kind, *arguments) and type(item) not in (dict, list):
        return item
    raise TypeError(f"{str(item)[:60]} is no {getattr(kind, '__name__', kind)}")
