"""Writes docs/primitives.md from the tables of kernels: python -m tests.compiler.sweep.page"""

import itertools
import textwrap
from pathlib import Path

from spu_kernels.compiler.lowering.interpreter import CALLS
from spu_kernels.compiler.rules import COMPLEX_RULES, CONSTANTS, REFUSALS, RULES
from spu_kernels.hlo.draws import DRAWS
from tests.compiler.sweep import exceptions

PATH = Path(__file__).parents[3] / "docs" / "primitives.md"
_TEMPLATE = Path(__file__).with_name("page.md.in")
JAX_VERSION = (0, 10)
_MADE_BY_PASSES = {"activation", "bounded", "exp_below", "from_block", "rounded", "tiles", "to_block"}

_NEVER_SECRET = """
    after_all axis_index create_token dim_as_value dimension_size empty empty2 iota iota_2x32_shape
    platform_index
"""


def _code(names):
    return ", ".join(f"`{name}`" for name in (names.split() if isinstance(names, str) else sorted(names)))


def _rows(pairs):
    return "\n".join(f"| {left} | {right} |" for left, right in pairs)


def listed_primitives():
    return {*RULES, *COMPLEX_RULES, *CALLS, *CONSTANTS, *REFUSALS, *_NEVER_SECRET.split()}


def text():
    own = {*_MADE_BY_PASSES, *DRAWS, *(name for name in RULES if name.startswith("learn_"))}
    rules, complex_rules = (table.keys() - own for table in (RULES, COMPLEX_RULES))
    by_reason = itertools.groupby(sorted(REFUSALS, key=REFUSALS.get), REFUSALS.get)
    refusals = sorted((_code(list(names)), reason[0].upper() + reason[1:]) for reason, names in by_reason)
    not_called = [f"{reason}: {_code(names)}." for reason, names in exceptions.NOT_CALLED.items()]
    return _TEMPLATE.read_text().format(
        both=_code(rules & complex_rules),
        real=_code(rules - complex_rules),
        complex=_code(complex_rules - rules),
        calls=_code(CALLS),
        never=_code([*_NEVER_SECRET.split(), *CONSTANTS]),
        refusals=_rows(refusals),
        version=".".join(map(str, JAX_VERSION)),
        refused=_rows((_code(names), _code(primitive)) for primitive, names in exceptions.REFUSED.items()),
        loops=_code(exceptions.SECRET_LOOPS),
        narrow=_rows(
            (_code(name), formula)
            for name, formula in sorted((exceptions.NARROW | exceptions.FLOATS_ONLY).items())
        ),
        not_called="\n\n".join(textwrap.fill(each, 110) for each in not_called),
    )


if __name__ == "__main__":
    PATH.write_text(text())
