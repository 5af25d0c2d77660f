"""The graph that a protocol records, and how it is scheduled and replayed. It knows no protocol."""

from protocols.runtime.collector import collect_if_due, collector_paused
from protocols.runtime.executor import Material, Program
from protocols.runtime.graph import (
    Block, Data, Graph, Local, Parameter, Purpose, Send, Shape, Source, Tensor, compact, group_of, time_of,
)  # fmt: skip
from protocols.runtime.overlap import alternate_rounds, alternately, side_by_side
from protocols.runtime.parameters import Parameters
from protocols.runtime.schedule import Round, frame_sizes, traffic
from protocols.runtime.streams import KEY_BYTES, Group, Streams, key_groups
from protocols.runtime.transport import (
    DIVERGED, Conversation, Exchange, Link, Meter, PartyContext, OperationHeader, Traffic, Transport,
)  # fmt: skip
