"""How a program asks for a table to be read."""

import codecs
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from protocols.errors import ConfigError
from spu_kernels.tables.kinds import MAX_PLACES, MAX_TEXT_BYTES, Kind

_PINNED = ("int32", "int64", "uint64", "float32", "float64", "date", "duration", "bool")
_ALIASES = {"real": "float64", "boolean": "bool", float: "float64", bool: "bool", int: "integer", str: "text"}
_OPEN = ("integer", "decimal", "timestamp", "text", "category")  # the data gives the rest
_KINDS = {"integer": ["int64", "uint64"], "decimal": ["decimal", "int64", "uint64"]}  # one may have no places


class Declared(NamedTuple):
    family: str | None = None  # a kind's name, or one of `_OPEN`
    kind: Kind | None = None  # if it does not depend on the data
    form: str | None = None  # of dates or timestamps

    @classmethod
    def parse(cls, name: str, given: Any) -> "Declared":
        given = _ALIASES.get(given, given) if isinstance(given, str | type) else given
        if isinstance(given, Kind):
            return cls(given.name, given)
        if isinstance(given, list | tuple):
            if not all(isinstance(each, str) for each in given) or len(set(given)) < len(given):
                raise ConfigError(f"the categories of column {name!r} must be different strings")
            return cls("category", Kind("category", 0, tuple(given)))
        if given is None or (isinstance(given, str) and given in (*_OPEN, *_PINNED)):
            return cls(given, Kind(given) if given in _PINNED else None)
        if isinstance(given, str) and "%" in given:
            return cls("timestamp" if re.search("%-?[HIMSTXcfz]", given) else "date", None, given)
        if isinstance(given, str) and (kind := _detailed(given)):
            return cls(kind.name, kind)
        raise ConfigError(
            f"the type of column {name!r} must be one of 'integer', 'decimal[2]', 'float64', 'float32', "
            "'boolean', 'text', 'date', 'timestamp', 'timestamp[Europe/Paris]', 'duration', 'category', a "
            f"list of categories or a format such as '%d/%m/%Y', not {given!r}"
        )

    def admits(self, kind: Kind) -> bool:
        """Whether a column that is read under this declaration can be of that kind."""
        if self.kind:
            return kind._replace(is_bare=False) == self.kind._replace(is_bare=False)
        return not self.family or kind.name in _KINDS.get(self.family, [self.family])


def _detailed(given: str) -> Kind | None:
    if zone := re.fullmatch(r"timestamp\[([\w/+:-]+)\]", given):
        return Kind("timestamp", zone=zone[1])
    if not (match := re.fullmatch(r"(text|decimal)\[(\d+)\]", given)):
        return None
    most, unit = (MAX_TEXT_BYTES, "bytes of text") if match[1] == "text" else (MAX_PLACES, "places")
    if float(match[2]) > most:
        raise ConfigError(f"{given} is too wide: a cell holds at most {most:,} {unit}")
    size = int(match[2])
    return Kind.of_text(size) if match[1] == "text" else Kind.of_decimal(size) if size else Kind("int64")


class Request(NamedTuple):
    """The options of `Session.table`."""

    columns: Sequence[str] | None = None
    types: Mapping[str, Declared] = {}
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] | None = None

    @classmethod
    def parse(
        cls, columns: Any, types: Any, delimiter: Any, decimal: Any, encoding: Any, missing: Any
    ) -> "Request":
        if delimiter is not None and not (
            isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n\0'
        ):
            raise ConfigError(f"`delimiter` must be one character, such as ';' or '\\t', not {delimiter!r}")
        if decimal not in (None, ".", ","):
            raise ConfigError(f"`decimal` must be '.' or ',', not {decimal!r}")
        try:
            codecs.encode("", encoding).decode(encoding)
        except (LookupError, TypeError, AttributeError):
            raise ConfigError(
                f"`encoding` must name one, such as 'cp1252' or 'utf-16', not {encoding!r}"
            ) from None
        if not isinstance(types or {}, Mapping):
            raise ConfigError(f"`types` gives a type for each name, as in {{'id': 'text'}}, not {types!r}")
        marks = [missing] if isinstance(missing, str | int) else missing
        declared = {name: Declared.parse(name, each) for name, each in (types or {}).items()}
        wanted = [columns] if isinstance(columns, str) else columns
        return cls(
            wanted, declared, delimiter, decimal, encoding, None if marks is None else list(map(str, marks))
        )

    def admits(self, kinds: Mapping[str, Kind]) -> bool:
        """Whether a table that is read as it asks can have these columns."""
        has_names = self.columns is None or list(kinds) == list(dict.fromkeys(self.columns))
        return has_names and all(name in kinds and x.admits(kinds[name]) for name, x in self.types.items())
