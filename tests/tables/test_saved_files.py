"""A ledger, saved as people and spreadsheets do, gives the clean table or a message that names the cause."""

import gzip
import re

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spu_kernels as sk
from tests.tables.frames import cells

ROWS = [
    ["id", "amount", "payee", "at"],
    ["0042", "1234567.89", "Zoë, Müller & Söhne", "2024-01-31 09:30:00"],
    ["17", "-0.50", '=1+1 "€"', "2024-06-30 00:00:00"],
    ["900719925474099312", "52000.00", "", "2024-12-15 23:59:59"],
]
TYPES = {"id": "text[32]", "amount": "decimal[2]", "payee": "text[32]", "at": "timestamp"}
EXPECTED = [[id, float(amount), payee or None, pd.Timestamp(at)] for id, amount, payee, at in ROWS[1:]]


def saved(delimiter=",", amount=str, at=str, blank="", quote_all=False, header=ROWS[0], end="\n"):
    def quoted(cell):
        is_needed = quote_all or {delimiter, '"', "\n"} & set(cell)
        return '"' + cell.replace('"', '""') + '"' if is_needed else cell

    rows = [[id, amount(x), payee or blank, at(when)] for id, x, payee, when in ROWS[1:]]
    return "".join(delimiter.join(map(quoted, row)) + end for row in [header, *rows])


def grouped(mark, point):
    return lambda x: f"{float(x):,.2f}".translate(str.maketrans({",": mark, ".": point}))


def written(form):
    return lambda at: pd.Timestamp(at).strftime(form)


CLEAN = saved()
AS_CLEAN = {
    "clean": (CLEAN, {}),
    "Excel": ("\ufeff" + saved(amount=lambda x: x.rstrip("0").rstrip("."), end="\r\n"), {}),
    "an old Mac": (saved(end="\r"), {}),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 1).replace("00\n", "00\r", 1), {}),
    "all in quotes": (saved(quote_all=True), {}),
    "English grouping": (saved(amount=grouped(",", ".")), {}),
    "Indian grouping": (CLEAN.replace("1234567.89", '"12,34,567.89"'), {}),
    "German": (saved(";", grouped(".", ",")), {}),
    "French": (saved(";", grouped("\u202f", ",")), {}),
    "Swiss": (saved(";", grouped("'", ".")), {}),
    "a decimal comma, declared": (saved("|", grouped("", ",")), {"decimal": ",", "delimiter": "|"}),
    "Excel's hint": ("sep=;\n" + saved(";"), {}),
    "Windows' code page": (saved(";", grouped("", ","), end="\r\n").encode("cp1252"), {"encoding": "cp1252"}),
    "Excel's Unicode text": (saved("\t", end="\r\n").encode("utf-16"), {"encoding": "utf-16"}),
    "ISO times": (saved(at=written("%Y-%m-%dT%H:%M:%S.%f")), {}),
    "slashes": (saved(at=written("%Y/%m/%d %H:%M:%S")), {}),
    "American times": (saved(at=written("%m/%d/%Y %I:%M:%S %p")), {"types": {"at": "%m/%d/%Y %I:%M:%S %p"}}),
    "SQL's null": (saved(blank="NULL"), {}),
    "a spreadsheet's": (saved(blank="#N/A"), {}),
    "R's": (saved(blank="NA"), {}),
    "a mark of its own": (saved(blank="?"), {"missing": ["?"]}),
    "aligned": (CLEAN.replace("0042,", "0042 ,   ").replace(',"=', ', "='), {}),
}
REFUSED = {
    "an unnamed code page": (CLEAN.encode("cp1252"), "not text in UTF-8.*encoding='cp1252'"),
    "unnamed UTF-16": (CLEAN.encode("utf-16-le"), "encoding='utf-16'"),
    "a workbook": (b"PK\x03\x04" + bytes(40), "workbook.*Save it as CSV"),
    "American times": (saved(at=written("%m/%d/%y %H:%M")), "'at'.*row 1.*'%m/%d/%y %H:%M'"),
    "German times": (saved(at=written("%d.%m.%Y %H:%M")), "'at'.*row 1.*'%d.%m.%Y %H:%M'"),
    "one time with a zone": (CLEAN.replace("09:30:00", "09:30:00Z"), "'at'.*row 2.*has no time zone"),
    "ids that Excel has cut": (
        CLEAN.replace("0042", "42").replace("900719925474099312", "9.0072E+17"),
        "'id'.*row 3.*cut",
    ),
    "a currency": (saved(amount="${}".format), r"'amount'.*row 1: '\$1234567.89' is not a number"),
    "accountants' brackets": (CLEAN.replace("-0.50", "(0.50)"), r"'amount'.*row 2: '\(0.50\)'"),
    "two decimal marks": (saved(";").replace("-0.50", "-0,50"), "'amount'.*row 2: '-0,50'"),
    "a row of units": (CLEAN.replace("\n", "\n,EUR,,\n", 1), "'amount'.*row 1: 'EUR'"),
    "the header again": (CLEAN + CLEAN, "row 4: '(amount|at)'"),
    "a total": (CLEAN + "Summe,1286567.39,,\n", "the last row is a total"),
    "a total with no label": (CLEAN + ",1286567.39,,\n", "'amount'.*the last row is a total"),
    "a comma with no quotes": (
        CLEAN.replace("52000.00,,2024-12-15 23:59:59", "52,000.00,,"),
        "line 4 .*fields",
    ),
    "a title": ("Payments\n\n" + CLEAN, re.escape(f"columns={ROWS[0]}")),
    "a very long cell": (CLEAN.replace("Müller", "x" * 3_000_000), "'payee'.*row 1.*longer than 1024 bytes"),
}


