"""Whatever an owner shares, the others compute on a legal input, or all stop."""

import json
from collections import OrderedDict
from dataclasses import replace
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import spu_kernels as sk
from hal.core import secret
from hal.ops import boundary
from spu_kernels.runtime import structure
from spu_kernels.tables import validity
from spu_kernels.tables.files import frames
from spu_kernels.tables.files.request import Request
from spu_kernels.versions import enable_x64
from tests.privacy.structure import Leak
from tests.protocols.test_conformance import integers
from tests.tables.frames import assert_same_rows

COUNT = 96


def session(**options):
    return sk.simulate(protocol="four_party", check=False, **options)


def any_elements(settings, layout, array, what):
    """Of every length, and at the edges of each range that matters."""
    random, bits = np.random.default_rng(0), settings.ring_bits
    edges = [settings.limit(settings.fraction_bits), 1 << bits - 1, 0x7F80_0000, 0x0080_0000, 1 << 31, 1 << 7]
    numbers = [sign * edge + step for edge in edges for sign in (1, -1) for step in (-1, 0, 1)]
    lengths = [1 + i * 5 % bits if i % 3 else bits for i in range(COUNT - len(numbers))]
    numbers += [int.from_bytes(random.bytes(16), "little") % (1 << length) for length in lengths]
    return [settings.ring.constant(numbers)]


def require_legal(dtype, monkeypatch, **options):
    """The input is the number that a reveal shows: every operation must agree with JAX's on that."""

    def program(x):
        return x > 1, x[::-1] == x, jnp.argmax(jnp.nan_to_num(x)), jnp.isnan(x), x.astype(np.float32) < -3

    with session(**options) as mpc, monkeypatch.context() as patch:
        patch.setattr(boundary, "encoded", any_elements)
        x = mpc.input("bob", lambda: np.zeros(COUNT, dtype))
        shown, results = mpc.reveal((x, mpc.run(program, x)))
    if not all(map(np.array_equal, results, jax.jit(program)(shown))):
        raise Leak("the result is that of no legal input")
    assert len(np.unique(shown.astype(float))) > 10


CASES = [
    (np.int8, {}),
    (np.float32, {}),
    *(
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [
            (np.uint16, {}),
            (np.int32, {"ring": 128}),
            (np.float16, {}),
            (np.float32, {"ring": 128}),
        ]
    ),
]


@pytest.mark.parametrize(("dtype", "options"), CASES)
def test_any_ring_elements_are_a_legal_input(dtype, options, monkeypatch):
    require_legal(dtype, monkeypatch, **options)


@pytest.mark.parametrize("ring", [64, pytest.param(128, marks=pytest.mark.slow)])
def test_a_fixed_point_number_beyond_the_range_becomes_zero(ring, monkeypatch):
    """A reveal would round it to its dtype, so this adds up the shares."""
    monkeypatch.setattr(boundary, "encoded", any_elements)
    with session(numbers="fixed", ring=ring) as mpc:
        stored, settings = mpc.input("bob", lambda: np.zeros(COUNT))._stored, mpc._engine.settings
        held = mpc._engine.context.protocol.reconstruct(settings.ring, list(stored.shares.values()))
    given, limit = integers(any_elements(settings, None, None, "")[0]), stored.layout.bounds[1]
    is_legal = (given + limit) % (1 << ring) <= 2 * limit
    assert 10 < is_legal.sum() < COUNT - 10 and (integers(held) == given * is_legal).all()


def test_an_unchecked_input_is_caught(monkeypatch):
    monkeypatch.setattr(boundary, "sharing", boundary.sharing.__wrapped__)
    monkeypatch.setattr(
        boundary, "_well_formed", lambda context, word, layout: secret(context, word, layout.dtype)
    )
    with pytest.raises(Leak, match="no legal input"):
        require_legal(np.int8, monkeypatch)


@pytest.mark.parametrize(
    "dtype", [np.float32, jnp.bfloat16, np.complex64, pytest.param(np.float64, marks=pytest.mark.slow)]
)
def test_an_honest_float_keeps_its_bits(dtype):
    info = jnp.finfo(dtype)
    numbers = np.array([0, -0.0, np.inf, -np.inf, np.nan, info.max, -info.tiny, 1 + info.eps, -1 / 3], dtype)
    with enable_x64(dtype == np.float64), session() as mpc:
        assert mpc.reveal(mpc.input("carol", lambda: numbers)).tobytes() == numbers.tobytes()


@pytest.mark.parametrize("size", [2.0**20, 2.0**31, 2.0**43])
def test_a_chosen_input_cannot_turn_an_overflow_into_a_disclosure(size):
    """Wrapped around, the product's sign would be one of Alice's low bits."""
    with session(numbers="fixed") as mpc:
        x, y = (
            mpc.input("alice", lambda: np.float32([1234.5678])),
            mpc.input("bob", lambda: np.float32([size])),
        )
        with pytest.raises(sk.RangeError, match="withheld"):
            mpc.reveal(mpc.run(lambda x, y: x * y > 0, x, y), to="bob")
        with pytest.raises(sk.RangeError, match="withheld"):
            mpc.run(lambda x, y: sk.reveal(x * y > 0), x, y)
    with pytest.raises(sk.ConfigError, match="needs the guard"):
        session(guard=False)


