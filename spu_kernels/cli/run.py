"""`run`: one script, simulated, as a process a party, or as one real party."""

import argparse
import contextlib
import io
import json
import logging
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from protocols.errors import ConfigError, Error
from spu_kernels.audit.approval import Approval
from spu_kernels.cli.keys import write_cluster
from spu_kernels.deploy.cluster import REAL_PROTOCOLS, loopback_addresses, read_cluster, trial_cluster
from spu_kernels.options import Options
from spu_kernels.runtime.launcher import GLOBAL_NAME, Launcher
from spu_kernels.runtime.progress import logger

# After one local party has failed, the others have this long to say what they saw.
_STRAGGLER_SECONDS = 5.0
_POLL_SECONDS = 0.05
_ROSTER = "protocol", "parties", "helper"


def register(commands: Any) -> None:
    parser = commands.add_parser("run", help="run a script that uses sk.session(); by default, simulated")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--local", action="store_true", help="start a process for each party, on loopback")
    where.add_argument("--cluster", metavar="FILE", type=Path, help="be one party of this cluster")
    parser.add_argument("--party", metavar="NAME", help="with --cluster: which party to be")
    add_roster_flags(parser)
    parser.add_argument("--approved", metavar="PLAN", type=Path, help="take no step that this plan lacks")
    parser.add_argument(
        "--record", metavar="FOLDER", type=Path, help="append each step to FOLDER/PARTY.jsonl"
    )
    add_connection_flags(parser)
    parser.add_argument("--launcher", type=int, help=argparse.SUPPRESS)  # the process id of `run --local`
    add_script_arguments(parser)
    parser.set_defaults(command=run)


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT", type=Path)
    parser.add_argument("arguments", metavar="...", nargs=argparse.REMAINDER, help="passed to the script")


def require_script(script: Path) -> None:
    if not script.is_file():
        raise ConfigError(f"there is no script {script}")


def output_path(flag: str, given: Path | None, script: Path) -> Path | None:
    """Checked and resolved before the script runs, which may take long and may change directory."""
    path = given and given.resolve()
    if path and (path.is_dir() or not path.parent.is_dir() or path == script.resolve()):
        raise ConfigError(f"{flag} needs a file of its own, in a folder that exists, not {given}")
    return path


def add_roster_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--parties", metavar="A,B,C", help="without --cluster; default: alice,bob,carol")
    parser.add_argument("--helper", metavar="NAME", help="without --cluster; default: the last party")
    parser.add_argument(
        "--protocol", choices=REAL_PROTOCOLS, help="without --cluster; only masked has a helper"
    )