def assert_clean(mpc, table):
    assert (table.types, cells(mpc.reveal(table.sort("at")))) == (TYPES, EXPECTED)


@pytest.mark.parametrize("name", AS_CLEAN)
def test_it_gives_the_clean_table(mpc, read, name):
    text, options = AS_CLEAN[name]
    assert_clean(mpc, read(text, **options))


@pytest.mark.parametrize("name", REFUSED)
def test_or_a_message_that_names_the_cause(read, name):
    text, cause = REFUSED[name]
    with pytest.raises(sk.ConfigError, match=cause):
        read(text)


def test_a_total_is_refused_even_if_the_columns_are_listed(read):
    with pytest.raises(sk.ConfigError, match="the last row is a total"):
        read(CLEAN + "Total,1286567.39,,\n", columns=["amount"])


def test_a_name_may_have_a_line_break(read):
    assert read(saved(header=["id", "amount\n(EUR)", "payee", "at"])).columns[1] == "amount\n(EUR)"


def test_neither_a_files_name_nor_its_folder_matters(mpc, tmp_path, monkeypatch):
    folder = tmp_path / "o'brien" / "year=2020" / "[a]*"
    folder.mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(folder))
    (folder / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(mpc, mpc.table("alice", folder / "a.csv.gz"))
    pd.DataFrame({"x": [1]}).to_parquet(folder / "df.parquet.gzip", compression="gzip")
    assert mpc.table("alice", folder / "df.parquet.gzip").types == {"x": "int64"}
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lohn;satz\n52.000;1,5\n61.500;2,25\n", [[52000, 1.5], [61500, 2.25]]),
        ("Breite;Hoehe\n1,5;2,5\n3,25;4,75\n", [[1.5, 2.5], [3.25, 4.75]]),
        ("a,b\n1.250,1\n", [[1.25, 1]]),
        ("a,b\n1e-05,1\n0.30000000000000004,2\n", [[0.1 + 0.2, 2], [1e-5, 1]]),
        ("id,n\n11010119900307771X,1\n110101199003077715,2\n110101199003077723,3\n", "11010119900307771X"),
        (
            "ticket,n\nA/5 21171,1\n113803,2\nLINE,3\nSTON/O2. 3101282,4\n373450,5\n330877,6\n17463,7\n",
            "LINE",
        ),
    ],
)
def test_marks_and_ids(mpc, read, text, expected):
    found = sorted(cells(mpc.reveal(read(text))), key=str)
    assert expected in [row[0] for row in found] if isinstance(expected, str) else found == expected


def test_a_mark_that_nothing_settles_is_asked_for(mpc, read):
    text = "name;lohn\nAnn;52.000\n"
    with pytest.raises(sk.ConfigError, match=r"'lohn'.*row 1: '52\.000'.*decimal=','"):
        read(text)
    assert cells(mpc.reveal(read(text, decimal=","))) == [["Ann", 52000]]


def test_a_mark_for_no_value_is_no_key(mpc, read):
    a = read("id,n\nNULL,1\nN/A,2\nann,3\n")
    assert mpc.reveal(a.join(a, "id"))["id"].tolist() == ["ann"]
    assert len(mpc.reveal(read("id,n\nNULL,1\n", missing=[]).dropna())) == 1


def test_parquet_reads_as_it_does_in_pandas(mpc, tmp_path):
    frame = pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M"), "collect": [1, 2]})
    frame.set_index(pd.RangeIndex(5, 7, name="id")).to_parquet(tmp_path / "a")
    pq.write_table(pa.table({"name": pa.array(["Zoë".encode()])}), tmp_path / "b")
    assert cells(mpc.reveal(mpc.table("alice", tmp_path / "a").sort("id"))) == [
        [5, "2024-01", 1],
        [6, "2024-02", 2],
    ]
    assert cells(mpc.reveal(mpc.table("alice", tmp_path / "b"))) == [["Zoë"]]
    assert mpc.table("alice", lambda: frame).columns == ("month", "collect")