FRAME = pd.DataFrame(
    {
        "n": pd.Series([1, None, 3], dtype="Int64"),
        "flag": [True, False, True],
        "single": np.float32([1, np.inf, -2]),
        "double": [-np.inf, 1 / 3, None],
        "kind": ["a", "b", None],
        "wide": [Decimal(f"{sign}{10**30}.01") for sign in "+-"] + [Decimal(0)],
        "time": pd.to_datetime(["2024-07-01", "1969-01-01", None]).tz_localize("America/Lima"),
        "day": pd.to_datetime(["2024-07-01", "1969-01-01", None]),
        "span": pd.to_timedelta([0, -1, None], "D"),
        "nothing": [None] * 3,
        "text": ["a rather long name", "é", None],
    }
)
TYPES = {"kind": ["a", "b"], "single": "float32", "double": "float64"}
CELLS = {  # a column, a row, a word and what is put there
    "a missing cell that is not zero": ("n", 1, 1, 5),
    "a boolean of 2": ("flag", 0, 0, 2),
    "a NaN that is not missing": ("single", 0, 0, 0xFF80_0001),
    "a long NaN": ("double", 0, 0, 1),
    "a category beyond the list": ("kind", 0, 0, 3),
    "a category before it": ("kind", 0, 0, 0),
    "a decimal beyond its bits": ("wide", 0, 0, 0xC000_0000),
    "an offset of days": ("time", 0, 2, 86_400),
    "a time beyond the range": ("time", 0, 0, 0xFFFF_FFFF),
    "a date that no timestamp holds": ("day", 0, 0, 0),
    "a duration that shows as missing": ("span", 0, 0, 0),
}


def share_altered(monkeypatch, alter, columns=None, sound=validity.without_tags):
    with session() as mpc, monkeypatch.context() as patch:
        patch.setattr(validity, "without_tags", lambda rows: alter(sound(rows)))
        types = {name: own for name, own in TYPES.items() if name in (columns or FRAME)}
        return mpc.reveal(mpc.table("dave", lambda: FRAME[columns or list(FRAME)], types=types))


def with_column(rows, name, **changes):
    return replace(rows, columns=OrderedDict(rows.columns, **{name: replace(rows.columns[name], **changes)}))


def with_word(name, row, word, value):
    def alter(rows):
        words = rows.columns[name].words.copy()
        words[row, word] = value
        return with_column(rows, name, words=words)

    return alter


@pytest.mark.slow
def test_an_honest_table_passes(monkeypatch):
    shown = share_altered(monkeypatch, lambda rows: rows)
    with sk.simulate(check=False) as mpc:
        assert_same_rows(shown, mpc.reveal(mpc.table("bob", lambda: FRAME, types=TYPES)))


@pytest.mark.parametrize("name", CELLS)
def test_a_malformed_cell_stops_all(name, monkeypatch):
    with pytest.raises(sk.CheatingError, match="dave has shared a table"):
        share_altered(monkeypatch, with_word(*CELLS[name]), [CELLS[name][0]])


def with_kind(name, /, **changes):
    return lambda rows: with_column(rows, name, kind=rows.columns[name].kind._replace(**changes))


