"""The parts of an intersection: the key-value store, the field, the correlation and the keys' digests."""

import functools
import operator
from collections import Counter

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.special import betaln, logsumexp

from protocols.crypto import intersection, okvs, symmetric
from protocols.crypto.intersection import Cells, Plan, blocks, cuckoo, field, keys, vole
from protocols.crypto.intersection.plan import Channel
from protocols.crypto.parameters import Lpn
from protocols.errors import PartyError
from protocols.transports.simulator import Simulator
from tests.protocols import okvs_failure

SEED = np.arange(4, dtype=np.uint64)
WAYS = {"helper": {"dealer": 2}, "Ferret": {}, "curve": {"on_curve": True}}


def random_blocks(count, seed=0):
    return np.random.default_rng(seed).integers(2**64, size=(count, 2), dtype=np.uint64)


def integers(rows):
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def product(a, b):
    total = functools.reduce(operator.xor, (a << i for i in range(128) if b >> i & 1), 0)
    for bit in range(254, 127, -1):
        total ^= (total >> bit & 1) * (2**128 + 0x87) << (bit - 128)
    return total


def encoded(bands, values):
    return okvs.encode(bands, values, random_blocks(okvs.columns_for(len(values))))


@pytest.mark.parametrize(("count", "width"), [(1, 1), (2, 1), (300, 5), (20_000, 1)])
def test_a_store_gives_back_its_values(count, width):
    names, values = random_blocks(count), random_blocks(count * width, 1).reshape(count, -1)
    seed, _, table = okvs.solved(names, lambda bands, _: values[bands.order], SEED)
    some = okvs.bands_of(names[::2], seed)
    np.testing.assert_array_equal(okvs.decode(table, some), values[::2][some.order])


def test_a_store_refuses_a_key_twice():
    assert encoded(okvs.bands_of(random_blocks(9)[[*range(9), 4]], SEED), random_blocks(10)) is None


def test_encoding_fails_with_a_chance_below_two_to_the_minus_40():
    assert okvs_failure.bound(intersection.MAX_ROWS) < 2**-40


def test_encoding_fails_just_when_the_bands_are_dependent():
    """Bands are cut to widths from hopeless to ample, so that both outcomes occur."""
    outcomes = set()
    for width in range(4, 64):
        bands, values = (
            okvs_failure.narrowed(okvs.bands_of(random_blocks(200, width), SEED), width),
            random_blocks(200),
        )
        table, starts = encoded(bands, values), bands.starts(okvs.columns_for(200)).tolist()
        assert (table is None) == (
            okvs_failure.rank(map(operator.lshift, integers(bands.bits), starts)) < 200
        )
        assert table is None or np.array_equal(okvs.decode(table, bands), values)
        outcomes.add(table is None)
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    "sizes",
    [range(4, 1500), pytest.param(np.geomspace(1500, intersection.MAX_ASKED, 20), marks=pytest.mark.slow)],
)
def test_keys_fit_their_bins_but_for_a_chance_of_two_to_the_minus_40(sizes):
    """By Hall's theorem, they fit unless some k keys have all their choices within k - 1 bins."""

    def log_choose(n, k):
        return -np.log(n + 1) - betaln(n - k + 1, k + 1)

    for count in map(int, sizes):
        bins, k = cuckoo.bins_for(count), np.arange(cuckoo.CHOICES + 1, count + 1)
        terms = log_choose(count, k) + log_choose(bins, k - 1) + cuckoo.CHOICES * k * np.log((k - 1) / bins)
        assert logsumexp(terms) < np.log(2.0**-40), count


def test_no_two_keys_take_one_bin():
    _, choices = cuckoo.choices(random_blocks(5000), bins := cuckoo.bins_for(5000), SEED)
    assert len(set(choices[cuckoo.placed(choices, bins), np.arange(5000)])) == 5000
    with pytest.raises(PartyError, match="did not fit"):
        cuckoo.placed(choices[:, [0] * 4], bins)


def test_products_in_the_field():
    totals, elements, [factor] = (
        random_blocks(20),
        blocks.packed(random_blocks(20, 1), 12),
        random_blocks(1, 2),
    )
    expected = [x ^ product(*integers([factor]), y) for x, y in zip(integers(totals), integers(elements))]
    assert integers(field.add_products(totals, factor, elements)) == expected


