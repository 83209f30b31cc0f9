"""CSV, TSV and XLSX files give the same cases however they were saved, or an error with the line."""

import csv
import datetime
import io
import subprocess
import sys
import zipfile

import openpyxl
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.formats import xlsx
from agentgate.datasets.formats.delimited import read_delimited
from agentgate.errors import Place, UsageError
from tests.datasets.support import assert_refused, read_cases, read_lines

TABLE = [
    ["id", "input", "expected", "tags"],
    ["010", "Refund 1042, please; now", "1.10", "smoke, fr"],
    ["b", 'Café "open"?\nToday', "no", ""],
]
CASES = [
    {"id": "010", "input": "Refund 1042, please; now", "expected": "1.10", "tags": ["smoke", "fr"]},
    {"id": "b", "input": 'Café "open"?\nToday', "expected": "no"},
]


def as_csv(rows, **options):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | options).writerows(rows)
    return out.getvalue()


def as_xlsx(rows, merged=(), **others):
    book = openpyxl.Workbook()
    book.active.title = "Cases"
    for title, content in {"Cases": rows, **others}.items():
        sheet = book[title] if title in book else book.create_sheet(title)
        for row in content:
            sheet.append([None if cell == "" else cell for cell in row])
    for cells in merged:
        book.active.merge_cells(cells)
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def replace_in_workbook(workbook, old, new):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(out, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return out.getvalue()


LAYOUTS = {
    "clean": TABLE,
    "header case and spaces": [[" ID", "Input ", "EXPECTED", "Tags\u00a0"], *TABLE[1:]],
    "empty rows": [[], TABLE[0], [""] * 4, TABLE[1], [" "], TABLE[2], [""] * 6, []],
    "empty columns": [["", row[0], "", *row[1:], ""] for row in TABLE],
    "title": [["Refund evals"], *TABLE],
    "export details": [["Report"], ["Exported", "2024-01-02"], [], ["Owner:", "support"], *TABLE],
    "repeated header": [*TABLE[:2], ["\ufeffID", *TABLE[0][1:]], TABLE[2]],
    "row numbers": [[number, *row] for number, row in zip(["", "0", "1"], TABLE, strict=True)],
    "trailing separators under the header": [TABLE[0], *([*row, ""] for row in TABLE[1:])],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("separator", [",", ";", "\t", "|", None])
def test_every_layout_gives_the_same_cases(tmp_path, layout, separator):
    rows = LAYOUTS[layout]
    name, content = ("c.csv", as_csv(rows, delimiter=separator)) if separator else ("c.xlsx", as_xlsx(rows))
    assert read_cases(tmp_path, name, content) == CASES


ENCODINGS_AND_DIALECTS = {
    "windows.CSV": as_csv(TABLE).replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.csv": as_csv(TABLE).replace("\n", "\r").rstrip(),
    "unicode.tsv": as_csv(TABLE, delimiter="\t").encode("utf-16"),
    "stated.csv": "sep=;\r\n" + as_csv(TABLE, delimiter=";"),
    "padded.csv": as_csv(TABLE, quoting=csv.QUOTE_ALL).replace('","', '", "'),
}


@pytest.mark.parametrize("name", ENCODINGS_AND_DIALECTS)
def test_every_way_of_saving_gives_the_same_cases(tmp_path, name):
    assert read_cases(tmp_path, name, ENCODINGS_AND_DIALECTS[name]) == CASES


def test_cases_keep_their_line_in_the_file(tmp_path):
    assert read_lines(tmp_path, "c.csv", 'sep=,\nTitle\ninput,expected\n"a\n\nb",1\n\nc,2\n') == [4, 8]
    assert read_lines(tmp_path, "c.xlsx", as_xlsx([[], [], ["", "input"], ["", "a"], [], ["", "b"]])) == [
        4,
        6,
    ]


def test_a_single_column_and_very_long_cells_are_read(tmp_path):
    texts = ["a b; c", "x" * 300_000]
    assert read_cases(tmp_path, "c.csv", "\n".join(["input", *texts])) == [{"input": text} for text in texts]


def test_reading_long_cells_leaves_the_field_limit_of_the_csv_module_alone():
    # It needs a new process, because the reader is set up when it is first imported.
    script = """
import csv
csv.field_size_limit(10)
from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.formats.delimited import read_delimited
from agentgate.errors import Place
[(case, _)] = read_delimited("input\\n" + "x" * 300_000, "c.csv", ColumnMapping(None, Place("")))
assert (len(case["input"]), csv.field_size_limit()) == (300_000, 10)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("input,expected\na,1\nb, c,2\n", 3, "3 cells where 2"),
        ("input,expected,notes\na,1,\nb, c,2,\n", 3, "4 cells where 3"),
        ("input,expected\na,1\nb\nc,3\n", 3, "1 cell where 2"),
        ("input,expected\nb, c,2\n", 2, "column 3 holds `2`"),
        ("input,,expected\na,,1\nb,x,2\n", 3, "column 2 holds `x`"),
        ('input,expected\na,1\n"b,2\nc,3\n', 3, "never closed"),
        ('input,expected\n"b,2\n"c",3\n', 2, "not closed before the next, on line 3"),
        ('input,expected\n"b" c,2\n', 2, "follows a closing quote"),
        ("input,expected,Expected\na,1,2\n", 1, "columns 2 and 3 are both named"),
        ("input,input.a\na,1\n", 1, "both fill `input`"),
        ("input,expected\na,1\nTotal,1\n", 3, "total or a note"),
        ("id,input,expected\nx,a,1\nTotal,,1\n", 3, "total or a note"),
        ("input,expected\na,1\n,\nChecked in May,\nSee the wiki,\n", 4, "total or a note"),
        ("input,expected\na,1\nSource: support,\n", 3, "total or a note"),
        ("id,input\nx,a\nRefunds,\ny,b\n", 3, "nothing under `input`"),
        ("a,1\ninput,expected\nb,2\n", 1, "above the header on line 2"),
        ("a,\ninput,expected\nb,\nc,1\n", 1, "above the header"),
        ("a\ninput\nb\n", 1, "above the header"),
        ("input,expected\na,1\nexpected,input\n2,b\n", 3, "second header"),
        ("input,expected\na,1\ninput,contains\nb,2\n", 3, "second header"),
        ("input,expcted\na,1\n", 1, "Did you mean `expected`?"),
        ("Title\nquestion;answer\na;1\n", 2, "columns: {input: question"),
        ("id,expected\na,1\n", 1, "no `input` column"),
        ("input,expected\n", None, "holds no cases"),
        ("input,checks\na,contains:x\nb,contians:x\n", 3, "Did you mean `contains`?"),
        ("input,checks\na,[{contains: x}\n", 2, "expected JSON or YAML"),
        ('input,checks\na,"not-contains:x\ny\nnot-contains:z"\n', 2, "only some of its lines"),
        ("input\ncafé".encode("cp1252"), 2, "UTF-8"),
        ("input\na".encode("utf-16-le"), 1, "UTF-8"),
        (",".join(["input", *map(str, range(1000))]), 1, "1,000 columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ambiguous_table_is_refused_with_its_line(tmp_path, content, line, message):
    assert_refused(tmp_path, "c.csv", content, line, message)


def test_cases_about_totals_are_cases(tmp_path):
    assert len(read_cases(tmp_path, "c.csv", "id,input,expected\nsum,2+2,4\ntotal,What is due?,4\n")) == 2


@pytest.mark.parametrize(
    ("column", "cell", "checks"),
    [
        ("Not contains", "[REDACTED]", [{"not_contains": "[REDACTED]"}]),
        ("regex", "[a-z]+ #1", [{"regex": "[a-z]+ #1"}]),
        ("judge", "Says: sorry", [{"judge": "Says: sorry"}]),
        ("tools", "calls: [{name: refund}]", [{"tools": {"calls": [{"name": "refund"}]}}]),
        ("one_of", "[yes, no]", [{"one_of": ["yes", "no"]}]),
        ("is_json", "TRUE", [{"is_json": True}]),
        ("is_json", "FALSE", None),
        ("checks", '[{"contains": "a"}, {"regex": "b"}]', [{"contains": "a"}, {"regex": "b"}]),
        ("checks", "- contains: a\n- regex: b", [{"contains": "a"}, {"regex": "b"}]),
        ("checks", "contains: a\nregex: b", [{"contains": "a"}, {"regex": "b"}]),
        ("checks", "field: output.a\nequals: b", [{"field": "output.a", "equals": "b"}]),
        ("checks", "contains: order #12", [{"contains": "order #12"}]),
        ("checks", 'not_contains: "As an AI"', [{"not_contains": "As an AI"}]),
        ("checks", "grade:Is kind:\nand brief", [{"judge": "Is kind:\nand brief"}]),
        ("checks", "llm-rubric: Is kind", [{"judge": "Is kind"}]),
        ("checks", "icontains:Paris", [{"contains": "Paris", "ignore_case": True}]),
        ("checks", "similar(0.9):Hello", [{"similar": "Hello", "threshold": 0.9}]),
        ("checks", "is-json", [{"is_json": True}]),
        ("checks", "Paris", [{"equals": "Paris"}]),
    ],
)
def test_cells_make_checks(tmp_path, column, cell, checks):
    [case] = read_cases(tmp_path, "c.csv", as_csv([["input", column], ["?", cell]]))
    assert case.get("checks") == checks


def test_cells_fill_nested_input_history_tags_and_metadata(tmp_path):
    header = ["input.question", "Input.user.firstName", "history", "tags", "Known failure", "Notes"]
    row = [" why? ", "007", "- {role: user, content: hi}", "a; b,", "FALSE", "check"]
    [case] = read_cases(tmp_path, "c.csv", as_csv([header, row]))
    assert case == {
        "input": {"question": " why? ", "user": {"firstName": "007"}},
        "history": [{"role": "user", "content": "hi"}],
        "tags": ["a", "b"],
        "known_failure": None,
        "metadata": {"Notes": "check"},
    }
    assert not hasattr(case["history"], "lines")


def test_values_in_a_workbook_read_as_shown(tmp_path):
    values = {
        1042: "1042",
        0: "0",
        0.1 + 0.2: "0.3",
        0.00001: "0.00001",
        123456789012345: "123456789012345",
        True: "true",
        "010": "010",
        datetime.date(2024, 1, 2): "2024-01-02",
        datetime.datetime(2024, 1, 2, 3, 4): "2024-01-02 3:04:00",
        datetime.time(1, 30): "1:30:00",
        datetime.timedelta(hours=26): "26:00:00",
    }
    content = as_xlsx([["input"], *([value] for value in values)])
    assert [case["input"] for case in read_cases(tmp_path, "c.xlsx", content)] == list(values.values())


def test_a_cell_merged_down_belongs_to_each_row(tmp_path):
    rows = [["Title"], ["input", "not_contains"], ["a", "sorry"], ["b"], ["c", "x"]]
    cases = read_cases(tmp_path, "c.xlsx", as_xlsx(rows, merged=["A1:B1", "B3:B4"]))
    assert [case["checks"] for case in cases] == [
        [{"not_contains": text}] for text in ("sorry", "sorry", "x")
    ]


def test_every_sheet_is_read_or_refused(tmp_path):
    content = as_xlsx(TABLE, More=[["input"], ["c"]], Notes=[["Ask support", "=1+1"]], Empty=[])
    assert read_cases(tmp_path, "c.xlsx", content) == [*CASES, {"input": "c"}]
    content = as_xlsx(TABLE, More=[["inptu"], ["c"]])
    assert assert_refused(tmp_path, "c.xlsx", content, 1, "the sheet `More`").place.file.endswith(
        "c.xlsx#More"
    )
    assert read_cases(tmp_path, "c.xlsx#Cases", content) == CASES
    assert_refused(tmp_path, "c.xlsx#Case", content, 1, "Did you mean `Cases`?")


def test_a_formula_counts_only_once_calculated(tmp_path):
    bare = as_xlsx([["input", "expected"], ["a", "=1-1"]])
    bare = replace_in_workbook(replace_in_workbook(bare, b"<v></v>", b"<v/>"), b"<v />", b"<v/>")
    assert_refused(tmp_path, "c.xlsx", bare, 2, "cell B2 holds a formula")
    zero = replace_in_workbook(bare, b"<v/>", b"<v>0</v>")
    assert_refused(tmp_path, "c.xlsx", zero, 2, "cell B2 holds a formula")
    saved = replace_in_workbook(zero, b'fullCalcOnLoad="1"', b"")
    assert read_cases(tmp_path, "c.xlsx", saved) == [{"input": "a", "expected": "0"}]


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (as_xlsx([["input", "expected"], ["a", "#N/A"]]), 2, "cell B2 holds the error #N/A"),
        (as_xlsx([["input"], [4111111111111111]]), 2, "more than 15 digits"),
        (as_xlsx([["input", "expected"], ["Refunds"], ["a", "b"]], merged=["A2:B2"]), 2, "merged across"),
        (replace_in_workbook(as_xlsx([["input"], ["a"]]), b'r="A2"', b'r="XFD1048576"'), None, "column XFD"),
        (as_xlsx(TABLE)[:-200], None, "damaged"),
        (b"input\na\n", None, "not an Excel workbook"),
        (as_xlsx([]), None, "holds no cases"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_workbook_is_refused(tmp_path, content, line, message):
    assert_refused(tmp_path, "c.xlsx", content, line, message)


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_UNPACKED_BYTES", 1000)
    assert_refused(tmp_path, "c.xlsx", as_xlsx(TABLE), None, "unpacks to more than")


_HERE = Place("agentgate.yaml", 1)
_cell = st.text(st.sampled_from("ab,;|\t\n\"' é日😀01.<&\\\u2028"), max_size=12).filter(str.strip)
_pairs = st.lists(st.tuples(_cell, _cell), min_size=1, max_size=6)


def _pairs_to_cases(pairs):
    return [{"input": sent, "expected": expected} for sent, expected in pairs]


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(_pairs, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_whatever_csv_writes_is_read_back(pairs, separator, quoting):
    text = as_csv(
        [("input", "expected"), *pairs], delimiter=separator, quoting=quoting, lineterminator="\r\n"
    )
    assert [case for case, _ in read_delimited(text, "c.csv", ColumnMapping(None, _HERE))] == _pairs_to_cases(
        pairs
    )


@seed(1)
@settings(max_examples=60, deadline=None, database=None)
@given(_pairs)
def test_whatever_openpyxl_writes_is_read_back(pairs):
    rows = xlsx.read_workbook(
        as_xlsx([("input", "expected"), *pairs]), "c.xlsx", ColumnMapping(None, _HERE), None, _HERE
    )
    assert [case for case, _ in rows] == _pairs_to_cases(pairs)


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(["input", "checks", "tags", "Total", "a", "[", ":", *',,;"\n\n\r \0'])))
def test_any_text_is_read_or_refused(parts):
    try:
        list(read_delimited("input," + "".join(parts), "c.csv", ColumnMapping(None, _HERE)))
    except UsageError as error:
        assert error.place.line
