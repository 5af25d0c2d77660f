"""The header is public, so no row of data may ever be taken for it."""

import csv
import io
import random
import re

import pytest

import spu_kernels as sk
from protocols.transports.simulator import Simulator
from tests.tables.frames import cells


@pytest.fixture
def told(monkeypatch):
    """All that parties announce to one another. Shares travel apart from that."""
    notes, announce = [], Simulator.announce

    def overhear(self, terms, own):
        notes.extend([str(terms), *(note.decode(errors="replace") for note in own.values())])
        return announce(self, terms, own)

    monkeypatch.setattr(Simulator, "announce", overhear)
    return notes


@pytest.mark.parametrize("delimiter", "\t;|")
@pytest.mark.parametrize("first", ["1 Elm St, Leeds, UK", "1 Elm St"])
def test_the_delimiter_is_the_headers(mpc, read, delimiter, first):
    rows = [["ann", first], ["bo", "2 Oak St, York, UK"]]
    table = read("".join(delimiter.join(row) + "\n" for row in [["name", "address"], *rows]))
    assert table.columns == ("name", "address")
    assert sorted(cells(mpc.reveal(table))) == rows


@pytest.mark.parametrize(
    "text",
    [
        "name\nLee, Ann\nRoe, Bo\n",
        "patient,\nAnn Lee,asthma\nBo Roe,flu\n",
        "Ann Lee,AB123456C\nBo Roe,CD654321A\n",
        "Ann Lee,NA\nBo Roe,4\n",
        "Ann Lee,2019\nBo Roe,2021\n",
        "Ann Lee,refused\nBo Roe,42000\nCy Do,35000\n",
        "Ann Lee,c1001\nBo Roe,1002\nCy Do,1003\n",
        "Ann Lee,yes\nBo Roe,true\n",
        "Report,,Monday\nid,name,city\nAnn,Lee,Leeds\n",
    ],
)
def test_a_doubtful_header_is_an_error_at_the_owner(read, told, text):
    with pytest.raises(sk.ConfigError, match="columns="):
        read(text)
    assert not re.search("Ann|Lee", "".join(told))


def test_short_names_above_numbers_are_a_header(read):
    assert read("X1,X2,Y1\n1,2,3\n").columns == ("X1", "X2", "Y1")


def test_the_error_shows_what_to_write(mpc, read):
    text = "name,city\nAnn,Leeds\n"
    with pytest.raises(sk.ConfigError, match=re.escape("columns=['name', 'city']")):
        read(text)
    assert cells(mpc.reveal(read(text, columns=["name", "city"]))) == [["Ann", "Leeds"]]


def test_a_delimiter_may_be_given(read):
    text = "a,b;c\n1,5;2\n"
    with pytest.raises(sk.ConfigError, match="delimiter="):
        read(text)
    assert read(text, delimiter=";").columns == ("a,b", "c")
    with pytest.raises(sk.ConfigError, match="one character"):
        read(text, delimiter=";;")


_CELLS = [
    lambda r: f"Zq{r.choice('abcdef')}",
    lambda r: f"Zq{r.choice(',;|') + ' '}Zq{r.choice(['', ', Zq', '; Zq'])}",
    lambda r: f"{r.randint(1, 9)} Zq St, Zq",
    lambda r: 'Zq "Zq"',
    lambda r: "Zq\nZq",
    lambda r: f"ZQ{r.randint(10, 99)}",
    lambda r: str(r.randint(770000, 779999)),
    lambda r: f"7700{r.randint(10, 99)}.5",
    lambda r: f"1977-07-{r.randint(10, 28)}",
]
_SECRETS = r"(?i)zq|77\d{4}|1977-07"
_TITLES = ["", "", "", "Customers\n", "Customers, March\n\n", "Report{0}{0}\n", "Report{0}Monday\n", "\n"]


def random_file(r):
    """With or without a header, a title, and the quotes that it needs. Every cell matches `_SECRETS`."""
    delimiter, width, text = r.choice(",;\t|"), r.randint(1, 4), io.StringIO()
    names, makers = r.sample(["id", "name", "home town", "pay"], width), r.choices(_CELLS, k=width)
    rows = [[make(r) * (r.random() > 0.1) for make in makers] for _ in range(r.randint(1, 6))]
    rows = r.choice([[names], [names], [names], [[names[0]] + [""] * (width - 1)], []]) + rows
    if (quoting := r.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, None])) is None:
        text.writelines(delimiter.join(row) + "\n" for row in rows)
    else:
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    return r.choice(_TITLES).format(delimiter) + text.getvalue(), names


def outcomes(read, count):
    r = random.Random(0)
    for _ in range(count):
        text, names = random_file(r)
        try:
            yield text, read(text, columns=r.choice([None, None, names]))
        except sk.ConfigError:
            yield text, None


@pytest.mark.slow
def test_no_cell_reaches_a_message(read, told):
    accepted = 0
    for text, table in outcomes(read, 1500):
        assert not re.search(_SECRETS, re.sub(r"[0-9a-f]{16,}", "", "".join(told))), text
        accepted += table is not None
        told.clear()
    assert accepted > 300


def test_a_header_that_is_taken_on_trust_is_caught(read, told, monkeypatch):
    monkeypatch.setattr("spu_kernels.tables.files.headers.confirm", lambda *_: None)
    with pytest.raises(AssertionError, match=_SECRETS):
        test_no_cell_reaches_a_message(read, told)


def test_a_name_cannot_steer_a_terminal(mpc, read):
    table = read("pay\x1b[2J,age\n1,2\n")
    shown = [repr(table), repr(table["pay\x1b[2J"]), str(sk.cost(lambda t: t.sort("pay\x1b[2J"), table))]
    for mistake in (
        lambda: table["salary"],
        lambda: table.filter(lambda t: t["age"] == "x"),
        lambda: table.stack(table[["age"]]),
        lambda: read("pay\x1b[2J\n1\n2\nx\x1b[2J\n"),
        lambda: read("pay\x1b[2J\nAnn\n"),
    ):
        with pytest.raises(sk.Error) as raised:
            mistake()
        shown.append(str(raised.value))
    assert "\x1b" not in "".join(shown)


@pytest.mark.parametrize("delimiter", [None, ";"])
@pytest.mark.parametrize("rows", [["1", "2"], ["ann", "bo"]], ids=["numbers", "text"])
def test_the_name_of_a_sole_column_can_be_confirmed(mpc, read, rows, delimiter):
    table = read("\n".join(["id", *rows]), columns=["id"], delimiter=delimiter)
    assert sorted(str(cell) for [cell] in cells(mpc.reveal(table))) == rows
