import pytest

from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Columns
from textual_bayes.files.examples import read_examples

CLEAN = [{"input": "1,000+1?", "target": "1001"}, {"input": 'Café "noir"\nor not?', "target": "007"}]
CSV = 'question,answer\n"1,000+1?",1001\n"Café ""noir""\nor not?",007\n'


@pytest.fixture
def read(tmp_path):
    def read(name, content, **columns):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_examples(tmp_path / name, Columns(**columns))

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.encode("utf-16")),
        ("a.csv", CSV.encode("cp1252")),
        ("a.csv", "My export, May\n\n" + CSV + ",\n\n"),
        ("a.csv", 'sep=;\n Text ;LABEL;notes\n1,000+1?;1001\n"Café ""noir""\nor not?";007;odd\n'),
        ("a.tsv", 'input\ttarget\n1,000+1?\t1001\n"Café ""noir""\nor not?"\t007'),
        (
            "a.jsonl",
            '{"input": "1,000+1?", "target": 1001}\n\n'
            '{"Prompt": "Café \\"noir\\"\\nor not?", "output": "007"}',
        ),
        (
            "a.json",
            '[{"input": "1,000+1?", "target": "1001", "id": 1},\n'
            '{"input": "Caf\\u00e9 \\"noir\\"\\nor not?", "target": "007"}]',
        ),
    ],
)
def test_usual_variations_give_the_same_examples(read, name, content):
    assert read(name, content) == CLEAN


def test_cells_are_never_retyped(read):
    targets = ["007", "NA", "None", "1.10"]

    from_csv = read("a.csv", "input,target\n" + "".join(f"x,{target}\n" for target in targets))

    assert [example["target"] for example in from_csv] == targets
    assert read("a.jsonl", '{"input": "x", "target": [1.10, true]}')[0]["target"] == ["1.10", "true"]


def test_columns_can_be_named(read):
    examples = read("a.csv", "text,question,gold\nA passage.,Why?,So.\n", context="text", target="Gold")

    assert examples == [{"input": "Why?", "context": "A passage.", "target": "So."}]


def test_a_stray_quote_in_tsv_is_text(read):
    examples = read("a.tsv", 'input\ttarget\n"Great film\ta\n"Quoted ""well"""\tb\nIt ends"\tc\n')

    assert [example["input"] for example in examples] == ['"Great film', 'Quoted "well"', 'It ends"']


def test_a_row_of_data_is_not_taken_for_the_header(read):
    with pytest.raises(InvalidInput, match="no column for the input among 'message', 'kind'"):
        read("a.csv", "message,kind\nWhere is it?,question\nLove it,praise\n", targets="ignored")


def test_inputs_alone(read):
    assert read("a.txt", "One, two\n\nThree\n", targets="ignored") == [
        {"input": "One, two"},
        {"input": "Three"},
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv: holds no examples"),
        ("a.csv", "input,target\n", "holds no examples"),
        (
            "a.csv",
            "review,stars\nGood,5\n",
            "no column for the input among 'review', 'stars': name it with --input-column",
        ),
        ("a.csv", "text,question,label\na,b,c\n", "the input could be 'text' or 'question'"),
        ("a.csv", "input,target\na,b\nc,d,e\n", "line 3 has 3 cells, and the header 2"),
        ("a.csv", 'input,target\n"a\nb",c\nd,\n', "line 4: the target ('target') is empty"),
        ("a.csv", 'input,target\na,b\n"c,d\ne,f\n', "line 3: a quote is not closed"),
        ("a.csv", "input,target\né,b\n".encode() + b"\xe9,c\n", "line 3 is not valid UTF-8"),
        ("a.jsonl", '{"input": "a", "target": "b"}\n{"input": }\n', "line 2: not valid JSON"),
        (
            "a.json",
            '[{"input": "a", "target": "b"}, {"input": {}, "target": "b"}]',
            "item 2: the input must be text",
        ),
        ("a.json", "[" * 5000, "nested too deeply"),
        ("a.xlsx", b"PK\x03\x04", "save it as CSV"),
    ],
)
def test_what_cannot_be_read_is_named(read, name, content, message):
    with pytest.raises(InvalidInput) as raised:
        read(name, content)

    assert message in str(raised.value)
