"""The options of a session, checked once."""

import difflib
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

import hal
from protocols.costs import NETWORKS, Network
from protocols.errors import ConfigError
from protocols.registry import PROTOCOLS
from protocols.ring.threads import usable_cores
from spu_kernels.machine import default_memory

_DEFAULT_FRACTION_BITS = {64: 18, 128: 26}
_NAMES = "alice", "bob", "carol", "dave"
COUNTS = {2: "two", 3: "three", 4: "four"}
_MIN_FRACTION_BITS = 8
_MAX_THREADS = 4096
MIN_MEMORY, _MAX_MEMORY = 1 << 20, 1 << 60
_OWN = {"threads", "memory", "room"}  # each party may choose these for itself


@dataclass(frozen=True)
class Options:
    parties: tuple[str, ...]
    helper: str | None
    protocol: str
    ring: int
    fraction_bits: int
    exact_truncation: bool
    max_loop_steps: int | None
    network: Network
    check: bool
    guard: bool | str
    numbers: str
    threads: int
    memory: int
    room: int  # no option: the bytes for one input or one run's results. Who sets `memory` answers for those

    @classmethod
    def parse(cls, x64: bool = False, /, **given: Any) -> "Options":
        """From users' keyword arguments; None is the default of each. With `x64`, floats get ring 128."""
        known = [each.name for each in fields(cls) if each.name != "room"]
        for name in given.keys() - known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(known)}"
            raise ConfigError(f"there is no option {name!r} here; {hint}")
        given = {name: value for name, value in given.items() if value is not None}

        protocol = _one_of("protocol", given.get("protocol", "masked"), list(PROTOCOLS))
        roles = PROTOCOLS[protocol].roles
        parties = given.get("parties", _NAMES[: roles.most or 3])
        are_names = isinstance(parties, list | tuple) and all(isinstance(x, str) and x for x in parties)
        if not are_names or not roles.fewest <= len(set(parties)) == len(parties) <= (
            roles.most or len(parties)
        ):
            count = COUNTS[roles.fewest] + " or more" * (roles.most is None)
            advice = '. For two and no helper, use protocol="two_party"' * (
                are_names and len(set(parties)) == 2 < roles.fewest
            )
            raise ConfigError(f"parties must be {count} different names, not {parties!r}{advice}")
        if protocol in ("two_party", "four_party") and "helper" in given:
            raise ConfigError(f'protocol="{protocol}" has no helper')
        guard = _one_of("guard", given.get("guard", True), [False, True, "spu"])
        if roles.may_cheat and not guard:
            raise ConfigError(
                f'protocol="{protocol}" needs the guard: a cheater could choose an input that overflows, and '
                "read secrets from the result"
            )
        helper = _one_of("helper", given.get("helper", parties[-1]), parties)
        numbers = given.get("numbers", "fixed" if "fraction_bits" in given else "float")
        numbers = _one_of("numbers", numbers, ["float", "fixed"])
        ring = _one_of(
            "ring", given.get("ring", 128 if x64 and numbers == "float" else 64), list(_DEFAULT_FRACTION_BITS)
        )
        fraction_bits = given.get("fraction_bits", _DEFAULT_FRACTION_BITS[ring])
        steps, network = given.get("max_loop_steps"), given.get("network", "wan")
        memory = whole_number("memory", given.get("memory", default_memory()), MIN_MEMORY, _MAX_MEMORY)
        return cls(
            tuple(parties),
            helper if roles.has_helper else None,
            protocol,
            ring,
            whole_number("fraction_bits", fraction_bits, _MIN_FRACTION_BITS, ring // 2 - 6),
            _one_of("exact_truncation", given.get("exact_truncation", roles.may_cheat), [False, True]),
            None if steps is None else whole_number("max_loop_steps", steps, 0, 2**31 - 1),
            network if isinstance(network, Network) else NETWORKS[_one_of("network", network, [*NETWORKS])],
            _one_of("check", given.get("check", True), [False, True]),
            guard,
            numbers,
            whole_number("threads", given.get("threads", usable_cores()), 1, _MAX_THREADS),
            memory,
            _MAX_MEMORY if "memory" in given else memory,
        )

    def rank(self, party: str) -> int:
        return self.parties.index(_one_of("the party", party, self.parties))

    @property
    def helper_rank(self) -> int | None:
        return None if self.helper is None else self.rank(self.helper)

    @property
    def settings(self) -> hal.Settings:
        return hal.Settings(
            len(self.parties),
            self.helper_rank,
            self.protocol,
            self.ring,
            self.fraction_bits,
            self.exact_truncation,
            self.max_loop_steps,
            self.network,
            self.check,
            self.numbers == "float",
            self.room,
            bool(self.guard),
            self.guard == "spu",
        )

    def header(self) -> dict[str, str]:
        """What all parties must have chosen alike."""
        return {
            f"option {each.name}": str(getattr(self, each.name))
            for each in fields(self)
            if each.name not in _OWN
        }


def _one_of(name: str, value: Any, choices: Any) -> Any:
    if value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[choices.index(value)]


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ConfigError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)
