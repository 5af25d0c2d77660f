"""Records all that a coalition sees of a session, on keys that the test chooses."""

import contextlib
import hashlib
import itertools
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

import hal
from protocols.runtime import executor
from protocols.runtime.graph import Local, Send
from protocols.runtime.streams import key_groups
from protocols.transports import simulator
from spu_kernels.compiler.arrays import hal_dtype
from spu_kernels.options import Options
from spu_kernels.runtime.engine import Engine
from spu_kernels.runtime.sessions import Session


class View(NamedTuple):
    received: list  # each message but the corrections, unpacked
    derived: list  # the frames as they came, every draw, and every array computed from these
    sizes: list  # of the frames on every link, round by round


class Recorder:
    """Plays a scenario again and again.

    The coalition's own keys are the same in every run, and all others are new. Two secrets must give the
    same distribution for each value of those keys, so this loses no leak, and it makes one that only a
    known key would uncover, such as a known shuffle, into a constant.
    """

    def __init__(self, coalition, **options):
        self.options = Options.parse(**{"numbers": "fixed"} | options, check=False)
        self.members = list(coalition)
        self.outsiders = [party for party in self.options.parties if party not in coalition]
        self._ranks = frozenset(map(self.options.rank, coalition))
        self._seeds = itertools.count()
        self._parts = {}
        self._view = None

    def record(self, play):
        """The view of `play(mpc)`."""
        self._view = View([], [], [])
        transport = simulator.Simulator(len(self.options.parties), False)
        with self._listening(transport), Session(Engine(self.options, transport)) as mpc:
            play(mpc)
        return self._view

    @contextlib.contextmanager
    def _listening(self, transport):
        keys, deliver, replay = self._keys(next(self._seeds)), transport._deliver, executor.Program.replay

        def overhear(exchanges, meter):
            inboxes = deliver(exchanges, meter)
            frames = {(sender, to): frame for to, own in enumerate(inboxes) for sender, frame in own.items()}
            self._view.sizes.append({link: len(frame) for link, frame in frames.items()})
            self._view.derived.extend(frame for (_, to), frame in frames.items() if to in self._ranks)
            return inboxes

        def replay_aloud(program, party, arguments):
            if party.rank not in self._ranks:
                return replay(program, party, arguments)
            if (program, party.rank) not in self._parts:
                self._parts[program, party.rank] = _RecordedPart(program, party.rank, self)
            return self._parts[program, party.rank].replay(party, arguments)

        transport._deliver = overhear
        with (
            mock.patch.object(simulator, "os", SimpleNamespace(urandom=lambda size: next(keys)[:size])),
            mock.patch.object(executor.Program, "replay", replay_aloud),
        ):
            yield

    def _keys(self, seed):
        groups = key_groups(len(self.options.parties))
        for number, group in enumerate(itertools.cycle(groups)):
            yield hashlib.sha256(f"{number} {None if group & self._ranks else seed}".encode()).digest()


class _RecordedPart(executor._Part):
    def __init__(self, program, rank, recorder):
        self._recorder = recorder
        super().__init__(program, rank)

    def _instruction(self, tensor):
        function, operands = super()._instruction(tensor)
        origin = tensor.operands[0] if isinstance(tensor, Local) else None
        is_message = isinstance(origin, Send) and origin.purpose != "preprocessing"
        recorder = self._recorder

        def recorded(*arguments):
            result = function(*arguments)
            if isinstance(result, np.ndarray):
                (recorder._view.received if is_message else recorder._view.derived).append(result)
            return result

        return recorded, operands


def as_words(arrays):
    return np.frombuffer(
        b"".join([array.tobytes() + bytes(-array.nbytes % 8) for array in arrays]), np.uint64
    )


def ring_elements(mpc, value):
    """What the fresh shares of a value add up to."""
    shares = [own[0] for own in mpc._engine.split([value._stored]).values()]
    return hal.ring_of(mpc._engine.settings, hal_dtype(value.dtype)).add_all(*shares)
