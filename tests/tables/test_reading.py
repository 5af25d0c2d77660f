"""Files as people save them give the clean file's table, or a message that names the cause."""

import datetime
import decimal
import re

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import spu_kernels as sk
from tests.deploy.parties import in_threads, new_cluster
from tests.tables.frames import cells

CLEAN = "id,pay,age,name,day,ok\n007,1250.5,41,Zoë,2024-02-29,true\n7,,,,,\n8,-3,65,=1+1,1960-05-01,false\n"
TYPES = {"id": "text[8]", "pay": "decimal[2]", "age": "int64", "name": "text[8]", "day": "date", "ok": "bool"}
ROWS = [
    ["007", 1250.5, 41, "Zoë", pd.Timestamp("2024-02-29"), True],
    ["7", None, None, None, None, None],
    ["8", -3.0, 65, "=1+1", pd.Timestamp("1960-05-01"), False],
]
SAVED = {
    "clean": CLEAN,
    "quoted header": CLEAN.replace("id,pay", '"id","pay"'),
    "blank lines": CLEAN.replace("\n8", "\n\n,,,,,\n8") + "\n",
    "no last newline": CLEAN[:-1],
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace("1250.5", "1.250,50"),
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a line of spaces": CLEAN.replace("\n8", "\n  \n8"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "spare column": CLEAN.replace("\n", ",\n"),
    "marks for missing": CLEAN.replace("7,,,,,", "7,NA,#N/A,,NULL,n/a"),
    "capitals and midnight": CLEAN.replace("true", "TRUE").replace("-29", "-29 00:00:00"),
}


def rows(mpc, table):
    return sorted(cells(mpc.reveal(table)), key=str)


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_saved_file_gives_the_clean_table(mpc, read, text):
    table = read(text)
    assert (table.types, rows(mpc, table)) == (TYPES, ROWS)


@pytest.mark.parametrize("title", ["Customers\n\n", "Customers,,,,,\n,,,,,\n", "Customers, March\n"])
def test_a_title_is_dropped_once_the_columns_are_named(mpc, read, title):
    with pytest.raises(sk.ConfigError, match=re.escape(f"columns={list(TYPES)}")):
        read(title + CLEAN)
    table = read(title + CLEAN, columns=list(TYPES))
    assert (table.types, rows(mpc, table)) == (TYPES, ROWS)


