"""What a session is about to do, as it is put to a review or to a plan."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from spu_kernels.audit.disclosures import Disclosure
from spu_kernels.audit.flows import Flow
from spu_kernels.audit.outlines import Outline
from spu_kernels.audit.plans import Types
from spu_kernels.options import Options


class Lineage(NamedTuple):
    """Where a shared value comes from."""

    # "4.1" is the second result of step 4. A value that fits several steps of a plan has a name for each.
    # A part has its index after that, and has a last name in which "*" stands for whichever rows it took.
    names: tuple[str, ...] = ()
    flow: Flow = Flow()

    def part(self, index: Sequence[str], flow: Flow) -> "Lineage":
        endings = ",".join(index), ",".join(["*", *index[1:]])
        return Lineage(tuple(f"{name}[{ending}]" for name in self.names for ending in endings), flow)


class Computation(Protocol):
    """A function that has been traced for a run."""

    identity: bytes  # the digest of its program
    types: Types
    results: int
    row_counts: set[int]  # of its operands
    draws_noise: bool

    def code(self) -> str: ...

    def outline(self, types: Types, any_steps: bool) -> Outline | None:
        """On operands of those types, if it can be traced on them."""


class Event(NamedTuple):
    kind: str
    name: str  # by which the user knows it
    site: tuple[tuple[str, int, Any], ...]  # see `user_calls`
    terms: Mapping[str, Any]
    operands: Sequence[Lineage] = ()
    disclosures: Sequence[Disclosure] = ()
    rows: Sequence[int] = ()
    computation: Computation | None = None
    repeat: int = 0  # of an input: how many came from the same site before it

    @property
    def where(self) -> str:
        return f"{self.site[0][0]}:{self.site[0][1]}" if self.site else self.name


class Judge(Protocol):
    def begin(self, options: Options) -> None:
        """Is told of each session, before that connects."""

    def admit(self, event: Event) -> list[int]:
        """The numbers of the steps that it is."""
