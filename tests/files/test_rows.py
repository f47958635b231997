"""Chat rows, DataFrames and lists of dicts."""

import json

import numpy as np
import pandas
import pytest

from textual_bayes import read_examples
from textual_bayes.errors import InvalidInput


def chat(*turns, **others):
    return {"messages": [{"role": role, "content": content} for role, content in turns], **others}


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    "row",
    [
        chat(("user", "Why?"), ("assistant", "So.")),
        chat(("user", [{"type": "text", "text": "Why?"}]), ("assistant", "So."), text="unused"),
        chat(("user", "Why?"), label="So."),
        {"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]},
        {"prompt": [{"role": "user", "content": "Why?"}], "completion": "So."},
        {"prompt": chat(("user", "Why?"))["messages"], "completion": chat(("assistant", "So."))["messages"]},
    ],
)
def test_chat_rows(read, row):
    assert read("a.jsonl", lines(row)) == [{"input": "Why?", "target": "So."}]


def test_a_system_message_is_the_prompt_if_all_rows_share_it(read, notices):
    rows = [chat(("system", "Be brief."), ("user", question), ("assistant", "So.")) for question in "ab"]
    assert read("a.jsonl", lines(*rows)) == [{"input": question, "target": "So."} for question in "ab"]
    assert "'Be brief.' is on every row" in notices[0]


def test_other_earlier_messages_are_context(read):
    first = chat(("system", "A passage."), ("user", "Why?"), ("assistant", "So."), passage="Its title.")
    second = chat(("user", "Hi"), ("assistant", "Hello"), ("user", "Why?"), ("assistant", "So."))
    contexts = [each["context"] for each in read("a.jsonl", lines(first, second))]
    assert contexts == ["Its title.\n\nA passage.", "user: Hi\n\nassistant: Hello"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (chat(("user", "a"), ("tool", "b")), "line 2: message 2 needs the role"),
        (chat(("user", [{"type": "image_url"}]), ("assistant", "b")), "line 2: message 1 must hold text"),
        (chat(("assistant", "b")), "line 2: the chat must end with a user's message"),
        (chat(("user", "a")), "line 2: no column for the target"),
    ],
)
def test_a_chat_that_is_no_example_is_named(read, row, message):
    with pytest.raises(InvalidInput, match=message):
        read("a.jsonl", lines(chat(("user", "a"), ("assistant", "b")), row))


def test_a_data_frame():
    frame = pandas.DataFrame(
        {
            "Question": ["a", "b", None],
            "Passage": ["p", np.nan, pandas.NA],
            "Answer": [np.array(["x", "y"]), np.int64(7), None],
        }
    )
    assert read_examples(frame) == [
        {"input": "a", "context": "p", "target": ["x", "y"]},
        {"input": "b", "target": "7"},
    ]


def test_a_gap_in_a_frame_does_not_retype_its_labels():
    frame = pandas.DataFrame({"passage": ["p", None], "text": ["a", None], "label": [1, None]})
    assert read_examples(frame.set_index("passage")) == [{"input": "a", "context": "p", "target": "1"}]
    assert read_examples([{"text": "a", "passage": pandas.NA}]) == [{"input": "a"}]
    with pytest.raises(InvalidInput, match="two columns are called 'text'"):
        read_examples(frame[["text", "text"]])


def test_errors_in_python_speak_of_python():
    rows = [{"review": "a", "label": "b"}]
    with pytest.raises(InvalidInput, match=r"row 1: .* name it with read_examples\(input_column=...\)"):
        read_examples(rows)
    with pytest.raises(InvalidInput, match="expected a path, a DataFrame or a list of dicts, not dict"):
        read_examples(rows[0])
    assert read_examples(rows, input_column="review") == [{"input": "a", "target": "b"}]