@pytest.mark.parametrize(
    ("column", "declared", "expected"),
    [
        (["1234567890123456789", "-9223372036854775808"], None, [-(2**63), 1234567890123456789]),
        (["9999999999999999999", "1"], None, [1, 9999999999999999999]),
        (["99999999999999999999", "1"], None, ["1", "99999999999999999999"]),
        (["1234567890123456789.5"], None, [decimal.Decimal("1234567890123456789.50")]),
        (["1e2", "0.250"], "decimal[2]", [0.25, 100.0]),
        (["52 000"], "integer", [52000]),
        (["2 days 03:00:00", "-1 days +22:00:00"], None, [pd.Timedelta(hours=-2), pd.Timedelta(hours=51)]),
        (["1", "2", "X9"], None, ["1", "2", "X9"]),
        (["NA", "DE"], None, ["DE", "NA"]),
        (
            ["2024-01-01 09:30", "2024-01-02"],
            None,
            [pd.Timestamp("2024-01-01 09:30"), pd.Timestamp("2024-01-02")],
        ),
        (["007", "+8", "9.0"], "integer", [7, 8, 9]),
        (["7"], str, ["7"]),
        (["7"], "real", [7.0]),
        (["yes", "N"], "boolean", [False, True]),
        (["01/02/2024"], "%d/%m/%Y", [pd.Timestamp("2024-02-01")]),
    ],
)
def test_the_type_of_a_column(mpc, read, column, declared, expected):
    found = rows(mpc, read("\n".join(["x", *column]), types={"x": declared}))
    assert [(type(cell), cell) for [cell] in found] == [(type(cell), cell) for cell in expected]


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        ("x\n1\n2\n52O00\n", {}, r"column 'x' of .*, row 3: '52O00' is not a number"),
        ("x\n1.5\nunknown\n2\n", {}, "row 2: 'unknown' is not a number"),
        ("x\n$5\n$6\n", {}, "row 1: '.5' is not a number"),
        ("ann,flu,52000\nbo,cold,100\n", {}, "'52000', which looks like data"),
        ("name,,\nann,flu,52000\n", {}, "line 1 .* another number of fields"),
        ("x\n4000000000\n", {"types": {"x": "int32"}}, "row 1: .* beyond 32 bits"),
        ("x\n123456789\n", {"types": {"x": "text[8]"}}, "row 1: .* longer than 8 bytes"),
        ("x\n52 000\n", {}, "row 1: '52 000' may be a number or an id"),
        ("x,y\na,1\nTotal,1\n", {}, "the last row is a total"),
        ("x;y\n5;1\n1,234;2\n", {}, "row 2: '1,234' may have a decimal mark"),
        ("x\n01/02/2024\n", {}, "row 1: .* not a date.*%d/%m/%Y"),
        ("x\n2024-01-01\n2024-02-30\n", {}, "row 2: .* not a date"),
        ("x\n1\n1e39\n", {"types": {"x": "float32"}}, "row 2: .* beyond float32"),
        ("x\n1\n1e400\n", {}, "row 2: .* beyond float64"),
        ("x\n1\n1.005\n", {"types": {"x": "decimal[2]"}}, "row 2: '1.005' has more than 2 places"),
        ("x\n1\n1e-3\n", {"types": {"x": "decimal[2]"}}, "row 2: '1e-3' has more than 2 places"),
        ("x\n1\n0.1234567890123456789012\n", {}, "row 2: .* more digits than a table keeps"),
        ("x\n1.5\n", {"decimal": ","}, "row 1: '1.5' is not a number with decimal=','"),
        ("x\n1\n", {"encoding": "ebcdic-moon"}, "`encoding` must name one"),
        ("x\n12/15/00\n", {"types": {"x": "%m/%d/%Y"}}, "row 1: .* not a date of the form %m/%d/%Y"),
        ("x\n2024-10-27 02:30\n", {"types": {"x": "timestamp[Europe/Paris]"}}, "row 1: .* shown twice"),
        ("x\n2024-10-27 02:30\n", {"types": {"x": "timestamp[Paris]"}}, "is no time zone"),
        ("x\na\n" + "b" * 1025, {}, "row 2: .* longer than 1024 bytes"),
        ("x\n1\n2.5\n", {"types": {"x": "integer"}}, "row 2: '2.5' is not a whole number"),
        ("x\na\nc\n", {"types": {"x": ["a", "b"]}}, "row 2: 'c' is not among the categories"),
        ("x\n1\n", {"types": {"x": "number"}}, "must be one of 'integer'"),
        ("x\n1\n", {"types": {"y": "text"}}, "`types` names 'y'"),
        ("x\n1\n", {"columns": ["y"]}, "no column 'y', only 'x'"),
        ("x,x\n1,2\n", {}, "2 columns named 'x'"),
        ("x,y\n1,2\n2,3,4\n3,4\n", {}, "line 3 .* another number of fields"),
        ("x,y\n1,2\n3,4\n2,3,4\n", {}, "line 4 .* another number of fields"),
        ("x,y,z\n1,2,3\n2,3\n3,4,5\n", {}, "line 3 .* another number of fields"),
        ('x,y\n1,"ab\n2,c\n', {}, "quote"),
        ("x,y\n1,Zoë\n".encode("latin-1"), {}, "UTF-8"),
        ("", {}, "is empty"),
    ],
)
def test_a_fault_is_named_and_the_session_goes_on(mpc, read, text, options, complaint):
    with pytest.raises(sk.ConfigError, match=complaint):
        read(text, **options)
    assert rows(mpc, read("x\n1\n")) == [[1]]


