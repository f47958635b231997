"""Files to be labelled: every row and cell comes back, in each format, and a bad row keeps its place."""

import csv
import json
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tests.files.test_workbooks import workbook
from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Layout
from textual_bayes.files.examples import read
from textual_bayes.files.outputs import Table, check_format, labelled_table, renamed_columns, write_table
from textual_bayes.files.sheets import Size, open_sheet
from textual_bayes.schemas.labellings import RowLabel

TABLE = 'id,text,amount\n007,"café, ""au"" lait",-5\n008,"two\nlines",=1+1\n009,à côté du château,@x\n'
TEXTS = ['café, "au" lait', "two\nlines", "à côté du château"]


@pytest.fixture
def save(tmp_path):
    def save(content, name="in.csv"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def relabel(source, suffix, answer="yes", **layout):
    sheet = open_sheet(source, Layout(**layout))
    labels = [
        RowLabel(row=row, error=asked["error"])
        if "error" in asked
        else RowLabel(row=row, answer=answer, confidence=0.75, abstain=False)
        for row, (_, asked) in enumerate(sheet, start=1)
    ]
    write_table(out := source.with_name(f"out{suffix}"), labelled_table(sheet, labels))
    return out


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode(),
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r").encode(),
        TABLE.encode("utf-16"),
        TABLE.encode("cp1252"),
        f"Orders for May\n\n{TABLE}\n,,\n".encode(),
        f"sep=;\n{TABLE.replace(',', ';').replace('café;', 'café,')}".encode(),
    ],
)
def test_a_file_as_people_save_it_asks_what_fit_would_read(save, content, monkeypatch):
    monkeypatch.setattr("textual_bayes.files.sheets.BATCH_ROWS", 2)
    path = save(content)

    sheet = open_sheet(path, Layout())

    assert [row.asked for row in sheet] == read(path, Layout(targets="ignored"))
    assert [(row.cells["id"], row.asked["input"]) for row in sheet] == list(
        zip(["007", "008", "009"], TEXTS, strict=True)
    )
    assert sheet.digest == open_sheet(TEXTS, Layout()).digest


def test_a_late_accent_sets_the_encoding_and_a_damaged_line_is_named(save, monkeypatch):
    monkeypatch.setattr("textual_bayes.files.decoding.CHUNK_BYTES", 64)
    monkeypatch.setattr("textual_bayes.files.streams.TOP_CHARACTERS", 64)
    path = save(("text\n" + "plain words\n" * 50 + "un café très sucré à côté\n").encode("cp1252"))

    assert list(open_sheet(path, Layout()))[-1].asked["input"] == "un café très sucré à côté"
    with pytest.raises(InvalidInput, match="line 52 is not valid UTF-8"):
        open_sheet(path, Layout(encoding="utf-8"))


def test_csv_keeps_cells_and_headings_and_runs_no_formula(save):
    rows = csv_rows(relabel(save(TABLE.replace("id,", ",", 1)), ".csv", answer="=cmd()"))

    assert rows[0] == ["", "text", "amount", "answer", "confidence", "abstain", "error"]
    assert rows[1] == ["007", TEXTS[0], "-5", "'=cmd()", "0.75", "False", ""]
    assert [row[2] for row in rows[2:]] == ["'=1+1", "'@x"]


def test_a_workbook_keeps_its_numbers_and_dates_and_its_text_stays_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "text", "day", "note"])
    book.active.append([7, "hello", datetime(2024, 5, 6), "=A1"])
    book.active["A2"].number_format, book.active["D2"].data_type = "000", "s"
    book.save(tmp_path / "in.xlsx")

    sheet = openpyxl.load_workbook(relabel(tmp_path / "in.xlsx", ".xlsx", answer="#N/A\x07")).active

    assert [cell.value for cell in sheet[2]] == [
        7,
        "hello",
        datetime(2024, 5, 6),
        "=A1",
        "#N/A_x0007_",
        0.75,
        False,
        None,
    ]
    assert (sheet["A2"].number_format, sheet["D2"].data_type, sheet["E2"].data_type) == ("000", "s", "s")
    assert csv_rows(relabel(tmp_path / "in.xlsx", ".csv"))[1][:3] == ["007", "hello", "2024-05-06"]


