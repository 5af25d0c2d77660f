"""What an SPU configuration means here. Nothing is mapped to weaker security in silence."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

from protocols.errors import ConfigError
from spu_kernels.compat.options import CompilerOptions, FieldType, ProtocolKind, RuntimeConfig

_Enum = TypeVar("_Enum", bound=IntEnum)

_RINGS = {FieldType.FM32: 64, FieldType.FM64: 64, FieldType.FM128: 128}
_PROTOCOLS = {ProtocolKind.REF2K: "plain", ProtocolKind.CHEETAH: "two_party"}
_PARTY_COUNTS = {ProtocolKind.ABY3: 3, ProtocolKind.SECURENN: 3, ProtocolKind.CHEETAH: 2}


@dataclass(frozen=True)
class Settings:
    """A runtime configuration, read."""

    protocol: ProtocolKind
    field: FieldType
    fraction_bits: int  # 0 for the ring's default
    ignored: tuple[str, ...]

    @classmethod
    def read(cls, runtime_config: Any) -> "Settings":
        given = RuntimeConfig._given(runtime_config)
        protocol = _member(ProtocolKind, given.pop("protocol", None), "protocol")
        field = _member(FieldType, given.pop("field", None), "field")
        bits = given.pop("fxp_fraction_bits", 0)
        if not str(bits).isdecimal():  # protobuf's JSON writes 64-bit integers as strings
            raise ConfigError(f"`fxp_fraction_bits` must be a whole number, not {bits!r}")
        return cls(protocol, field, int(bits), tuple(given))

    def session_options(self, extra: Mapping[str, Any]) -> dict[str, Any]:
        """All but who takes part. `extra` holds the caller's keywords."""
        for key in extra.keys() & {"parties", "helper", "party"}:
            raise ConfigError(f"`{key}` is no keyword here: the cluster definition says who takes part")
        protocol = _PROTOCOLS.get(self.protocol, "masked")
        precision = {"fraction_bits": self.fraction_bits} if self.fraction_bits else {}
        guard = {"guard": "spu"} if extra.get("guard") in (None, True) else {}
        return {
            "protocol": protocol,
            "numbers": "fixed",
            "ring": _RINGS[self.field],
            **precision,
            **extra,
            **guard,
        }

    def simulated_roles(
        self, names: Sequence[str], helper: str | None, options: Mapping[str, Any]
    ) -> tuple[tuple[str, ...], str | None]:
        """The parties, and their helper if they need one. Where no party is to spare, it is added."""
        self._check_count(names, helper)
        if options["protocol"] == "two_party":
            return tuple(names), helper
        parties = list(names)
        needs_helper = helper is None and _PARTY_COUNTS.get(self.protocol) != 3
        while len(parties) < max(3, len(names) + needs_helper):
            parties.append("helper" + "_" * sum(name.startswith("helper") for name in parties))
        return tuple(parties), helper or parties[-1]

    def real_helper(self, names: Sequence[str], helper: str | None, how_to_add: str) -> str | None:
        """The helper of real parties, who must have agreed to have one."""
        if self.protocol == ProtocolKind.REF2K:
            raise ConfigError("REF2K keeps nothing secret, so it runs in simulation only: use ABY3")
        if self.protocol == ProtocolKind.SEMI2K and helper is None:
            raise ConfigError(f"SEMI2K needs a helper, a party that colludes with no other: {how_to_add}")
        self._check_count(names, helper)
        return None if self.protocol == ProtocolKind.CHEETAH else helper or names[-1]

    def _check_count(self, names: Sequence[str], helper: str | None) -> None:
        if len(set(names)) < len(names):
            raise ConfigError(f"a party is listed twice among {', '.join(names)}")
        if helper is not None and helper not in names:
            raise ConfigError(f"`helper` is {helper!r}, which is not among the nodes {', '.join(names)}")
        if _PARTY_COUNTS.get(self.protocol, len(names)) != len(names):
            count = _PARTY_COUNTS[self.protocol]
            raise ConfigError(f"{self.protocol.name} takes {count} parties, not {len(names)}")
        fewest = 1 if self.protocol == ProtocolKind.REF2K else 2
        if len(names) - (helper is not None) < fewest:
            raise ConfigError(f"{self.protocol.name} takes {fewest} or more parties besides the helper")


def _member(kind: type[_Enum], value: Any, key: str) -> _Enum:
    """An enum arrives as a name, a number, or a member of ours or of SPU's."""
    choices = [member for member in kind if member]
    for member in choices:
        if getattr(value, "name", value) in (member.name, member.value):
            return member
    names = ", ".join(member.name for member in choices)
    raise ConfigError(f"`{key}` must be one of {names}, not {value!r}")


def notice_ignored(keys: Iterable[str]) -> None:
    if listed := ", ".join(keys):
        warnings.warn(f"spu-kernels ignores these options, which only tune SPU: {listed}", stacklevel=1)


def notice_compiler_options(copts: Any) -> None:
    if copts is not None:
        notice_ignored(CompilerOptions._given(copts))
