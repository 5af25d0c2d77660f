"""Real parties for tests: threads where that will do, and processes where one must be killed or measured."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from protocols.runtime.transport import Exchange
from protocols.transports.rpc.transport import GrpcTransport
from spu_kernels.deploy.cluster import loopback_addresses, trial_cluster

NAMES = ("alice", "bob", "carol")
RUN = {"operation": "run"}
PATIENCE = 120  # seconds after which a test takes a party for hung


def new_cluster(names=NAMES, **options):
    return trial_cluster(loopback_addresses(names), **options)


def join(cluster, party, terms=None, **options):
    return GrpcTransport(cluster.members, cluster.rank(party), cluster.keys[party], terms or {}, **options)


def in_threads(play, names=NAMES):
    """What `play(name)` returns or raises, for each name."""
    threads = ThreadPoolExecutor(len(names))
    futures = [threads.submit(play, name) for name in names]
    threads.shutdown(wait=False)
    return [future.exception(PATIENCE) or future.result() for future in futures]


def play_all(play, cluster=None, **options):
    """Connects every party, and gives each one's transport to `play`."""
    cluster = cluster or new_cluster()

    def session(name):
        transport = join(cluster, name, **options)
        result = play(transport, name)
        transport.close()
        return result

    return in_threads(session, cluster.names)


def ping_pong(rounds, size, dealt=0):
    """Alice and Bob swap `size` bytes a round, and Carol deals `dealt` to Bob."""
    sizes = {(0, 1): size, (1, 0): size} | ({(2, 1): dealt} if dealt else {})

    def converse(party):
        for _ in range(rounds):
            ours = {
                to: [np.ones(due, np.uint8)] for (sender, to), due in sizes.items() if sender == party.rank
            }
            yield Exchange(sizes, ours)

    return converse


def memory(pid="self", field="VmHWM"):
    """A process's peak resident bytes, or with "VmRSS" its present ones."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def _serve(pipe):
    state = {}
    while True:
        function, args = pipe.recv()
        try:
            pipe.send(function(state, *args))
        except Exception as error:
            pipe.send(error)


class Remote:
    """A process that runs `function(state, *args)` on request. `state` is a dict that lasts."""

    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, far = context.Pipe()
        self.process = context.Process(target=_serve, args=(far,), daemon=True)
        self.process.start()
        far.close()

    def start(self, function, *args):
        self.pipe.send((function, args))

    def result(self):
        assert self.pipe.poll(PATIENCE), "a party hangs"
        return self.pipe.recv()

    def stop(self):
        self.process.kill()
        self.process.join()


def ask(remotes, function, *args):
    for remote in remotes:
        remote.start(function, *args)
    return [remote.result() for remote in remotes]


def relayed_views(cluster, relay):
    """Each party's view of a cluster in which every link crosses the relay."""
    far = {
        each.name: f"127.0.0.1:{relay.expose(int(each.address.split(':')[1]))}" for each in cluster.members
    }
    return {name: cluster.rerouted({peer: far[peer] for peer in far if peer != name}) for name in far}


def count_rounds(relay, remotes, function, *args):
    """The rounds and bytes that the relay sees while every remote runs `function`, and their results."""
    relay.count_rounds([remote.process.pid for remote in remotes], lambda: None, lambda: True)  # settle
    relay.bytes = 0
    rounds = relay.count_rounds(
        [remote.process.pid for remote in remotes],
        lambda: [remote.start(function, *args) for remote in remotes],
        lambda: all(remote.pipe.poll() for remote in remotes),
    )
    return rounds, relay.bytes, [remote.result() for remote in remotes]
