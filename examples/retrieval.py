"""Sample the two prompts of a small retrieval system, with no server.

    python examples/retrieval.py

The system is ordinary Python: a model writes a search query, the best note is looked up, and the model
answers from it. It calls the OpenAI-compatible server at CHAT_URL, by default `textual-bayes surrogate`.
The notes and questions were written for this project by a language model.
"""

import os
import re

import httpx

from textual_bayes import Sampler

CHAT_URL = os.environ.get("CHAT_URL", "http://127.0.0.1:8001/v1")
CHAT_MODEL = os.environ.get("CHAT_MODEL", "local")

NOTES = [
    "The library opens at nine on weekdays.",
    "Bicycles are parked behind the east gate.",
    "The canteen serves fish on Fridays.",
    "Lost keys are kept at the reception desk.",
    "The printer is in room twelve.",
]
EXAMPLES = [
    {"input": "When does the library open?", "target": "nine"},
    {"input": "Where do bicycles go?", "target": "east gate"},
    {"input": "What does the canteen serve on Fridays?", "target": "fish"},
    {"input": "Where are lost keys kept?", "target": "reception"},
]


def chat(prompt, text):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    body = {"model": CHAT_MODEL, "messages": messages, "max_tokens": 16, "temperature": 0}
    reply = httpx.post(f"{CHAT_URL}/chat/completions", json=body, timeout=300).raise_for_status()
    return reply.json()["choices"][0]["message"]["content"]


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def system(prompts, question):
    query = words(chat(prompts["query"], question))
    note = max(NOTES, key=lambda note: len(words(note) & query))
    return chat(prompts["answer"], f"Note: {note}\n\n{question}")


def score(answer, example):
    return float(example["target"] in answer.lower())


def main(steps=8):
    constraints = {
        "query": "Tell the assistant to turn a question into a few search words. One short sentence.",
        "answer": "Tell the assistant to answer from a note in a few words. One short sentence.",
    }
    options = {"chains": 2, "warmup": 0, "steps": steps, "beta": 1, "moves": {"regrow": 1}}
    with Sampler(system, constraints, EXAMPLES, score=score, sampler=options, threads=4) as sampler:
        sampler.run(lambda step: print(step.chain, step.step, step.record.outcome, step.prompts))
        prediction = sampler.predict("Where is the printer?")
    print(f"{prediction.answer} (agreement {prediction.agreement:.0%})")
    return prediction


if __name__ == "__main__":
    main()
