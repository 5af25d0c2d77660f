"""Among four parties, no message goes unchecked, and each has a pad that its receiver lacks.

docs/protocol.md has the argument that these rules serve.
"""

from collections import defaultdict

from protocols.four_party import checked
from protocols.four_party.shares import HOLDERS
from protocols.runtime.graph import Draw, Each, Local, Send, Tensor
from tests.privacy.structure import Leak, fail


def check(program):
    tensors = {
        x for step in program.steps for own in (*step.work.values(), step.sends, step.blocks) for x in own
    }
    users = defaultdict(list)
    for tensor in tensors:
        for operand in _beneath(tensor.operands):
            users[operand].append(tensor)
        if type(tensor) is Draw and len(tensor.holders) == 1:
            raise Leak(f"{tensor.source}: one party alone draws a value")
    for result in _beneath(program.results):
        users[result].append(None)
    for tensor in tensors:
        if type(tensor) is Send:
            _check_uses(tensor, users)
        elif _is(tensor, checked.checked):
            _check_comparison(tensor, users)


def _is(tensor, function):
    return type(tensor) is Local and tensor.function == function


def _is_method(tensor, name):
    return type(tensor) is Local and getattr(tensor.function, "__name__", "") == name


def _beneath(operands):
    """An `Each` is only a name for its parts."""
    pending, found = list(operands), set()
    while pending:
        data = pending.pop()
        if type(data) is Each:
            pending += {id(x): x for x in data.parts.values()}.values()
        elif isinstance(data, Tensor):
            found.add(data)
    return found


def _check_uses(send, users):
    """It goes into a comparison. An input's receivers also vouch to one another for what they were sent."""

    def is_passed_on(user):
        if _is(user, checked.voucher):
            return all(map(is_passed_on, users[user]))
        return type(user) is Send and user.purpose == send.purpose == "input" and user.receiver != send.sender

    if not all(_is(user, checked.checked) or is_passed_on(user) for user in users[send]):
        fail(send, "is used before it has been checked")


def _vouched_for(send):
    [sent] = send.operands
    return sent.operands[0] if _is(sent, checked.voucher) else sent


def _check_comparison(comparison, users):
    message, *vouchers = comparison.operands[4:]
    if not vouchers or any(type(x) is not Send for x in vouchers):
        raise Leak(f"{comparison.source}: a message is used before it has been checked")
    [receiver], vouched = comparison.holders, list(map(_vouched_for, vouchers))
    if type(message) is not Send:  # a stored share, which every other holder must vouch for
        if {receiver, *(x.sender for x in vouchers)} != message.holders or set(vouched) != {message}:
            fail(vouchers[0], "leaves out a holder of the share")
        return
    [packed], [voucher], [own] = message.operands, vouchers, vouched
    if type(own) is Send:  # an input, as its other receiver heard it
        is_same = own.operands[0] is packed and own.sender == message.sender
    else:
        is_same = own is packed
    if not is_same or len({message.sender, voucher.sender, receiver}) < 3:
        fail(message, "has no witness")
    if not _is_method(packed, "pack") or packed.operands[1] != comparison.operands[2]:
        fail(message, "is not cut to its width")
    if message.purpose == "coin":
        if type(packed.operands[0]) is not Draw:
            fail(message, "is more than a draw")
    elif message.purpose != "reveal":
        _check_pad(message, packed, users)


def _check_pad(message, packed, users):
    """The payload is something less a draw that the receiver lacks, and was recorded before that draw."""
    payload, ring = packed.operands[0], packed.function.__self__
    while _is(payload, ring.subtract):
        value, pad = payload.operands
        if type(pad) is Draw and pad.holders == HOLDERS[message.receiver] and pad.shape == payload.shape:
            is_first_use = all(x is None or x.index >= payload.index for x in users[pad])
            if is_first_use and pad.ring is ring and value is not pad:
                return
        payload = value
    fail(message, "has no fresh mask that its receiver lacks")
