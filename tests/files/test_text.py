import csv
import json

import pandas
import pytest

from textual_bayes.errors import InvalidInput

CLEAN = [{"input": "1,000+1?", "target": "1001"}, {"input": 'Café "noir"\nor not?', "target": "007"}]
CSV = 'question,answer\n"1,000+1?",1001\n"Café ""noir""\nor not?",007\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.encode("utf-16")),
        ("a.csv", CSV.encode("cp1252")),
        ("a.csv", "My export, May\n\n" + CSV + ",\n\n"),
        ("a.csv", 'sep=;\n Text ;LABEL;notes\n1,000+1?;1001\n"Café ""noir""\nor not?";007;odd\n'),
        ("a.csv", '"Best" reviews, May\n' + CSV),
        ("a.csv", CSV.replace("1001\n", "1001\n\ufeffquestion,answer\n").replace("\n", "\r")),
        ("a.json", '{"version": 2, "data": ' + json.dumps(CLEAN) + "}"),
        ("a.json", pandas.DataFrame(CLEAN).to_json()),
        ("a.json", pandas.DataFrame(CLEAN).to_json(orient="index")),
        ("a.json", pandas.DataFrame(CLEAN).to_json(orient="split")),
        ("a.json", pandas.DataFrame(CLEAN).to_json(orient="table")),
        ("a.json", json.dumps(pandas.DataFrame(CLEAN).to_dict("list"))),
        ("a.json", json.dumps({"prompt": "Classify", "label": "v1", "questions": CLEAN})),
        ("a.csv", "Input,,Output\n" + pandas.DataFrame(CLEAN).to_csv(index_label="id")),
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
    examples = read(
        "a.csv", "text,question,gold\nA passage.,Why?,So.\n", context_column="text", target_column="Gold"
    )

    assert examples == [{"input": "Why?", "context": "A passage.", "target": "So."}]


def test_a_stray_quote_in_tsv_is_text(read):
    examples = read("a.tsv", 'input\ttarget\n"Great film\ta\n"Quoted ""well"""\tb\nIt ends"\tc\n')

    assert [example["input"] for example in examples] == ['"Great film', 'Quoted "well"', 'It ends"']


@pytest.mark.parametrize(
    "content",
    [
        "message,kind\nWhere is it?,question\nLove it,praise\n",
        ",message,kind\n0,Where is it?,question\n1,Love it,praise\n",
        "message,kind\nWhere is it?,question,new\nWhy?,question\n",
    ],
)
def test_a_row_of_data_does_not_stand_in_for_a_header_that_lacks_a_name(read, content):
    with pytest.raises(InvalidInput, match=r"no column for the input among .*'message', 'kind'"):
        read("a.csv", content, targets="ignored")


def test_a_row_of_data_does_not_supply_the_targets_name(read):
    with pytest.raises(InvalidInput, match="no column for the target among 'text', 'type', 'outcome'"):
        read("a.csv", "text,type,outcome\nwhy,question,answer\nit broke,bug,fix\n")


@pytest.mark.parametrize(
    "content",
    [
        ",text,type\n0,why,question\n1,ok,praise\n",
        ",,text,type\na,b,why,question\na,c,ok,praise\n",
        "id,text,type,outcome\n2,why,question,answer\n3,ok,bug,fix\n",
        "id,text,type,outcome\n\n2,why,question,answer\n\n3,ok,bug,fix\n",
        "text,type,outcome\nwhy,question,answer\nok,bug,fix\n",
        "text,,type\nwhy,x,question\nok,y,bug\n",
        "text,type,\nwhy,question,urgent\nok,bug,\n",
        "sep=,\ntext,type\nwhy,question\nok,text\n",
    ],
)
def test_a_row_of_data_does_not_beat_the_header(read, notices, content):
    assert read("a.csv", content, targets="ignored") == [{"input": "why"}, {"input": "ok"}]
    assert notices == []