TABLES = {
    "no columns": lambda rows: replace(rows, columns=OrderedDict()),
    "a category twice": with_kind("nothing", name="category", categories=("a", "a")),
    "a decimal of too many places": with_kind("n", name="decimal", bits=64, places=30),
    "an absent row": lambda rows: replace(rows, present=np.array([True, False, True])),
    "a value in an empty column": lambda rows: with_column(rows, "nothing", missing=np.zeros(3, bool)),
    "words of another type": lambda rows: with_column(
        rows, "n", words=rows.columns["n"].words.astype(np.int32)
    ),
    "marks that broadcast": lambda rows: with_column(rows, "n", missing=np.zeros(1, bool)),
    "text with a tag": lambda rows: with_column(
        rows,
        "text",
        kind=rows.columns["text"].kind._replace(is_bare=False),
        words=np.zeros((3, 11), np.uint32),
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_malformed_table_stops_all(name, monkeypatch):
    with pytest.raises(sk.CheatingError, match="dave has"):
        share_altered(monkeypatch, TABLES[name], ["n", "nothing", "text"])


def test_bytes_that_are_no_text_do_not_stop_the_receiver(monkeypatch):
    """Or the cheater would see whether their row had reached it."""
    shown = share_altered(monkeypatch, with_word("text", 0, 0, 0x6200_C362), ["text"])
    assert r"a\xff\xc2ather long name" in shown["text"].tolist()


def claiming(monkeypatch, claim):
    def describe(*given, sound=structure.describe, **options):
        fields = json.loads(sound(*given, **options))
        return json.dumps(fields | {"arrays": [fields["arrays"][0] | claim]}).encode()

    monkeypatch.setattr(structure, "describe", describe)


@pytest.mark.parametrize("claim", [{"role": "present"}, {"rows": [0]}])
def test_an_array_cannot_claim_to_be_a_table_s(claim, monkeypatch):
    claiming(monkeypatch, claim)
    with session() as mpc, pytest.raises(sk.CheatingError, match="alice has described"):
        mpc.input("alice", lambda: np.zeros(3, bool))


def test_like_pins_all_but_the_number_of_rows():
    """A matrix in the place of a vector would turn a total into all its terms."""
    with session() as mpc:
        like = jax.ShapeDtypeStruct((5,), np.int32)
        assert mpc.input("bob", lambda: np.arange(3), like=like).shape == (3,)
        for other in (np.eye(5, dtype=np.int32), np.zeros(5, bool)):
            with pytest.raises(sk.ConfigError, match=r"but `like` has int32\[5\]"):
                mpc.input("bob", lambda other=other: other, like=like)
        with pytest.raises(sk.UnsupportedError, match="share a wider type"):
            mpc.input("bob", lambda: np.zeros(3, jnp.int4))


def test_a_python_number_in_like_is_a_scalar():
    with session() as mpc:
        with pytest.raises(sk.ConfigError, match=r"but `like` has float32\[\]"):
            mpc.input("bob", lambda: {"bid": np.eye(3)}, like={"bid": 0.0})
        with pytest.raises(sk.UnsupportedError, match="`like` holds"):
            mpc.input("bob", lambda: np.eye(3), like="anything")


def test_an_owner_cannot_make_its_input_weak():
    """The product would be an int8, and its sign one of Alice's low bits."""
    with session() as mpc:
        x, y = mpc.input("alice", lambda: np.int8([1, 2])), mpc.input("bob", lambda: 64, like=np.int32(0))
        assert mpc.reveal(mpc.run(lambda x, y: x * y > 0, x, y)).all()


@pytest.mark.parametrize(
    ("claim", "x64", "message"),
    [
        ({"dtype": "int64"}, False, "jax_enable_x64 is off"),
        ({"dtype": "float64"}, True, "needs ring=128"),
        ({"shape": [1 << 30]}, False, "takes at least"),
    ],
)
def test_the_others_refuse_what_an_honest_owner_would(claim, x64, message, monkeypatch):
    claiming(monkeypatch, claim)
    monkeypatch.setattr("spu_kernels.options.default_memory", lambda: 1 << 30)
    with enable_x64(x64), session(ring=64) as mpc, pytest.raises(sk.Error, match=message):
        mpc.input("bob", lambda: np.zeros(3, np.int32))


@pytest.mark.parametrize(
    "asked",
    [
        {"types": {"n": "boolean"}},
        {"types": {"double": "integer"}},
        {"types": {"kind": ["a", "b"]}},
        {"types": {"text": "text[8]"}},
        {"types": {"absent": "text"}},
        {"columns": ["n", "double"]},
    ],
)
def test_an_owner_cannot_ignore_what_the_script_declares(asked, monkeypatch):
    monkeypatch.setattr(
        frames, "load", lambda source, _, most, load=frames.load: load(source, Request(), most)
    )
    with session() as mpc, pytest.raises(sk.CheatingError, match="without the declared columns and types"):
        mpc.table("dave", lambda: FRAME[["n", "double", "kind", "text"]], **asked)


def test_whatever_a_reader_gives_is_as_declared():
    frame = FRAME.assign(whole=[Decimal(7)] * 3, huge=np.uint64(2**63), day="2024-07-01")
    tried = {
        "n": ["integer", "int32", "uint64", "decimal", "decimal[0]", "decimal[3]", "float32", "text[20]"],
        "flag": [bool, int, "category"],
        "whole": ["decimal", None],
        "huge": ["integer"],
        "wide": ["decimal", "real"],
        "time": ["timestamp", "timestamp[UTC]", "date", "text"],
        "day": ["%Y-%m-%d", "timestamp[Europe/Paris]"],
        "span": ["duration"],
        "nothing": ["integer", "date", "text", ["a"]],
    }
    for name, types in tried.items():
        for each in types:
            request = Request.parse([name, name], {name: each}, None, None, "utf-8", None)
            rows = validity.without_tags(frames.load(lambda: frame, request, 1000)[0])
            assert request.admits({name: rows.columns[name].kind}), (name, each)
            assert validity.has_its_types(rows), (name, each)


def test_the_farthest_times_that_a_reader_gives_pass():
    days = np.array([-1, 1]) * (2**62 // 86_400_000_000)
    times = pa.array([1 - 2**62, 2**62 - 1], pa.timestamp("us"))
    table = pa.table({"day": pa.array(days.astype(np.int32), pa.date32()), "time": times, "local": times})
    with session() as mpc:
        assert mpc.table("bob", lambda: table, types={"local": "timestamp[Etc/GMT-14]"}).columns
