"""The `spu-kernels` command. Each module of `_COMMANDS` has a `register` that adds its subcommands."""

import argparse
import signal
import sys
from collections.abc import Sequence

from protocols.errors import Error
from spu_kernels.cli import cost, doctor, keys, outline, review, run
from spu_kernels.release import RELEASE

_COMMANDS = (keys, run, review, cost, outline, doctor)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="spu-kernels", description="Run JAX programs on secret-shared data."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {RELEASE}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        module.register(commands)
    arguments = parser.parse_args(argv)
    try:
        return arguments.command(arguments) or 0
    except Error as error:
        party = getattr(arguments, "party", None)
        sys.stderr.write(run.script_frames(error, getattr(arguments, "script", None)))
        sys.stderr.write(f"{party or parser.prog}: {type(error).__name__}: {error}\n")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
