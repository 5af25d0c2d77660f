"""The graph, the scheduler and the executor, under no protocol."""

import tracemalloc

import numpy as np
import pytest

from protocols.ring import RING64
from protocols.runtime.executor import Program
from protocols.runtime.graph import Graph
from protocols.runtime.schedule import traffic
from protocols.runtime.transport import Traffic
from protocols.transports.simulator import Simulator


def replay(program, argument):
    simulator = Simulator(3, observed=False)
    results = simulator.execute(
        {}, lambda party: program.replay(party, [argument if party.rank == 0 else None])
    )
    assert simulator.traffic == traffic(program.rehearse())
    return results, simulator.traffic


def start(size):
    graph = Graph(3)
    return graph, graph.argument((size,), frozenset({0}))


def test_mixing_owners_fails_while_tracing():
    graph, x = start(4)
    elsewhere = graph.send(RING64, x, 0, 1, 64, "opening")
    with pytest.raises(ValueError, match="must be sent first"):
        graph.local(RING64.add, (4,), x, elsewhere)
    with pytest.raises(ValueError, match="does not hold"):
        graph.send(RING64, x, 1, 2, 64, "opening")


def test_independent_messages_share_a_round_and_unneeded_ones_are_dropped():
    graph, x = start(4)
    there = [graph.send(RING64, x, 0, 1, width, "opening") for width in (64, 16, 8)]
    back = graph.send(RING64, there[1], 1, 0, 64, "opening")
    results, used = replay(Program(graph, [x], [there[0], back]), np.uint64([1, 2, 3, 65540]))
    assert used == Traffic(2, 32 + 8 + 32)
    assert (results[0][0], results[2]) == (None, [None, None])
    assert results[0][1].tolist() == [1, 2, 3, 4]


def test_only_a_group_has_its_draw_and_every_replay_is_fresh():
    graph, x = start(4)
    program = Program(graph, [x], [graph.draw(RING64, (4,), frozenset({0, 2})) for _ in range(2)])
    first, second = (replay(program, None)[0] for _ in range(2))
    np.testing.assert_array_equal(first[0], first[2])
    assert first[1] == [None, None]
    assert len(np.unique([first[0], second[0]])) == 16


def test_memory_follows_the_live_set():
    size = 2**15
    graph, x = start(size)
    value = x
    for step in range(200):
        here, there = step % 2, 1 - step % 2
        dealt = graph.send(
            RING64, graph.draw(RING64, (size,), frozenset({2, there})), 2, here, 64, "preprocessing"
        )
        value = graph.send(RING64, graph.local(RING64.add, (size,), value, dealt), here, there, 64, "opening")
    program = Program(graph, [x], [value])
    tracemalloc.start()
    _, used = replay(program, np.zeros(size, np.uint64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert used.rounds == 201
    assert peak < 20 * 8 * size