def test_an_ordinary_cell_of_several_lines_gets_no_notice(read, notices):
    read("a.csv", 'id,text,label\n1,"Hello, Ann,\n\nit came late, again.\nYours, Bo",a\n')
    assert notices == []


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
        ("a.jsonl", '{"input": "a", "target": "b"}\n{"input": }\n', "line 2: not valid JSON"),
        (
            "a.json",
            '[{"input": "a", "target": "b"}, {"input": {}, "target": "b"}]',
            "item 2: the input must be text",
        ),
        ("a.json", "[" * 5000, "nested too deeply"),
        ("a.csv", "input,Target,target\na,b,c\n", "two columns are called 'Target'"),
        ("a.csv", "My export\nreview;stars\nGood;5\n", "among 'review', 'stars'"),
        ("a.csv", "text,label,\nGood, fast,pos,\n", "line 2 has 4 cells, and the header 3"),
        ("a.json", json.dumps({"train": CLEAN, "test": CLEAN}), "'train' and 'test' could each hold"),
        ("a.xlsx", b"PK\x03\x04", "is damaged"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "is an xls workbook, or has a password: save it as xlsx"),
    ],
)
def test_what_cannot_be_read_is_named(read, name, content, message):
    with pytest.raises(InvalidInput) as raised:
        read(name, content)

    assert message in str(raised.value)


def test_labels_that_differ_in_case_or_spacing_are_one(read, notices):
    labels = ["Not  spam", "spam", "not spam", "SPAM ", "not spam", "spam"]
    examples = read("a.csv", "text,label\n" + "".join(f"x,{label}\n" for label in labels))
    assert [each["target"] for each in examples] == ["not spam", "spam"] * 3
    assert notices == [
        "a.csv: labels that differ only in case or spacing are one: "
        "read 'Not  spam' as 'not spam'; 'SPAM' as 'spam'."
    ]


def test_free_text_keeps_its_case(read, notices):
    targets = ["Co", "CO", *(f"answer {number}" for number in range(30))]
    examples = read("a.csv", "text,label\n" + "".join(f"x,{target}\n" for target in targets))
    assert ([each["target"] for each in examples], notices) == (targets, [])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Prompt,Classify it\n\nid,text,label\n1,"good, but slow",pos\n'),
        ("a.csv", 'Prompt,Classify it\ntext,label\n"good, but slow",pos\n'),
        ("a.csv", 'Prompt,Classify it\nid,text,kind\n1,"good, but slow",pos\n'),
        ("a.csv", 'Exported,2025-01-01\ntext,label\n"good, but slow",pos\n'),
        ("a.csv", "My reviews\n\ntext\ngood, but slow\n"),
        ("a.tsv", "text\ngood, but slow\n"),
        ("a.txt", 'text,label\n"good, but slow",pos\n'),
        ("a.txt", "Title\nid\ttext\n1\tgood, but slow\n"),
        ("a.json", '["good, but slow"]'),
    ],
)
def test_inputs_are_found_without_targets(read, name, content):
    assert read(name, content, targets="ignored") == [{"input": "good, but slow"}]


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("text,target,label\na,Climate,against\n", "the target is 'target', and 'label' is not read"),
        (
            "instruction,input,output\nTranslate,cat,chat\n",
            "the input is 'input', and 'instruction' is not read",
        ),
        (
            'text\tlabel\tnote\n"Great\tpos\nsize 5"\tneg\tn\n',
            "line 2: a quoted cell holds several lines that look like rows",
        ),
        ('label,text\na,"Great\nb,ok\nc,size 15"\n', "line 2: a quoted cell holds several lines"),
        (
            "Orders\nMay,2024\ntext,label\nGood,a\n",
            "row 3 was read as the header, so the 2 rows above it were left out: 'Orders / May 2024'",
        ),
    ],
)
def test_a_doubtful_reading_gets_a_notice(read, notices, content, notice):
    assert len(read("a.csv", content)) == 1
    assert notices[0].startswith(f"a.csv: {notice}")


def test_a_very_long_line_is_one_input(read):
    csv.field_size_limit(131_072)  # Its default, which reading another file may have raised.

    assert read("long.txt", "a" * 140_000 + "\nb\n", targets="ignored") == [
        {"input": "a" * 140_000},
        {"input": "b"},
    ]
