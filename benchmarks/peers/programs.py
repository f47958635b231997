"""The methods that are programs of their own: the two versions of Textual Bayes, GEPA, uqlm and TLM.

Each program reads `brief.json` in its part's folder, asks the model over HTTP, and leaves its answers there.
"""

import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.peers import one_prompt
from benchmarks.peers.contests import ROWS_AT_ONCE
from benchmarks.peers.parts import ROOT, RUNS, holding, load, question, save
from benchmarks.peers.route import Constrained, Opened, metered, route
from benchmarks.running import RELEASE, check_out_release, read_lines
from benchmarks.tasks import as_example

PACKAGES = {
    # A later pyarrow refuses the NumPy that uqlm installs.
    "uqlm": ["uqlm==0.6.7", "langchain-openai", "pyarrow==21.0.0"],
    "gepa": ["gepa==0.1.4", "openai"],
    "tlm": ["trustworthy-llm==0.0.3"],
}
SAMPLES = 10
TLM_LABELS = 20
TLM_TOKENS = 12
"""By default TLM asks for a verdict without reasons, which this leaves room for."""


def run_ours(part):
    _run_job(part, ROOT, part.labels, part.contest.ours, score="confidence")


def run_released(part):
    changes = part.contest.released_few if part.has_few_labels else part.contest.released
    labels = part.labels[: part.contest.released_labels]
    _run_job(part, _released_code(), labels, changes, score="agreement")  # That is what it abstains on.


def _run_job(part, code, labels, changes, score):
    with metered(part.folder) as (engine, spent), route(engine, spent=spent) as url:
        job = part.job | changes | {"examples": labels}
        questions = [{"input": row["input"], "context": row.get("context")} for row in part.test]
        _run(part, "client", sys.executable, code, url=url, job=job, batches=_batches(questions))
    fit, answers = load(part.folder / "fit.json"), _answers(part)[: len(part.test)]
    settings = {f"{group}.{name}": each for group, fields in changes.items() for name, each in fields.items()}
    part.save_marks(
        settings | ({} if labels == part.labels else {"labels": len(labels)}),
        fit,
        correct=[part.is_correct(each["answer"], row) for each, row in zip(answers, part.test, strict=True)],
        score=[each[score] for each in answers],
        confidence=[each["confidence"] for each in answers],
        calls=[each["samples"]["used"] for each in answers],
        tokens=[each["tokens"] for each in answers],
    )


def run_gepa(part):
    """GEPA searches on the first half of the labels, and the second half calibrates its prompt."""
    contest, half, python = part.contest, len(part.labels) // 2, install("gepa")
    # Scoring many choices would spend the whole budget on two prompts.
    ask = one_prompt.choose if part.choices and not contest.has_many_choices else one_prompt.write

    def grade(body: dict):
        rows = [part.labels[index] for index in body["rows"]]
        replies = ask(part, engine, [part.chat(body["prompt"], row) for row in rows])
        return [_graded(part, reply, row) for reply, row in zip(replies, rows, strict=True)]

    with metered(part.folder) as (engine, spent):
        if not (part.folder / "fit.json").exists():
            with route(engine, spent=spent, grade=grade) as url:
                rows = {
                    "validation": list(range(contest.gepa_validation)),
                    "training": list(range(contest.gepa_validation, half)),
                }
                _run(part, "gepa", python, ROOT, url=url, job=part.job, budget=contest.gepa_tokens, **rows)
        fit, labels = load(part.folder / "fit.json"), part.labels[half:][: contest.scaling_labels]
        settings, tokens, columns = one_prompt.calibrated(part, fit["prompt"], labels, engine)
    search = {"token budget": contest.gepa_tokens, "validation labels": contest.gepa_validation}
    part.save_marks(search | fit["search"] | settings, {"tokens": fit["tokens"] + tokens}, **columns)


def _graded(part, reply, row):
    targets = as_example(row).targets
    score = part.answer_type.grade(reply["answer"], targets)
    return {
        "question": question(row),
        "reply": reply.get("text", reply["answer"]),
        "score": score,
        "feedback": "Correct." if score == 1 else f"Wrong: the right answer is {targets[0]!r}.",
    }


