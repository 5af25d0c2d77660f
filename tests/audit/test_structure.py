"""No way of disclosing goes round approval, and none that is added later can.

Bytes leave through a transport. Only the engine drives a session's, and only for an operation that the
audited session has permitted. Within a run, only the listed kernels open anything.
"""

import ast
from pathlib import Path

import pytest

import spu_kernels as sk
from spu_kernels.audit import flows
from spu_kernels.compat import ppd
from spu_kernels.runtime import storage
from spu_kernels.runtime.sessions import Session
from spu_kernels.tables import joining
from tests.audit.jobs import TABLES, approved, review

ROOT = Path(__file__).parents[2]


def callers(*names, packages=("spu_kernels",)):
    """The outermost functions and methods that mention one of these as a name or an attribute."""
    found = set()
    for path in (path for package in packages for path in (ROOT / package).rglob("*.py")):
        if not any(name in path.read_text() for name in names):
            continue
        for top in ast.parse(path.read_text()).body:
            for part in top.body if isinstance(top, ast.ClassDef) else [top]:
                mentioned = {getattr(x, "attr", None) or getattr(x, "id", None) for x in ast.walk(part)}
                if mentioned & set(names):
                    found.add(
                        f"{path.relative_to(ROOT).with_suffix('').as_posix()}:{getattr(part, 'name', '')}"
                    )
    return found


def test_only_the_engine_drives_a_sessions_transport():
    assert callers("execute", "announce") - {x for x in callers("execute") if "tables/files" in x} == {
        "spu_kernels/runtime/engine:poll",
        "spu_kernels/runtime/engine:converse",
        "spu_kernels/deploy/connection:_with_least_memory",  # as it connects
        # These have links of their own, which `open_transport` refuses.
        "spu_kernels/compat/hosts:gather",
        "spu_kernels/compat/hosts:_transmit",
        "spu_kernels/cli/doctor:_measure",
    }
    assert callers("GrpcTransport") == {"spu_kernels/deploy/connection:_open_transport"}
    assert callers("_open_transport") == {
        f"spu_kernels/deploy/connection:{x}" for x in ("open_transport", "_join")
    }


def test_only_the_audited_session_permits_and_only_after_admitting():
    assert callers("permitted") == {
        *(f"spu_kernels/runtime/{x}:__init__" for x in ("engine", "auditing")),
        "spu_kernels/runtime/engine:_require_permitted",
        "spu_kernels/runtime/auditing:_permitting",
        "spu_kernels/dask/workers:__init__",
    }
    # Preparing sends only what depends on no input.
    assert callers("_permitting") - callers("_admit") == {"spu_kernels/runtime/auditing:prepare"}


def test_whatever_opens_a_value_within_a_run_is_known_to_the_review():
    packages = "hal", "spu_kernels/compiler"
    assert callers(
        "reveal", "revealed", "_refuse_if", "_require_finished", "require_sound", packages=packages
    ) == {
        *(f"hal/ops/routine:{x}" for x in ("reveal", "revealed")),
        "hal/ops/boundary:revealing",  # the operation "reveal"
        # The error bit of `sk.reveal`, which a loop or a branch opens before it starts.
        *(f"hal/ops/{x}" for x in ("evidence:require_sound", "blocks:block", "control:_record_loop")),
        # Shuffled positions.
        *(f"hal/ordering/counting:{x}" for x in ("order_of", "revealed_front")),
        "hal/ordering/quicksort:_comparing",
        "spu_kernels/compiler/disclosure:_marks_survive",  # only traced
        *(
            f"spu_kernels/compiler/lowering/control:{x}"
            for x in ("reveal", "_refuse_if", "table_require", "_require_finished", "masked")
        ),
    }
    assert {"reveal", "table_require", "while"} == flows.OPENING


def test_a_new_method_of_a_session_cannot_send(monkeypatch):
    def peek(self, x):
        return self._engine.reveal({"operation": "reveal"}, [x._stored], (0,))

    monkeypatch.setattr(Session, "peek", peek, raising=False)
    review("mpc.reveal(x)")
    with pytest.raises(sk.UnsupportedError, match="`reveal` cannot be reviewed, approved or recorded"):
        approved("mpc.reveal(x); mpc.peek(y)")
    with sk.simulate() as mpc:
        assert mpc.peek(mpc.input("bob", lambda: 7)) == [7]


def test_a_new_operation_within_an_approved_step_cannot_send(monkeypatch):
    review("mpc.run(jnp.sum, y)")
    run = Session._run
    monkeypatch.setattr(
        Session, "_run", lambda self, call: storage.export_shares(self._engine, run(self, call))
    )
    with pytest.raises(sk.UnsupportedError, match="`split` cannot be reviewed"):
        approved("mpc.run(jnp.sum, y)")


@pytest.mark.slow
def test_a_new_bit_of_a_join_is_not_opened(monkeypatch):
    job, join = "a.join(b, on='id')", joining.join
    review(job, inputs=TABLES)

    def leaking(left, right, plan):
        rows, faults = join(left, right, plan)
        return rows, faults | {"the first row is there": rows.present[0]}

    monkeypatch.setattr(joining, "join", leaking)
    with pytest.raises(sk.UnsupportedError, match="this join discloses more"):
        approved(job, inputs=TABLES)


@pytest.mark.parametrize(
    "job, name",
    [
        ("sk.dask.Workers(mpc)", "sk.dask.Workers"),
        ("from spu_kernels.compat import ppd; ppd.init(ppd.SAMPLE_NODES_DEF, ppd.SAMPLE_DEVICES_DEF)", "ppd"),
        ("from spu_kernels.compat.unit import SimulatedUnit; SimulatedUnit('abc', 'c', {})", "SPU"),
        ("from spu_kernels.compat.unit import RealUnit; RealUnit(*[None] * 5, {})", "SecretFlow"),
        ("sk.deploy.connection.open_transport(*[None] * 5)", "a link outside a session"),
        ("sk.simulate(guard='spu')", 'guard="spu"'),
    ],
)
def test_what_sends_by_itself_is_refused_by_name(job, name):
    review("pass")
    with pytest.raises(sk.UnsupportedError, match=f"{name}.* cannot be reviewed"):
        approved(job)


def test_an_adapter_refuses_the_options_too():
    with pytest.raises(sk.UnsupportedError, match="cannot be reviewed, approved or recorded"):
        ppd.init(ppd.SAMPLE_NODES_DEF, ppd.SAMPLE_DEVICES_DEF, record="record")