@pytest.mark.parametrize("rows", [(1, 1), (1000, 2**27)], ids=["extension", "iterations"])
def test_ferret_gives_the_correlation(rows, monkeypatch):
    """With toy parameters, so that few rows take several iterations of several frames."""
    if rows[0] > 1:
        monkeypatch.setattr(vole, "SMALL_LPN", Lpn(300, 1 << 8, 5))
        monkeypatch.setattr(vole, "LARGE_LPN", Lpn(600, 1 << 9, 6))
    plan = Plan(1, 0, *rows)

    def converse(party):
        role = vole.receive if party.rank == plan.receiver else vole.send
        return role(Channel(party, plan, vole.frames(plan), float))

    results = Simulator(2, False).execute({}, converse)
    (delta, b), (a, c) = results[0], results[1]
    np.testing.assert_array_equal(field.add_products(b, delta, a), c)
    assert len(set(integers(a))) == len(a) == vole.length(plan)
    assert (abs(np.unpackbits(a, 1).mean(0) - 0.5) < 3.5 / len(a) ** 0.5).all()  # seven deviations
    assert sum(is_base for _, is_base in vole._spans(plan)) >= 3 * (rows[0] > 1)


def test_digests_are_the_librarys_cbc_mac():
    rows = [("", "a"), ("a", ""), ("a\0", ""), ("é" * 8, "b" * 17), ("c" * 100, "\ud800")]
    cipher = Cipher(algorithms.AES(symmetric._digest(SEED, "keys 0")[:16]), modes.CBC(bytes(16)))

    def mac(row):
        cells = [cell.encode(errors="surrogatepass") for cell in row]
        message = b"".join(len(x).to_bytes(16, "little") + x + bytes(-len(x) % 16) for x in cells)
        return cipher.encryptor().update(message)[-16:]

    found = keys.digests([Cells.of_text(column) for column in zip(*rows)], SEED)
    assert [each.tobytes() for each in found] == list(map(mac, rows))


def test_blocks_that_share_a_word_are_told_apart():
    among = np.uint64([[5, 2], [5, 1], [4, 9], [5, 1]])
    assert blocks.find(np.uint64([[5, 1], [5, 3], [4, 9]]), among).tolist() == [1, -1, 2]
    assert among[blocks.ascending(among)].tolist() == sorted(among.tolist())


def run(plan, *columns):
    """Returns each party's result, and the bytes that were sent."""
    simulator, own = Simulator(3, False), [[Cells.of_text(column)] for column in columns] + [[]]
    results = simulator.execute({}, lambda party: intersection.intersect(party, plan, own[party.rank], float))
    return [results[rank] for rank in range(3)], simulator.traffic.bytes


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rows", [(0, 0), (1, 200), (200, 3), (150, 150)], ids=str)
def test_both_owners_learn_how_often_the_other_has_each_key(way, rows):
    generator = np.random.default_rng(0)
    columns = [[str(x) if x else None for x in generator.integers(60, size=count)] for count in rows]
    plan = Plan(0, 1, *(max(count, 1) for count in rows), is_mutual=True, **WAYS[way])
    (*found, helper), size = run(plan, *columns)
    for own, ours, theirs in zip(found, columns, columns[::-1]):
        assert own.tolist() == [Counter(filter(None, theirs))[key] for key in ours]
    assert helper is None and size == run(plan, *([None] * count for count in rows))[1]


@pytest.mark.parametrize(
    ("way", "rows"),
    [("helper", (30_000, 9_000)), ("helper", (5, 30_000)), ("Ferret", (20_000, 9_000))],
    ids=str,
)
def test_many_rows(way, rows):
    """Enough for several keys of the tags' hash, and for Ferret's large parameters."""
    ours, theirs = ([str(step * i) for i in range(count)] for step, count in zip((2, 3), rows))
    [found, sender, _], _ = run(Plan(0, 1, *rows, **WAYS[way]), ours, theirs)
    assert sender is None and found.tolist() == list(map(set(theirs).__contains__, ours))
