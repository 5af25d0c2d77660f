"""Four parties, any one of which may cheat: Fantastic Four. See docs/protocol.md."""

from protocols.four_party.protocol import FourParty
