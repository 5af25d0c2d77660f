"""Runs a circuit on the two halves of a secret. This arrangement of published steps is ours.

Each pair of parties multiplies out its own variables, and shares those monomials. A polynomial is then an
inner product of the two lists. What a layer leaves is shared already, so one of degree two takes one round.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from protocols.boolean.circuit import Bank, Circuit, Polynomial
from protocols.boolean.comparators import Tree
from protocols.boolean.gates import ONES, ZEROS, Assembler, Gates
from protocols.boolean.planes import as_bits
from protocols.costs import Network, price
from protocols.four_party.shares import Quartet, Shares, Term
from protocols.ring import BIT, PLANES
from protocols.runtime import Data, Shape

_KINDS = "known", "mask"  # of each half's variables
_MAX_DEGREE = 8  # of a digit, or a node of the tree
_OUTPUT_BITS = 6  # that one polynomial sends


class Layer(NamedTuple):
    monomials: Sequence[Gates]  # for each half, those that it shares now
    own: Sequence[Gates]  # for each half, the terms that have only its variables
    cross: Gates  # the other terms, from one share of each half's monomials


@functools.lru_cache(1024)
def _compiled(circuit: Circuit) -> list[Layer]:
    """The monomials that a half shares in a layer are part 1 of that layer's bank."""
    shared: dict[int, tuple[Bank, int]] = {}
    return [_compile_layer(circuit, layer, bits, shared) for layer, bits in enumerate(circuit.layers)]


def _compile_layer(
    circuit: Circuit, layer: int, bits: Sequence[Polynomial], shared: dict[int, tuple[Bank, int]]
) -> Layer:
    known = circuit.known_variables
    terms = [sorted((each & known, each & ~known) for each in bit.monomials) for bit in bits]
    mixed = [[term for term in own if all(term)] for own in terms]
    monomials = []
    for side, kind in enumerate(_KINDS):
        needed = {term[side] for own in mixed for term in own}
        shared |= {x: circuit.place(x) for x in needed if x.bit_count() == 1 and circuit.place(x)[0].layer}
        missing = sorted(needed - shared.keys())
        shared |= {monomial: (Bank(kind, layer, 1), row) for row, monomial in enumerate(missing)}
        monomials.append(_sums(circuit, [[monomial] for monomial in missing]))
    own = (
        _sums(circuit, [[k for k, r in each if not r] for each in terms]),
        _sums(circuit, [[r for k, r in each if r and not k] for each in terms]),
    )
    return Layer(monomials, own, _inner_products(mixed, shared))


def _added(code: Assembler, planes: Iterable[int]) -> int:
    return functools.reduce(lambda a, b: b if a == ZEROS else code.gate(a, ONES, b), planes, ZEROS)


def _sums(circuit: Circuit, polynomials: Sequence[Sequence[int]]) -> Gates:
    code = Assembler()

    @functools.cache
    def product(monomial: int) -> int:
        if not monomial:
            return ONES
        newest = 1 << (monomial.bit_length() - 1)
        factor = code.load(circuit.place(newest))
        return factor if monomial == newest else code.gate(ZEROS, factor, product(monomial ^ newest))

    return code.finish(_added(code, map(product, monomials)) for monomials in polynomials)


def _inner_products(
    polynomials: Sequence[Sequence[tuple[int, int]]], shared: dict[int, tuple[Bank, int]]
) -> Gates:
    code = Assembler()

    def inner_product(terms: Sequence[tuple[int, int]]) -> int:
        total, partners = ZEROS, defaultdict(list)
        for k, r in terms:
            partners[k].append(code.load(shared[r]))
        for k, planes in partners.items():
            total = code.gate(total, code.load(shared[k]), _added(code, planes))
        return total

    return code.finish(map(inner_product, polynomials))


def evaluate(quartet: Quartet, circuit: Circuit, known: Data, mask: Data, shape: Shape) -> Shares:
    """The circuit's outputs, [output, *shape]."""
    graph, words = quartet.graph, known.shape[1]
    clear: dict[Bank, Any] = {Bank(kind, 0): planes for kind, planes in zip(_KINDS, (known, mask))}
    shared: dict[Bank, Shares] = {}

    def run(gates: Gates, planes: Sequence[Term]) -> Any:
        if not gates.stores.any():
            return None
        inputs = [PLANES.zeros((rows, words)) if x is None else x for x, rows in zip(planes, _rows(gates))]
        return graph.local(gates.run, (len(gates.stores), words), words, False, *inputs)

    def cross(gates: Gates, *shares: int) -> Term:
        return run(gates, [shared[x].shares[shares[_KINDS.index(x.kind)]] for x in gates.banks])

    for number, layer in enumerate(_compiled(circuit)):
        for side, gates in enumerate(layer.monomials):
            if (planes := run(gates, [clear[bank] for bank in gates.banks])) is not None:
                shared[Bank(_KINDS[side], number, 1)] = quartet.of_half(PLANES, side, planes)
        own = [run(gates, [clear[bank] for bank in gates.banks]) for gates in layer.own]
        size = len(layer.cross.stores), words
        result = quartet.shared(PLANES, size, own, functools.partial(cross, layer.cross))
        for side, kind in enumerate(_KINDS):
            clear[Bank(kind, number + 1)], shared[Bank(kind, number + 1)] = quartet.half(result, side), result

    def bits(planes: Term) -> Term:
        return None if planes is None else as_bits(graph, planes, shape)

    outputs = Shares(
        BIT, (size[0], *shape), [*map(bits, result.shares)], [*map(bits, quartet.halves(result))]
    )
    outputs.terms = functools.cache(lambda: {pair: bits(x) for pair, x in quartet.terms(result).items()})
    return outputs


def _rows(gates: Gates) -> list[int]:
    """That each bank must have."""
    return [1 + gates.loads[gates.loads[:, 1] == bank, 2].max() for bank in range(len(gates.banks))]


@functools.lru_cache(1024)
def choose_tree(network: Network, width: int, size: int, words: int) -> Tree:
    """The quickest for comparing `words` words of one half with the other half, `size` times."""

    def seconds(tree: Tree) -> float:
        nodes = -(-width // tree.digit)
        rounds, bits = 2, nodes * ((1 + words) * (2 ** min(tree.digit, width) - 1) + 2 * words * _OUTPUT_BITS)
        while nodes > 1:
            fan_in = min(tree.fan_in, nodes)
            bits += words * nodes / fan_in * 2 * (2 ** (fan_in + 1) - 3 * fan_in - 2 + _OUTPUT_BITS)
            rounds, nodes = rounds + 1 + (fan_in > 2), -(-nodes // fan_in)
        return price(network, rounds, bits * size)

    degrees = range(2, _MAX_DEGREE + 1)
    return min(itertools.starmap(Tree, itertools.product(degrees, degrees)), key=seconds)
