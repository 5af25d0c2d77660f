"""SecretFlow's driver: who runs this script, and how its parties pass things to one another."""

from typing import Any

import secretflow as sf
import secretflow.distributed as sfd
from secretflow.device import PYUObject, global_state

from protocols.errors import UnsupportedError


def own_party() -> str | None:
    """The party that this process is, or None in debug mode, where it is all of them."""
    mode = sfd.get_distribution_mode()
    if mode == sfd.DISTRIBUTION_MODE.DEBUG:
        return None
    if mode != sfd.DISTRIBUTION_MODE.PRODUCTION or global_state.self_party() is None:
        raise UnsupportedError(
            "the device runs without Ray: first call sf.init(parties, debug_mode=True) to simulate, or "
            "sf.init(ray_mode=False, cluster_config=...) at each real party"
        )
    return global_state.self_party()


def content(held: PYUObject) -> Any:
    """What a PYU holds, at that PYU's party, and None elsewhere."""
    party = own_party()
    if party is None:
        return held.data
    # The identity makes SecretFlow fetch an object that another PYU computed.
    local = held.device(lambda value: value, num_returns=1)(held)
    return local.data.get_object() if party == held.device.party else None


def hold(party: str, value: Any) -> PYUObject:
    """The inverse of `content`."""
    return sf.PYU(party)(lambda: value, num_returns=1)()


def carry(sender: str, receiver: str, message: bytes) -> bytes:
    return content(hold(sender, message).to(sf.PYU(receiver)))