def run_uqlm(part):
    prompt, labels = part.job["initial_prompt"], part.labels[: part.contest.scaling_labels]
    rows, python = labels + part.test, install("uqlm")
    brief = {
        "system": part.chat(prompt, rows[0])[0].content,
        "batches": _batches(list(map(question, rows))),
        "samples": SAMPLES,
        "answer_tokens": one_prompt.ANSWER_TOKENS,
    }
    if part.choices:
        replies = one_prompt.replies(part, prompt, rows)
        logprobs = {part.chat(prompt, row): each["logprobs"] for row, each in zip(rows, replies, strict=True)}
        with route(Constrained(part.choices, logprobs), spent=lambda: {"tokens": 0}) as url:
            _run(part, "uqlm", python, ROOT, step="generate", url=url, **brief)
    else:
        with metered(part.folder) as (engine, spent), route(Opened(engine), spent=spent) as url:
            _run(part, "uqlm", python, ROOT, step="generate", url=url, **brief)
        replies = _answers(part)[: len(rows)]

    answers = [list(map(part.answer_type.read, each["replies"])) for each in _answers(part)[: len(rows)]]
    keys = [[part.answer_type.key(answer) if answer else "" for answer in each] for each in answers]
    correct = [part.is_correct(each[0], row) for each, row in zip(answers, rows, strict=True)]
    scorers = ["exact_match"] if part.choices else ["exact_match", "cosine_sim"]
    _run(
        part,
        "uqlm",
        python,
        ROOT,
        step="score",
        answers=keys,
        correct=correct[: len(labels)],
        scorers=scorers,
    )

    scored, tokens = load(part.folder / "scores.json"), [each["tokens"] for each in replies]
    part.save_marks(
        {"calibration labels": len(labels), "samples": SAMPLES, "scorer": scored["scorer"]},
        {"tokens": round(sum(tokens[: len(labels)]))},
        correct=correct[len(labels) :],
        score=scored["score"],
        confidence=scored["confidence"],
        calls=[SAMPLES + 1] * len(part.test),
        tokens=tokens[len(labels) :],
    )


def run_tlm(part):
    """TLM reflects on the starting prompt's answers, and the labels scale its score."""
    prompt, labels, python = part.job["initial_prompt"], part.labels[:TLM_LABELS], install("tlm")
    rows = labels + part.test
    replies = one_prompt.replies(part, prompt, rows)
    given = [
        {"messages": list(map(asdict, part.chat(prompt, row))), "answer": reply["answer"]}
        for row, reply in zip(rows, replies, strict=True)
    ]
    with metered(part.folder) as (engine, spent), route(engine, spent=spent) as url:
        brief = {"batches": _batches(given), "choices": part.choices, "reflection_tokens": TLM_TOKENS}
        _run(part, "tlm", python, ROOT, url=url, **brief)

    scored, start = _answers(part)[: len(rows)], len(labels)
    scores, correct = [each["score"] for each in scored], one_prompt.grade(part, replies, rows)
    tokens = [each["tokens"] + reply["tokens"] for each, reply in zip(scored, replies, strict=True)]
    part.save_marks(
        {"calibration labels": start, "longest reflection in tokens": TLM_TOKENS},
        {"tokens": round(sum(tokens[:start]))},
        correct=correct[start:],
        score=scores[start:],
        confidence=one_prompt.platt(scores[:start], correct[:start], scores[start:]),
        calls=[1 + each["draws"] for each in scored[start:]],
        tokens=tokens[start:],
    )


def install(peer):
    """Returns the interpreter of the peer's own environment, which it makes if need be."""
    home = RUNS / "environments" / peer
    with holding(f"install {peer}"):
        if not (home / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            pip = [home / "bin" / "pip", "install", "--quiet", "--no-compile"]
            subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", *PACKAGES[peer]], check=True)
            (home / "ready").touch()
    return home / "bin" / "python"


def _released_code():
    folder = RUNS / RELEASE
    with holding(RELEASE):
        if not (folder / "ready").exists():
            check_out_release(folder)
            (folder / "ready").touch()
    return folder


def _run(part, program, python, code, **brief):
    """Runs a program, which imports `textual_bayes` and `benchmarks` from the folder `code`."""
    save(part.folder / "brief.json", brief)
    command = [python, "-P", Path(__file__).with_name(f"with_{program}.py"), part.folder]
    with (part.folder / "output.txt").open("a") as output:
        subprocess.run(command, check=True, stdout=output, env=os.environ | {"PYTHONPATH": str(code)})


def _batches(items):
    return [items[start : start + ROWS_AT_ONCE] for start in range(0, len(items), ROWS_AT_ONCE)]


def _answers(part):
    return [answer for batch in read_lines(part.folder / "answers.jsonl") for answer in batch]