def test_a_workbook_keeps_errors_formulas_and_cells_without_a_heading(save, notices):
    rows = [["text", "column 4", "sum"], ["a", "#N/A", '=A2&"<"', "call back"], [None] * 4 + ["orphan"]]

    out = relabel(save(workbook(a=rows), "in.xlsx"), ".xlsx", notify=notices.append)

    sheet = openpyxl.load_workbook(out).active
    assert [list(row[:5]) for row in sheet.values] == [(row + [None] * 2)[:5] for row in rows]
    assert (sheet["B2"].data_type, sheet["C2"].data_type) == ("e", "s")
    assert "formulas without a saved result, as in row 2, are kept as text" in notices[0]


def test_a_wide_workbook_keeps_its_columns_or_says_that_it_does_not(save, notices):
    data = workbook(a=[["text", *(f"c{n}" for n in range(300))], ["a", *range(300)], {"A": "b", "ZZZ": 1}])

    rows = csv_rows(relabel(save(data, "in.xlsx"), ".csv", notify=notices.append))

    assert (rows[0][300], rows[1][300]) == ("c299", "299")
    assert notices == ["in.xlsx: cells to the right of column BZT, as in row 3, are left out of the output."]


def test_a_workbooks_values_are_not_rounded_in_other_formats(save):
    def edit(book):
        book["a"]["B2"].number_format, book["a"]["C2"].number_format = "0.00", "0%"

    names = ["text", "p", "share", "n", "day", "at", "ok"]
    first = ["a", 0.12549, 0.004, 7, date(2024, 5, 6), datetime(2024, 5, 6, 7, 8), True]
    second = ["b", 1, "#N/A", None, None, datetime(2024, 5, 7)]
    path = save(workbook(edit, a=[names, first, second]), "in.xlsx")

    line = json.loads(relabel(path, ".jsonl").read_text().splitlines()[0])
    table = pyarrow.parquet.read_table(relabel(path, ".parquet"), columns=names).to_pylist()

    assert [line[name] for name in names] == [*first[:4], "2024-05-06", "2024-05-06 07:08:00", True]
    assert [list(row.values()) for row in table] == [[*first[:2], "0.4%", *first[3:]], [*second, None]]
    assert csv_rows(relabel(path, ".csv"))[1][1:3] == ["0.12549", "0.4%"]


def test_a_value_that_a_workbook_would_change_is_written_as_text(tmp_path):
    exact = ["1234567890123456789", "0.1234567890123456789"]
    cells = dict(zip("abcd", [*map(Decimal, exact), date(1850, 1, 2), Decimal("1.50")], strict=True))

    write_table(path := tmp_path / "out.xlsx", Table({name: set() for name in cells}, [cells], {}))

    assert list(openpyxl.load_workbook(path).active.values)[1] == (*exact, "1850-01-02", 1.5)


def test_json_lines_keep_their_values_and_a_damaged_line_its_place(save):
    first = '{"id": 12345678901234567890, "price": 1.10, "n": 1, "data": {"text": "hi", "tags": [null]}}'
    path = save(
        f'{first}\n{{"id": 2, "data\n{{"n": 3, "data": {{"text": "yo"}}, "more": true}}\n', "in.jsonl"
    )

    lines = relabel(path, ".jsonl", input_column="data.text").read_text().splitlines()
    table = pyarrow.parquet.read_table(relabel(path, ".parquet", input_column="data.text"))

    assert lines[0] == first[:-1] + ', "answer": "yes", "confidence": 0.75, "abstain": false, "error": null}'
    assert "not valid JSON" in json.loads(lines[1])["error"]
    assert table.column_names == [
        "id",
        "price",
        "n",
        "data",
        "more",
        "answer",
        "confidence",
        "abstain",
        "error",
    ]
    assert table["id"].to_pylist() == ["12345678901234567890", None, None]
    assert (table["n"].to_pylist(), table["more"].to_pylist()) == ([1, None, 3], [None, None, True])


