"""Set intersection and look-ups between two owners. docs/protocol.md has the messages and the argument."""

from protocols.crypto.intersection.keys import Cells, Keys, first_repeat
from protocols.crypto.intersection.lookup import MAX_ASKED, Entries, Lookup, Share, look_up
from protocols.crypto.intersection.plan import MAX_ROWS, Plan
from protocols.crypto.intersection.protocol import favours_curve, intersect
