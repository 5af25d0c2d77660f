"""Opens a session under whatever the script or its command asks for: a review, a plan or a record."""

import os
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.audit.approval import Approval
from spu_kernels.audit.events import Judge
from spu_kernels.audit.plans import terms_of
from spu_kernels.audit.records import Record
from spu_kernels.options import Options
from spu_kernels.runtime.auditing import AuditedSession
from spu_kernels.runtime.engine import Engine
from spu_kernels.runtime.launcher import launcher_of_script
from spu_kernels.runtime.sessions import Session, parse, simulated_engine

_OPTIONS = "approved", "record"


class Oversight:
    """Takes `approved` and `record` out of a session's options. The command's flags override them."""

    def __init__(self, options: MutableMapping[str, Any], is_real: bool) -> None:
        launcher, given = launcher_of_script(), {name: options.pop(name, None) for name in _OPTIONS}
        for name, path in given.items():
            if not isinstance(path, str | os.PathLike | None):
                raise ConfigError(f"`{name}` must be a path, not {path!r}")
        self._observer = None if is_real else launcher.observer
        if self._observer:  # `cost` only counts
            given = dict.fromkeys(_OPTIONS)
        self._judge: Judge | None = None
        self._record: Record | None = None
        self._folder = given["record"]
        if is_real or launcher.cluster is None:  # beside a real party, a simulation sends nothing
            self._judge = launcher.review or launcher.approval
            self._folder = None if launcher.review else launcher.record or self._folder
        if self._judge is None and given["approved"] is not None:
            self._judge = Approval(given["approved"])

    def begin(self, options: Options, local: Sequence[str], certificates: Mapping[str, str]) -> None:
        """Before connecting, so that a wrong plan or folder stops nobody else halfway."""
        if self._judge and options.guard == "spu":
            raise UnsupportedError('guard="spu" cannot be reviewed or approved')
        if self._folder is not None:
            self._record = Record(self._folder, local, certificates, getattr(self._judge, "digest", None))
            self._record.append(
                "connect", protocol=options.protocol, helper=options.helper, options=terms_of(options)
            )
        if self._judge:
            self._judge.begin(options)

    def session(self, engine: Engine) -> Session:
        if self._judge or self._record:
            return AuditedSession(engine, self._judge, self._record)
        return Session(engine, self._observer)


def simulate(**options: Any) -> Session:
    """Opens a session with every party in this process. Each party holds only its own shares.

    Args:
        **options: Any of the options in docs/interface.md, such as `numbers`, `protocol` and `memory`.
    """
    oversight = Oversight(options, is_real=False)
    oversight.begin(parsed := parse(options), parsed.parties, {})
    return oversight.session(simulated_engine(parsed))


def require_none(what: str, options: Mapping[str, Any] = {}) -> None:
    """For what sends outside a session's own steps."""
    launcher = launcher_of_script()
    if launcher.review or launcher.approval or launcher.record or any(options.get(x) for x in _OPTIONS):
        raise UnsupportedError(f"{what} cannot be reviewed, approved or recorded")
