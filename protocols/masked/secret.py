"""A secret of the masked protocol: opened only when needed, and only once."""

from collections.abc import Callable, Sequence
from typing import Any

from protocols.interface import ArrayFunction, Secret
from protocols.masked.form import MAX_TERMS, Form
from protocols.masked.lineage import Descendant
from protocols.ring import Ring
from protocols.runtime import Data

# Above this share of the ring's bits, an opening may as well be whole, and serve later products too.
_NARROW = 0.6


class Hidden(Secret, Descendant):
    parents: Sequence["Hidden"]

    def __init__(self, form: Form, public: Data | None = None) -> None:
        super().__init__(form.ring, form.shape)
        self.form = form  # the earliest form
        self.public = public  # the value, if it is no secret after all
        self.plain: tuple[int, Data] | None = None  # a computing party that has just shared it, and its copy
        self.as_integer: dict[Ring, Hidden] = {}  # of a bit, once converted
        self.differences: dict[Hidden, Hidden] = {}  # from each other secret, once asked for
        self.movement: tuple[ArrayFunction, Sequence[Any]] | None = None  # if made by copying elements
        self._rebuild: Callable[..., Form] | None = None
        self._best = form
        self._best_bits = form.clean_bits

    @classmethod
    def derived(cls, rebuild: Callable[..., Form], parents: Sequence["Hidden"]) -> "Hidden":
        """The result of a linear step, which takes clean forms to a clean form."""
        ready = max(parent.form.time for parent in parents)
        forms = [parent.simplest_by(ready) for parent in parents]
        if len(parents) == 2 and sum(len(form.terms) for form in forms) > MAX_TERMS:
            # Too many terms would cost the result a round. An early operand can shed its own meanwhile.
            forms = [
                parent.clean() if form.time < ready and form.clean_bits else form
                for parent, form in zip(parents, forms)
            ]
        secret = cls(rebuild(*forms))
        secret.descend_from(parents)
        secret._rebuild = rebuild
        return secret

    def own_cost(self, width: int) -> int:
        return 0 if width <= self._best_bits else self.size * (width - self.form.clean_bits)

    @property
    def opening_time(self) -> int:
        """By when it would be clean. In the first round, what must be dealt for that is still on its way."""
        return max(self.form.time, bool(self.form.terms)) + 1

    def simplest_by(self, time: int) -> Form:
        """The clean form if it is already paid for and no later than `time`; else the earliest."""
        if self.form.time < time and not self.form.is_clean and not self.cost(self.ring.bits):
            clean = self.clean()
            if clean.time <= time:
                return clean
        return self.form

    def clean(self, width: int | None = None) -> Form:
        """A form whose `known - mask` is right modulo 2^width, opening what must be opened."""
        bits = self.ring.bits
        if width is not None and width <= self.form.clean_bits:
            return self.form
        if width is None or (width > _NARROW * bits and self.cost(width)):
            width = bits
        if width > self._best_bits:
            if self._rebuild and self.prefers_parents(width):
                self._best = self._rebuild(*(parent.clean(width) for parent in self.parents))
            else:
                self._best = self.form.opened(width)
            self._best_bits = width
        return self._best
