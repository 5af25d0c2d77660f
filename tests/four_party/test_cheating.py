"""Each party in turn alters each of its messages. No honest party sends anything that depends on that."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from protocols.costs import NETWORKS
from protocols.defaults import Fraction
from protocols.four_party import FourParty, checked, protocol, shares
from protocols.ranges import RangeTest
from protocols.ring import BIT, RING64
from protocols.runtime import Graph, Program
from tests.four_party.cheater import ATTACKS, PARTIES, Rigged
from tests.privacy.structure import Leak

X, Y = (np.arange(6, dtype=np.uint64) + start for start in (np.uint64(3), np.uint64(40)))
TABLE = np.arange(64, dtype=np.uint64)[:, None] ** 2

GADGETS = {
    "products": lambda p, x, y: p.multiply(p.multiply(x, y), y),
    "exact truncation": lambda p, x, y: p.truncate(
        p.multiply(x, y), Fraction(RING64.constant(1 << 60), 60), True
    ),
    "comparison and selection": lambda p, x, y: p.multiply(
        p.convert(p._at(p.signs(x, [X[2, ...]], 16), 0)), y
    ),
    "look-up": lambda p, x, y: p.look_up(x, TABLE, [64])[0],
    "shuffle": lambda p, x, y: p.shuffle(1, 6).apply(p.move(lambda a: a[None], (1, 6), [x])),
    "range test": lambda p, x, y: p.excess([RangeTest(y, 1, np.array([[3]]), 64)]),
    "stored shares": lambda p, x, y: p.from_stored_shares(RING64, p.stored_shares(x)),
}


def program_of(gadget):
    """It reveals the gadget's result to all. Every party holds the inputs' shares already."""
    graph = Graph(4)
    four = FourParty(graph, RING64, NETWORKS["wan"], None)
    parts = [[graph.argument(X.shape, group) for group in four.part_holders(True)] for _ in range(2)]
    result = gadget(four, *(four.from_parts(RING64, own) for own in parts))
    program = Program(graph, [*parts[0], *parts[1]], [four.reveal(result, PARTIES, result.ring.bits)])
    drawn = np.random.default_rng(0).integers(2**64, size=(2, 3, 6), dtype=np.uint64)
    arrays = [share for x, own in zip((X, Y), drawn) for share in (*own, x - own.sum(0))]
    return lambda party: program.replay(
        party, [None if i % 4 == party.rank else x for i, x in enumerate(arrays)]
    )


def played(converse, *rigging):
    simulator = Rigged(*rigging)
    with contextlib.suppress(sk.CheatingError):
        simulator.execute({}, converse)
    return simulator


def require_no_effect(run, honest):
    """What the others have sent is the start of what they would have sent. Returns whether they stopped.

    An input's receivers tell each other the hash of what they were sent, which is how they check it.
    """
    for party in set(PARTIES) - {run.cheater}:
        echoes = {checked.voucher(piece).tobytes() for to, piece in run.sent[run.cheater] if to == party}
        for (to, sent), (_, due) in zip(run.sent[party], honest.sent[party]):
            if sent.tobytes() != due.tobytes() and (to == run.cheater or sent.tobytes() not in echoes):
                raise Leak(f"party {party} has sent something that depends on the change")
    is_altered = any(
        a.tobytes() != b.tobytes() for (_, a), (_, b) in zip(*(x.sent[run.cheater] for x in (run, honest)))
    )
    if is_altered != any(run.stopped.values()):
        raise Leak("a change has gone unnoticed")
    return is_altered


def attack_every_message(gadget, attack):
    converse = program_of(gadget)
    honest, stops = played(converse), 0
    for cheater in PARTIES:
        for number in range(len(honest.sent[cheater])):
            run = played(converse, cheater, attack(number))
            stops += require_no_effect(run, honest)
            for party, result in run.results.items():
                np.testing.assert_array_equal(result, honest.results[party])
    return stops


@pytest.mark.parametrize(
    "attack", [pytest.param(x, marks=[pytest.mark.slow] * (i > 0)) for i, x in enumerate(ATTACKS)]
)
@pytest.mark.parametrize("name", GADGETS)
def test_every_message_of_a_gadget(name, attack, watch):
    watch.keeps_ledger = False
    assert attack_every_message(GADGETS[name], ATTACKS[attack]) >= 8


def arrays(mpc):
    x = mpc.input("alice", lambda: np.array([3.5, -1.25, 0.5, 8], np.float32))
    y = mpc.input("dave", lambda: np.array([2, 0, 3, 1], np.int32))
    return mpc.reveal(mpc.run(lambda x, y: jnp.sort(jax.nn.relu(x * x[y]) / 4), x, y)).tolist()


def tables(mpc):
    a = mpc.table("bob", lambda: pd.DataFrame({"id": range(40), "x": np.arange(40) % 3 == 0}))
    b = mpc.table("carol", lambda: pd.DataFrame({"id": range(25, 65), "y": range(40)}))
    return mpc.reveal(a.join(b, "id").group_by("x").agg(y=("y", "sum"))).to_numpy().tolist()


def in_session(job, numbers, *rigging):
    mpc = sk.simulate(protocol="four_party", numbers=numbers, check=False)
    run = mpc._engine.transport = Rigged(*rigging)
    run.outcome = None
    with contextlib.suppress(sk.CheatingError):
        run.outcome = job(mpc)
    return run


@pytest.mark.parametrize(
    ("job", "numbers", "wanted", "samples"),
    [
        pytest.param(arrays, "fixed", [0, 0, 0.4375, 1], 3, marks=pytest.mark.slow),
        pytest.param(arrays, "fixed", [0, 0, 0.4375, 1], 100, marks=pytest.mark.thorough),
        pytest.param(arrays, "float", [0, 0, 0.4375, 1], 20, marks=pytest.mark.thorough),
        pytest.param(tables, "float", [[False, 65], [True, 40]], 10, marks=pytest.mark.thorough),
    ],
)
def test_messages_throughout_a_session(job, numbers, wanted, samples, watch):
    watch.keeps_ledger = False
    honest = in_session(job, numbers)
    assert honest.outcome == wanted
    for cheater in PARTIES:
        for i, number in enumerate(np.linspace(4, len(honest.sent[cheater]) - 2, samples).astype(int)):
            run = in_session(job, numbers, cheater, list(ATTACKS.values())[i % len(ATTACKS)](number))
            assert run.outcome == (None if require_no_effect(run, honest) else wanted)


@pytest.mark.parametrize("owner", PARTIES)
@pytest.mark.parametrize("ring", [RING64, BIT], ids=str)
def test_an_input_is_one_value_at_all_honest_parties(owner, ring, watch):
    """Its owner may alter both copies alike, which is to give another input."""
    watch.keeps_ledger = False
    graph = Graph(4)
    four, given = FourParty(graph, ring, NETWORKS["wan"], None), graph.argument((6,), frozenset({owner}))
    program = Program(graph, [given], four.parts(four.share(ring, given, owner), True))

    def converse(party):
        return program.replay(party, [X.astype(ring.dtype) if party.rank == owner else None])

    honest = played(converse)
    for cheater in PARTIES:
        for attack in ATTACKS.values():
            for number in range(len(honest.sent[cheater])):
                run = played(converse, cheater, attack(number))
                for share in PARTIES:
                    copies = [
                        own[share] for party, own in run.results.items() if party not in (cheater, share)
                    ]
                    assert all(np.array_equal(copy, copies[0]) for copy in copies)
                    assert cheater == owner or all(
                        np.array_equal(x, honest.results[share - 1 & 3][share]) for x in copies
                    )
    assert played(converse, owner, ATTACKS["the lowest bit"](0)).stopped
    assert not played(converse, owner, ATTACKS["two top bits, which cancel"](0)).stopped


def test_the_error_names_those_of_whom_one_has_cheated():
    run = in_session(arrays, "fixed", 1, ATTACKS["the top bit"](10))
    [error] = filter(None, run.stopped.values())
    assert type(error) is sk.CheatingError and issubclass(sk.CheatingError, sk.PartyError)
    assert "bob" in str(error).partition("found that")[2]


def delayed_send(graph, ring, value, route, width, purpose):
    """The comparison is made, but only reveals wait for it."""
    sender, witness, receiver = route
    packed = graph.packed(ring, value, width)
    message, vouched = (
        graph.post(packed, sender, receiver, purpose),
        graph.post(packed, witness, receiver, purpose),
    )
    late = graph.local(checked.checked, value.shape, ring, value.shape, width, route, message, vouched)
    graph.checks.append(late)
    late.time += 100
    heard = graph.local(ring.unpack, value.shape, message, value.shape, width)
    return graph.each(value.shape, {sender: value, witness: value, receiver: heard})


def with_no_witness(graph, ring, value, route, width, purpose):
    sender, witness, receiver = route
    heard = checked.joint_send(graph, ring, value, (sender, sender, receiver), width, purpose)
    return graph.each(value.shape, {sender: value, witness: value, receiver: heard})


def drawn_by_all(graph, ring, shape, group, ahead=True, draw=Graph.draw):
    return draw(graph, ring, shape, frozenset(PARTIES))


def own_switches(four, rows, count):
    return super(FourParty, four).shuffle(rows, count)


def taken_on_trust(graph, ring, copies):
    return graph.each(
        copies.shape,
        {
            party: graph.send(ring, copies, min(copies.holders - {party}), party, 64, "input")
            for party in copies.holders
        },
    )


PLANTINGS = {
    "a delayed check": ((shares, "joint_send", delayed_send), "products", "used before it has been checked"),
    "a sender that vouches for itself": ((shares, "joint_send", with_no_witness), "products", "no witness"),
    "a pad that the receiver has": ((Graph, "draw", drawn_by_all), "look-up", "no fresh mask"),
    "a permutation from one party": ((FourParty, "shuffle", own_switches), "shuffle", "one party alone"),
    "a file that is not compared": (
        (protocol.checked, "agreed", taken_on_trust),
        "stored shares",
        "before it has",
    ),
}


@pytest.mark.parametrize("name", PLANTINGS)
def test_the_structural_check_catches(name, monkeypatch, watch):
    fault, gadget, complaint = PLANTINGS[name]
    monkeypatch.setattr(*fault)
    with pytest.raises(Leak, match=complaint):
        program_of(GADGETS[gadget])
    watch.reset()


def test_the_attacks_catch_a_delayed_check(monkeypatch, watch):
    watch.keeps_ledger = False
    monkeypatch.setattr(shares, "joint_send", delayed_send)
    monkeypatch.setattr("tests.privacy.four_structure.check", lambda _: None)
    monkeypatch.setattr(checked, "_HASH_BYTES", 1 << 20)
    with pytest.raises(Leak, match="depends on the change"):
        attack_every_message(GADGETS["products"], ATTACKS["the lowest bit"])


def test_no_party_knows_the_key_of_a_fingerprint_before_the_run():
    """It could otherwise choose an input that overflows unnoticed. A coin waits as a reveal does."""
    graph = Graph(4)
    four = FourParty(graph, RING64, NETWORKS["wan"], None)
    program = Program(graph, [], [four.fingerprint_key(1)])
    draws = {x for step in program.steps for own in step.work.values() for x in own if hasattr(x, "ring")}
    assert all(any(party not in x.holders for x in draws) for party in PARTIES)
    for party in Rigged()._contexts():
        assert next(program.replay(party, [])).reveals