def test_parquet_keeps_its_types(tmp_path):
    cells = {
        "text": ["a", None],
        "day": [date(2024, 5, 6)] * 2,
        "sum": [Decimal("1.50"), None],
        "tags": [[1], []],
    }
    pyarrow.parquet.write_table(given := pyarrow.table(cells), path := tmp_path / "in.parquet")

    table = pyarrow.parquet.read_table(relabel(path, ".parquet"))

    assert table.select(list(cells)).equals(given)
    assert table["answer"].to_pylist() == ["yes", None]
    assert json.loads(relabel(path, ".jsonl").read_text().splitlines()[0])["day"] == "2024-05-06"


def test_bad_rows_are_named_and_kept(save):
    notices = []

    rows = csv_rows(relabel(save("id,text\n1,fine\n2,\n3,one, two\n4,fine\n"), ".csv", notify=notices.append))

    assert [row[:2] for row in rows[1:]] == [["1", "fine"], ["2", ""], ["3", "one, two"], ["4", "fine"]]
    assert [row[-1][:16] for row in rows[1:]] == ["", "the input ('text", "line 4 has 3 cel", ""]
    assert len(notices) == 1
    assert "2 of 4 rows cannot be asked" in notices[0]


def test_a_bad_quote_spoils_only_its_line(save):
    content = 'id,text,note\n1,"Great" buy,"a, b"\n2,"open,x\n3,"two\nlines",y\n4,"never closed\n5,fine,z'

    rows = csv_rows(relabel(save(content), ".csv"))[1:]

    assert [row[:4] for row in rows] == [
        ["1", '"Great" buy', "a, b", ""],
        ["2", '"open', "x", ""],
        ["3", "two\nlines", "y", "yes"],
        ["4", '"never closed', "", ""],
        ["5", "fine", "z", "yes"],
    ]
    assert {row[-1] for row in rows} == {"", "a quote is not closed, or not doubled"}


def test_cells_keep_their_leading_spaces(save):
    path = save('id, text, code\n 1, "a, ""b""",  007\nid, text, code\n2, c, -5\n')

    assert [row.asked["input"] for row in open_sheet(path, Layout())] == ['a, "b"', "c"]
    assert [row[:3] for row in csv_rows(relabel(path, ".csv"))[1:]] == [
        [" 1", 'a, "b"', "  007"],
        ["2", " c", " -5"],
    ]


def chat(system):
    return {"messages": [{"role": "system", "content": system}, {"role": "user", "content": "hi"}]}


@pytest.mark.parametrize("odd", [0, 2, 4])
@pytest.mark.parametrize(
    ("usual", "other", "columns"),
    [
        ({"instruction": "Add", "input": "1"}, {"instruction": "Halve", "input": "2"}, {}),
        ({"instruction": "Add", "input": "1"}, {"input": "2"}, {}),
        (chat("Be brief."), chat("Be kind."), {}),
        ({"text": "a"}, {"text": "b", "meta": {"doc": "c"}}, {"context_column": "meta.doc"}),
    ],
)
def test_what_a_row_asks_does_not_depend_on_its_batch(monkeypatch, notices, usual, other, columns, odd):
    monkeypatch.setattr("textual_bayes.files.sheets.BATCH_ROWS", 2)
    rows, expected = [other if place == odd else usual for place in range(5)], []

    sheet = open_sheet(rows, Layout(**columns, notify=notices.append))

    whole = read(rows, Layout(**columns, targets="ignored", notify=expected.append))
    assert ([row.asked for row in sheet], notices) == (whole, expected)


def test_a_bad_row_does_not_end_the_sharing_of_an_instruction(save):
    lines = [json.dumps({"instruction": "Sort", "input": text}) for text in ("a", "", ["b"], "c")]

    sheet = open_sheet(save("\n".join([*lines, '{"instr']), "in.jsonl"), Layout())

    assert [row.asked.get("input") for row in sheet] == ["a", None, None, "c", None]