def add_placeholder_flags(flags: argparse.ArgumentParser) -> None:
    flags.add_argument(
        "--party",
        dest="readers",
        metavar="NAME",
        action="append",
        help="read only this party's inputs, and compute nothing",
    )
    flags.add_argument(
        "--input",
        metavar="OWNER=TYPES",
        action="append",
        help="stands in for the owner's next input: bob=float32[1000,30], or bob=sample.csv[1000]",
    )


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of a session that the flags give."""
    flags = {name: getattr(arguments, name, None) for name in (*_ROSTER, "listen", "timeout")}
    options = {name: value for name, value in flags.items() if value is not None}
    if "parties" in options:
        options["parties"] = tuple(name.strip() for name in options["parties"].split(","))
    return options


def add_connection_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--listen", metavar="HOST:PORT", help="bind this, not the party's advertised address")
    parser.add_argument("--timeout", metavar="SECONDS", type=float, help="until a silent peer counts as dead")


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.cluster) != bool(arguments.party):
        raise ConfigError("--cluster and --party go together")
    if arguments.listen and not arguments.cluster:
        raise ConfigError("--listen needs --cluster and --party")
    require_script(arguments.script)
    for flag in {x.partition("=")[0] for x in arguments.arguments} & {"--approved", "--record"}:
        if not getattr(arguments, flag[2:]) and flag.encode() not in arguments.script.read_bytes():
            raise ConfigError(f"put {flag} before the script: what follows that goes to the script itself")
    options = given_options(arguments)
    approval = None if arguments.approved is None else Approval(arguments.approved)
    if arguments.local:
        return _launch_parties(arguments, options)

    cluster = read_cluster(arguments.cluster, [arguments.party]) if arguments.cluster else None
    is_follower = bool(cluster and cluster.rank(arguments.party) and arguments.launcher)
    if arguments.launcher:
        _follow_launcher(arguments.launcher)
    record = arguments.record and arguments.record.absolute()  # the script may change directory
    launcher = Launcher(
        cluster, arguments.party or "", options, is_follower, approval=approval, record=record
    )
    try:
        run_script(arguments.script, arguments.arguments, launcher)
    except Error as error:
        if not arguments.launcher:
            raise
        # The launcher shows it, once for all the parties that have the same to say.
        report = [script_frames(error, arguments.script), f"{type(error).__name__}: {error}"]
        arguments.cluster.with_name(f"{arguments.party}.error").write_text(json.dumps(report))
        return 1
    if cluster and not launcher.is_taken:
        raise ConfigError(
            f"{arguments.script} never called sk.session(), so it ran without the other parties"
        )
    return 0


def run_script(script: Path, arguments: Sequence[str], launcher: Launcher) -> None:
    """As `python` would. Without a terminal, its progress goes to standard error as lines."""
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    handler, level = logging.StreamHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        runpy.run_path(str(script), {GLOBAL_NAME: launcher}, "__main__")
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def run_to_its_end(script: Path, arguments: Sequence[str], launcher: Launcher) -> None:
    """For a command that reports afterwards. The script must take all the inputs that stand in for data."""
    try:
        run_script(script, arguments, launcher)
    except SystemExit as end:
        if end.code:
            raise
    for owner, unused in launcher.placeholders.unused.items() if launcher.placeholders else ():
        if unused:
            raise ConfigError(f"{script} has fewer inputs of {owner} than --input gives")


def script_frames(error: Error, script: Path | None) -> str:
    """The product's own errors show only the script's side of the stack."""
    frames = traceback.extract_tb(error.__traceback__)
    return "".join(traceback.format_list([frame for frame in frames if frame.filename == str(script)]))


def _launch_parties(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    roster = Options.parse(**{name: options[name] for name in _ROSTER if name in options})
    cluster = trial_cluster(loopback_addresses(roster.parties), roster.helper, roster.protocol)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with contextlib.ExitStack() as cleanup:
        path = write_cluster(cluster, Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        command = [
            sys.executable,
            "-m",
            "spu_kernels",
            "run",
            f"--cluster={path}",
            f"--launcher={os.getpid()}",
        ]
        flags = {name: getattr(arguments, name) for name in ("protocol", "timeout", "approved", "record")}
        command += [f"--{name}={value}" for name, value in flags.items() if value is not None]
        processes = {}
        for name in cluster.names:
            own = [*command, f"--party={name}", str(arguments.script), *arguments.arguments]
            processes[name] = cleanup.enter_context(subprocess.Popen(own, stdin=subprocess.DEVNULL))
            cleanup.callback(processes[name].kill)
        status, speakers = _supervise(processes), defaultdict(list)
        for report in sorted(path.parent.glob("*.error")):
            speakers[tuple(json.loads(report.read_text()))].append(report.stem)
        for (frames, message), names in speakers.items():
            sys.stderr.write(f"{frames}{', '.join(names)}: {message}\n")
        return status


def _supervise(processes: dict[str, "subprocess.Popen[bytes]"]) -> int:
    status, deadline = 0, float("inf")
    running = dict(processes)
    while running and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        for name in [name for name, process in running.items() if process.poll() is not None]:
            code = running.pop(name).returncode
            if code < 0:
                sys.stderr.write(f"{name}: ended by signal {-code} ({signal.strsignal(-code)})\n")
            if code and not status:
                status, deadline = max(code, 1), time.monotonic() + _STRAGGLER_SECONDS
    return status


def _follow_launcher(launcher: int) -> None:
    """Local parties share a terminal, line by line, and do not outlive even a killed launcher."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
