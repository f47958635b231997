import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from textual_bayes.ensemble.normalise import normalise
from textual_bayes.ensemble.reading import read_answer
from textual_bayes.task import Task

NUMBER, TEXT = Task("number"), Task("text")
LETTERS = Task("choice", ("A", "B", "C"))
RATINGS = Task("choice", ("good", "very good", "bad"))


@pytest.mark.parametrize(
    ("task", "reply", "answer"),
    [
        (NUMBER, "<think>Answer: 5</think>Answer: 4", "4"),
        (NUMBER, "Answer: 5</think>Answer: 4", "4"),
        (NUMBER, "<think>Answer: 5", None),
        (NUMBER, "**Answer:** 1,234", "1234"),
        (NUMBER, "Answer: -5", "-5"),
        (NUMBER, "Answer: −5", "-5"),
        (NUMBER, "Answer: 3\nNo, wait.\nAnswer: 4", "4"),
        (NUMBER, "Final answer: $\\boxed{12}$.", "12"),
        (NUMBER, "Answer: \\frac{1}{2}", "1/2"),
        (NUMBER, "Answer: 5 + 3 = 8 apples", "8"),
        (NUMBER, "Answer: $1,200.50", "1200.50"),
        (NUMBER, "Answer:\n\n42", "42"),
        (NUMBER, "Two and two.\nThat makes 4.", "4"),
        (NUMBER, "Answer: 3 or 4", None),
        (NUMBER, "Answer: 1/0", None),
        (NUMBER, "Answer: many", None),
        (TEXT, "Answer: \\frac{1}{2}", "\\frac{1}{2}"),
        (TEXT, '**Answer: "Paris".**', "Paris"),
        (TEXT, "**Answer**: C++\nI hope that helps.", "C++"),
        (TEXT, "Answer: (a) or (b)", "(a) or (b)"),
        (TEXT, "answer：北京。", "北京"),
        (TEXT, "Answer:", None),
        (TEXT, "", None),
        (LETTERS, "Answer: A", "A"),
        (LETTERS, "Answer: (b)", "B"),
        (LETTERS, "Answer: B) a larger moon", "B"),
        (LETTERS, "Answer: A guess would be unwise", None),
        (LETTERS, "Answer: A or B", None),
        (RATINGS, "Answer: Very Good!", "very good"),
        (RATINGS, "On balance it is very good", "very good"),
        (RATINGS, "Answer: not good", None),
        (RATINGS, "Answer: goodness knows", None),
    ],
)
def test_reading(task, reply, answer):
    assert read_answer(reply, task) == answer


@pytest.mark.parametrize(
    ("answer_type", "groups"),
    [
        ("text", [["(3.14)", "3.14"], ["314"], ["-5"], ["5"], [".5"], ["007"], ["7"]]),
        (
            "text",
            [
                ["北京", "北京。"],
                ["上海"],
                ["The  Hague", "hague"],
                ["A"],
                ["C"],
                ["C++"],
                ["C#"],
                ["2²"],
                ["22"],
            ],
        ),
        (
            "number",
            [["1,000", "1000.0", "1e3", "１０００"], ["0.5", "1/2", "\\frac{1}{2}"], ["-0.5"], ["007", "7"]],
        ),
    ],
)
def test_which_spellings_are_one_answer(answer_type, groups):
    keys = [{normalise(text, answer_type) for text in group} for group in groups]

    assert [len(group) for group in keys] == [1] * len(groups)
    assert len(set.union(*keys)) == len(groups)


@settings(derandomize=True, database=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*"019٠٣.,/-e*_()$\\{}= \nAB", "Answer:", "\\frac", "9" * 5000])).map("".join)
)
def test_any_reply_is_read_or_unreadable(reply):
    assert read_answer(reply, LETTERS) in (None, "A", "B", "C")
    for task in (NUMBER, TEXT):
        answer = read_answer(reply, task)
        assert answer is None or normalise(answer, task.answer_type)