def test_declared_widths_say_nothing_of_the_data(read):
    types = {"x": "int64", "y": "text[64]"}
    assert read("x,y\n1,a\n", types=types).types == types


def test_listed_columns_confirm_a_doubtful_file(mpc, read):
    assert rows(mpc, read("firm,1\nTotal,5\n", columns=["firm", "1"])) == [["Total", 5]]


def test_a_frames_text_is_a_files(mpc):
    frame = pd.DataFrame({"id": [123456789012, None], "at": pd.to_datetime(["2024-01-01 10:00:00"] * 2)})
    table = mpc.table("alice", lambda: frame, types={"id": "text", "at": "text"})
    passed = table.filter(lambda t: (t["at"] == datetime.datetime(2024, 1, 1, 10)) & ~t.missing("id"))
    assert rows(mpc, passed) == [["123456789012", "2024-01-01 10:00:00"]]


def test_a_header_alone_is_a_table_with_no_rows(mpc, read):
    frame = mpc.reveal(read("id,pay\n", columns=["id", "pay"]))
    assert (list(frame), len(frame)) == (["id", "pay"], 0)


def test_a_missing_integer_leaves_its_column_integers(mpc, read):
    assert mpc.reveal(read(CLEAN, columns=["age"]))["age"].dtype == "Int64"


ARROW = pa.table(
    {
        "id": pa.array(["007", "7", "8"]).dictionary_encode(),
        "pay": [decimal.Decimal("1250.50"), None, decimal.Decimal(-3)],
        "age": pa.array([41, None, 65], pa.uint32()),
        "name": ["Zoë", None, "=1+1"],
        "day": [datetime.datetime(2024, 2, 29), None, datetime.datetime(1960, 5, 1)],
        "ok": [True, None, False],
    }
)
FRAMES = {
    "Arrow": lambda: ARROW,
    "Polars": lambda: pl.from_arrow(ARROW),
    "lazy Polars": lambda: pl.from_arrow(ARROW).lazy(),
    "pandas": lambda: ARROW.to_pandas().astype({"age": "Int64"}).set_index("id"),
}


@pytest.mark.parametrize("loader", [*FRAMES.values(), None], ids=[*FRAMES, "Parquet"])
def test_every_kind_of_source(mpc, loader, tmp_path):
    pl.from_arrow(ARROW).write_parquet(tmp_path / "a.parquet")
    table = mpc.table("bob", loader or str(tmp_path / "a.parquet"))
    assert (table.types, rows(mpc, table)) == (TYPES, ROWS)


def test_an_address_is_not_fetched(mpc):
    with pytest.raises(sk.ConfigError, match="there is no file"):
        mpc.table("alice", "http://127.0.0.1:9/a.csv")


def test_only_the_owner_is_told_the_cell(tmp_path):
    (tmp_path / "a.csv").write_text("pay\n1\n2\nsecret\n")
    cluster = new_cluster()

    def play(party):
        with sk.connect(cluster, party) as mpc:
            mpc.table("alice", tmp_path / "a.csv")

    own, *others = map(str, in_threads(play))
    assert "'pay'" in own and "row 3: 'secret'" in own
    assert (
        others
        == ["alice could not share its input: ConfigError. The reason is in the error raised there"] * 2
    )


@pytest.mark.parametrize(
    "values", [pl.Series([2**100], dtype=pl.Int128), pl.Series([[1]]), pl.Series([b"\xff"])]
)
def test_a_type_that_no_table_has_is_named(mpc, values):
    frame = pl.DataFrame({"x": values, "y": [1]})
    with pytest.raises(sk.ConfigError, match=r"column 'x'.*`columns=`"):
        mpc.table("alice", lambda: frame)
    assert mpc.table("alice", lambda: frame, columns=["y"]).types == {"y": "int64"}
