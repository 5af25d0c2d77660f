"""`cost`: simulate a script, and report where the rounds and bytes of its runs go."""

import argparse
from pathlib import Path
from typing import Any

from protocols.costs import NETWORKS, Network
from protocols.errors import ConfigError
from spu_kernels.cli import run
from spu_kernels.report.cost import Cost
from spu_kernels.report.profile import Run
from spu_kernels.runtime.dry_run import Placeholders
from spu_kernels.runtime.launcher import Launcher


def register(commands: Any) -> None:
    summary = "simulate a script and show where its rounds and bytes go"
    parser = commands.add_parser("cost", parents=[_flags()], help=summary)
    run.add_script_arguments(parser)
    parser.set_defaults(command=cost)


def _flags() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser("spu-kernels cost", add_help=False, allow_abbrev=False)
    flags.add_argument("--trace", metavar="FILE", type=Path, help="also write a timeline for Perfetto")
    flags.add_argument("--network", choices=NETWORKS, help="predict the time for this; default: the script's")
    flags.add_argument("--latency", metavar="MS", type=float, help="one way, in place of the network's")
    flags.add_argument("--bandwidth", metavar="MBIT", type=float, help="a second, in place of the network's")
    run.add_placeholder_flags(flags)
    return flags


def cost(arguments: argparse.Namespace) -> int:
    _, for_script = _flags().parse_known_args(arguments.arguments, arguments)  # flags may follow SCRIPT too
    run.require_script(arguments.script)
    _network(arguments, NETWORKS["wan"])  # so that a bad flag is refused before the script runs
    trace = run.output_path("--trace", arguments.trace, arguments.script)

    is_dry = arguments.readers or arguments.input
    placeholders = Placeholders(arguments.readers or (), arguments.input or ()) if is_dry else None
    runs: list[Run] = []
    run.run_to_its_end(
        arguments.script, for_script, Launcher(observer=runs.append, placeholders=placeholders)
    )
    if not runs:
        raise ConfigError(f"{arguments.script} ran nothing securely: it must call `mpc.run` or `sk.secure`")
    report = Cost(runs, _network(arguments, runs[0].options.network))
    print(report)
    if trace:
        try:
            report.write_trace(trace)
        except OSError as error:
            raise ConfigError(f"cannot write {arguments.trace}: {error.strerror}") from None
    return 0


def _network(arguments: argparse.Namespace, default: Network) -> Network:
    base = NETWORKS.get(arguments.network, default)
    return Network(
        base.latency if arguments.latency is None else arguments.latency / 1e3,
        base.bandwidth if arguments.bandwidth is None else arguments.bandwidth * 1e6,
    )
