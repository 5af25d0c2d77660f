"""`review`: says what a script discloses, and writes that down as a plan."""

import argparse
import contextlib
import io
import sys
from pathlib import Path
from typing import Any

from protocols.errors import ConfigError, Error
from spu_kernels.audit import plans, records, wording
from spu_kernels.audit.reviewing import Review
from spu_kernels.cli import run
from spu_kernels.deploy.cluster import read_cluster
from spu_kernels.deploy.connection import roster_of
from spu_kernels.runtime.dry_run import Placeholders
from spu_kernels.runtime.launcher import Launcher

_ZEROS = (
    "In a review, every reveal gives zeros, and a table has one row. If that is what the script cannot take, "
    "give it made-up data and add --simulate.\n"
)


def register(commands: Any) -> None:
    summary = "list what a script discloses, and to whom; it needs nobody's data"
    parser = commands.add_parser("review", parents=[_flags()], help=summary)
    run.add_script_arguments(parser)
    parser.set_defaults(command=review)


def _flags() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser("spu-kernels review", add_help=False, allow_abbrev=False)
    flags.add_argument("--write", metavar="PLAN", type=Path, help="save the plan, for `run --approved`")
    flags.add_argument(
        "--fix",
        choices=plans.FIXABLE,
        action="append",
        help="allow no other number of rows, or of a loop's steps",
    )
    run.add_placeholder_flags(flags)
    flags.add_argument(
        "--simulate", action="store_true", help="read every input and compute, so that reveals are not zero"
    )
    flags.add_argument("--cluster", metavar="FILE", type=Path, help="take the parties from this file")
    run.add_roster_flags(flags)
    return flags


def review(arguments: argparse.Namespace) -> int:
    _, for_script = _flags().parse_known_args(arguments.arguments, arguments)  # flags may follow SCRIPT too
    script, fixed = arguments.script, arguments.fix or ()
    run.require_script(script)
    target = run.output_path("--write", arguments.write, script)
    if arguments.simulate and (arguments.readers or arguments.input):
        raise ConfigError("--simulate reads every input: leave out --party and --input")

    placeholders = Placeholders(arguments.readers or (), arguments.input or (), is_sparing=True)
    options = (
        roster_of(read_cluster(arguments.cluster)) if arguments.cluster else run.given_options(arguments)
    )
    reviewer, source = Review(fixed), records.script_at(script)
    launcher = Launcher(
        options=options, placeholders=None if arguments.simulate else placeholders, review=reviewer
    )
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it would print zeros
            run.run_to_its_end(script, for_script, launcher)
    except Exception as error:
        if not (arguments.simulate or isinstance(error, Error)):
            sys.stderr.write(_ZEROS)
        raise
    finally:
        for owner in dict.fromkeys(placeholders.assumed):
            sys.stderr.write(
                wording.printable(f"A table of {owner} is taken to have just its `types=`.") + "\n"
            )
    if not (plan := reviewer.plan(source)):
        raise ConfigError(f"{script} opened no session")
    if "rows" in fixed and placeholders.assumed:
        raise ConfigError("--fix rows needs each table's length: add --input OWNER=SAMPLE.csv[ROWS]")
    print(wording.report(plan))
    if target:
        plan.write(target)
    return 0
