"""The tasks of the benchmarks: each one's job, and its rows, which are in FOLDER/TASK/{train,test}.jsonl."""

import json
from dataclasses import dataclass

from textual_bayes.task.definition import Example, Question

TRAINING_ROWS = 32
TRAINING_TARGETS = 3
"""TriviaQA lists 15 aliases a row on average, and the likelihood scores each. Grading uses them all."""
MOST_TARGETS = 200


@dataclass(frozen=True)
class Task:
    name: str
    job: dict
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"

    def rows(self, folder, split):
        lines = (folder / self.name / f"{split}.jsonl").read_text(encoding="utf-8").split("\n")
        return [_cut(json.loads(line), MOST_TARGETS) for line in lines if line]

    def training(self, folder, count=TRAINING_ROWS):
        return [_cut(row, TRAINING_TARGETS) for row in self.rows(folder, "train")[:count]]

    def examples(self, folder, count):
        return [as_example(row, number) for number, row in enumerate(self.training(folder, count), start=1)]


def as_example(row, number=1):
    targets = row["target"] if isinstance(row["target"], list) else [row["target"]]
    return Example(number, Question(row["input"], row.get("context")), tuple(dict.fromkeys(targets)))


def _cut(row, targets):
    return row | {"target": row["target"][:targets]} if isinstance(row["target"], list) else row


SENTIMENT = Task(
    "sentiment",
    {
        "constraints": (
            "Tell the assistant to judge whether a review is positive or negative. Short and generic."
        ),
        "initial_prompt": "Classify the sentiment of the review.",
        "choices": ["positive", "negative"],
    },
)
TREC = Task(
    "trec",
    {
        "constraints": (
            "Tell the assistant not to answer the question, but to say what kind of thing its answer "
            "would be. Short and generic."
        ),
        "initial_prompt": "Classify the question by the kind of answer that it asks for.",
        "choices": ["abbreviation", "description", "entity", "human", "location", "number"],
    },
    # The smallest model keeps `benchmarks.tuning` under an hour.
    model="HuggingFaceTB/SmolLM2-135M-Instruct",
)
TRIVIAQA = Task(
    "triviaqa",
    {
        "constraints": (
            "Tell the assistant to answer a trivia question with only a name or a few words. "
            "Short and generic."
        ),
        "initial_prompt": "Answer the trivia question in a few words.",
        # At temperature 1 this small model is almost never right, whatever the prompt.
        "models": {"answer": {"name": "local", "temperature": 0.5}},
    },
)
AG_NEWS = Task(
    "ag_news",
    {
        "constraints": "Tell the assistant to say which topic a news story is about. Short and generic.",
        "initial_prompt": "Classify the news story by its topic.",
        "choices": ["world", "sports", "business", "technology"],
    },
)
XQUAD = Task(
    "xquad_en",
    {
        "constraints": (
            "Tell the assistant to answer a question with only a few words from the passage. "
            "Short and generic."
        ),
        "initial_prompt": "Answer the question with a few words from the passage.",
    },
)
# Its choices are the targets of its training rows.
BANKING77 = Task(
    "banking77",
    {
        "constraints": (
            "Tell the assistant to say what a bank's customer wants from their message. Short and generic."
        ),
        "initial_prompt": "Classify the bank customer's message by its intent.",
    },
)