def test_a_bad_chat_spoils_no_other(save):
    system = {"role": "system", "content": "Be brief."}
    chats = [[system, {"role": role, "content": "hi"}] for role in ("user", "robot", "user")]
    path = save("\n".join(json.dumps({"messages": each}) for each in chats), "in.jsonl")

    first, bad, last = (row.asked for row in open_sheet(path, Layout()))

    assert first == last == {"input": "hi"}
    assert "needs the role" in bad["error"]


def test_a_column_named_like_an_added_one_is_kept_under_another_name(save):
    rows = csv_rows(relabel(save("question,Answer,original_answer\nq,mine,older\n"), ".csv"))

    assert rows[0][:4] == ["question", "original_original_Answer", "original_answer", "answer"]
    assert rows[1][:4] == ["q", "mine", "older", "yes"]


def test_each_of_two_columns_called_answer_is_renamed(save):
    path, new = save("text,answer,answer\nq,x,y\n"), ["original_answer", "original_original_answer"]

    assert csv_rows(relabel(path, ".csv"))[0][1:4] == [*new, "answer"]
    assert list(renamed_columns(open_sheet(path, Layout()))) == ["answer", "answer (column 3)"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_an_output_may_be_written_again_but_never_replaced(save, suffix):
    path = save(TABLE)
    before = relabel(path, suffix).read_bytes()

    relabel(path, suffix)
    with pytest.raises(InvalidInput, match="never overwritten"):
        relabel(path, suffix, answer="no")

    assert path.with_name(f"out{suffix}").read_bytes() == before
    assert len(list(path.parent.iterdir())) == 2


def test_a_file_that_changes_meanwhile_is_not_written(save):
    sheet = open_sheet(path := save(TABLE), Layout())
    save(TABLE.replace("two", "three"))

    with pytest.raises(InvalidInput, match="has changed"):
        write_table(path.with_name("out.csv"), labelled_table(sheet, []))
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a,b\n1,2\n", "in.csv", "no column for the input"),
        ('{"a": 1}\n{"a": 2}\n', "in.jsonl", "no column for the input"),
        ("id,text\n", "in.csv", "holds no rows"),
        ('id,text\n1,"open\n', "in.csv", "a quote is not closed"),
        ("id,text\n1,fine\n" + 'a","b\n' * 100, "in.csv", "a quote is not closed"),
        (b"\x1f\x8b\x08\x00", "in.csv", "is compressed"),
    ],
)
def test_a_fault_of_the_whole_file_is_refused(save, content, name, message):
    with pytest.raises(InvalidInput, match=f"{name}: .*{message}"):
        open_sheet(save(content, name), Layout())


@pytest.mark.parametrize(
    "content",
    [
        '[\n{"text": "a"},\n{"text": "b"}\n]',
        '{"rows": [\n{"text": "a"},\n{"text": "b"}\n]}',
        '{"text": ["a", "b"]}',
    ],
)
def test_one_json_document_is_not_taken_for_lines(save, content):
    assert [row.asked["input"] for row in open_sheet(save(content, "in.json"), Layout())] == ["a", "b"]


def test_what_a_workbook_cannot_hold_is_refused():
    check_format(".csv", Size(2**20, 2, 40_000))
    for size in (Size(2**20, 2), Size(1, 2, 40_000)):
        with pytest.raises(InvalidInput, match="write CSV instead"):
            check_format(".xlsx", size)


def test_a_long_cell_is_never_cut_short(tmp_path):
    row = {"text": "a", "meta": {"notes": "x" * 40_000}}

    with pytest.raises(InvalidInput, match="32,767 characters in a cell"):
        check_format(".xlsx", open_sheet([row], Layout()).size)
    with pytest.raises(InvalidInput, match="32,767 characters in a cell"):
        write_table(tmp_path / "out.xlsx", Table({"meta": {dict}}, [row], {}))
    assert list(tmp_path.iterdir()) == []
