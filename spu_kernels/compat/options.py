"""SPU's configuration objects, with SPU's names and numbers."""

import copy
import difflib
from collections.abc import Iterable, Mapping
from enum import IntEnum
from types import SimpleNamespace
from typing import Any, ClassVar

from protocols.errors import ConfigError


class ProtocolKind(IntEnum):
    """The names of SPU's protocols. docs/migration.md says which of ours runs for each."""

    PROT_INVALID = 0
    REF2K = 1
    SEMI2K = 2
    ABY3 = 3
    CHEETAH = 4
    SECURENN = 5


class FieldType(IntEnum):
    """The names of SPU's rings, by their bits."""

    FT_INVALID = 0
    FM32 = 1
    FM64 = 2
    FM128 = 3


def refuse_unknown(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            guesses = difflib.get_close_matches(str(key), known, n=1)
            advice = f"did you mean `{guesses[0]}`?" if guesses else f"the keys are {', '.join(known)}"
            raise ConfigError(f"unknown key `{key}` in {where}: {advice}")


class _Options:
    """Attributes with a fixed set of names, so that a misspelt one is an error."""

    _defaults: ClassVar[dict[str, Any]]

    def __init__(self, **values: Any) -> None:
        for key, value in copy.deepcopy(self._defaults | values).items():
            setattr(self, key, value)

    def __setattr__(self, key: str, value: Any) -> None:
        refuse_unknown([key], self._defaults, type(self).__name__)
        super().__setattr__(key, value)

    def __repr__(self) -> str:
        values = ", ".join(f"{key}={value!r}" for key, value in self._given(self).items())
        return f"{type(self).__name__}({values})"

    @classmethod
    def _given(cls, source: Any) -> dict[str, Any]:
        """What was set in an object of this class, in one of SPU's own, or in its JSON form."""
        if isinstance(source, Mapping):
            spellings = {key.replace("_", ""): key for key in cls._defaults}  # snake_case or camelCase
            values = {
                spellings.get(str(key).replace("_", "").lower(), str(key)): source[key] for key in source
            }
            refuse_unknown(values, cls._defaults, cls.__name__)
            return values
        if type(source).__name__ != cls.__name__ and not isinstance(source, cls):
            raise ConfigError(f"expected a {cls.__name__} or a dict, not {type(source).__name__}")
        blank = type(source)()
        return {
            key: getattr(source, key)
            for key, default in cls._defaults.items()
            # SPU's nested objects never compare equal, and they only tune.
            if not isinstance(default, SimpleNamespace) and getattr(source, key, 0) != getattr(blank, key, 0)
        }


class RuntimeConfig(_Options):
    """Only `protocol`, `field` and `fxp_fraction_bits` have an effect. The other keys tune SPU."""

    SortMethod = IntEnum("SortMethod", "SORT_DEFAULT SORT_RADIX SORT_QUICK SORT_NETWORK", start=0)
    ExpMode = IntEnum("ExpMode", "EXP_DEFAULT EXP_PADE EXP_TAYLOR EXP_PRIME", start=0)
    LogMode = IntEnum("LogMode", "LOG_DEFAULT LOG_PADE LOG_NEWTON LOG_MINMAX", start=0)
    SigmoidMode = IntEnum("SigmoidMode", "SIGMOID_DEFAULT SIGMOID_MM1 SIGMOID_SEG3 SIGMOID_REAL", start=0)
    BeaverType = IntEnum("BeaverType", "TrustedFirstParty TrustedThirdParty MultiParty", start=0)

    _defaults: ClassVar[dict[str, Any]] = {
        "protocol": ProtocolKind.PROT_INVALID,
        "field": FieldType.FT_INVALID,
        "fxp_fraction_bits": 0,
        "snapshot_dump_dir": "",
        "ttp_beaver_config": SimpleNamespace(),
        "cheetah_2pc_config": SimpleNamespace(),
    } | dict.fromkeys(
        """
        max_concurrency public_random_seed share_max_chunk_size sort_method quick_sort_threshold beaver_type
        enable_action_trace enable_type_checker enable_pphlo_trace enable_runtime_snapshot
        enable_pphlo_profile enable_hal_profile enable_lower_accuracy_rsqrt trunc_allow_msb_error
        fxp_div_goldschmidt_iters fxp_exp_mode fxp_exp_iters fxp_log_mode fxp_log_iters fxp_log_orders
        sigmoid_mode sine_cosine_iters experimental_disable_mmul_split experimental_disable_vectorization
        experimental_enable_inter_op_par experimental_enable_intra_op_par experimental_inter_op_concurrency
        experimental_enable_colocated_optimization experimental_enable_exp_prime experimental_exp_prime_offset
        experimental_exp_prime_disable_lower_bound experimental_exp_prime_enable_upper_bound
        """.split(),  # noqa: SIM905
        0,
    )

    protocol: ProtocolKind
    field: FieldType
    fxp_fraction_bits: int

    def __init__(self, protocol: Any = ProtocolKind.PROT_INVALID, *args: Any, **values: Any) -> None:
        """Takes protocol, field and fraction bits, other keys by name, or a configuration to copy."""
        if type(protocol).__name__ == "RuntimeConfig":
            given = self._given(protocol)
        else:
            given = dict(zip(("protocol", "field", "fxp_fraction_bits"), (protocol, *args)))
        super().__init__(**given | values)


class CompilerOptions(_Options):
    """Every key steers SPU's compiler, so none has an effect."""

    _defaults: ClassVar[dict[str, Any]] = {"pretty_print_dump_dir": ""} | dict.fromkeys(
        """
        enable_pretty_print xla_pp_kind disable_sqrt_plus_epsilon_rewrite disable_div_sqrt_rewrite
        disable_reduce_truncation_optimization disable_maxpooling_optimization disallow_mix_types_opts
        disable_select_optimization enable_optimize_denominator_with_broadcast
        disable_deallocation_insertion disable_partial_sort_optimization
        """.split(),  # noqa: SIM905
        0,
    )
