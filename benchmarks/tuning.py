"""Compare settings of a plain vote, from a pool of prior draws that is scored once on training rows.

    python -m benchmarks.tuning FOLDER

FOLDER holds sentiment/, trec/ and triviaqa/, each with train.jsonl. Run it again after an interruption and it
goes on where it stopped.
"""

from contextlib import closing
from pathlib import Path

import numpy as np
from scipy.special import softmax

from benchmarks.running import append_line, data_folder, read_lines, run_parts, table
from benchmarks.tasks import SENTIMENT, TRAINING_ROWS, TREC, TRIVIAQA
from tests.support.loop import sync
from textual_bayes.calibration.fitting import AGREEMENT_VARIANCE, fit_curve
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.polling import Rule, is_clear
from textual_bayes.ensemble.systems import Opening, score_choices
from textual_bayes.errors import require
from textual_bayes.sampler.likelihood import Direct
from textual_bayes.sampler.prior import Prior
from textual_bayes.sampler.state import Prompt
from textual_bayes.surrogate.embedded.loading import load_engine
from textual_bayes.task.definition import SYSTEM, Parameter, Task, answer_prefill

RUNS = Path(__file__).parent / "runs" / "tuning"
TASKS = (SENTIMENT, TREC, TRIVIAQA)
SIZES = {"sentiment": (24, 128), "trec": (40, 200), "triviaqa": (20, 96)}
"""The prompts and the training rows of each task's pool. Each takes about 20 minutes of one core."""

SPLITS = 150
RULE = Rule()
TEMPERATURE = 0.3
BETAS = (0, 0.25, 0.5, 1, 2)
SLOPE_VARIANCES = (1, 4, 16)
LABELS = (4, 24, 64)


def load_pool(task):
    return read_lines(RUNS / f"{task.name}.jsonl")


def score_pool(task, data):
    (size, rows), done = SIZES[task.name], len(load_pool(task))
    if done >= size:
        return
    examples = task.examples(data, rows)
    with closing(load_engine(task.model)) as engine:
        keys = [Key((0, index)) for index in range(2 * size)]
        draws = sync(Prior(engine, task.job["constraints"]).sample(keys))
        for prompt in [each for each in draws if isinstance(each, Prompt)][done:size]:
            scores = sync(score_prompts(engine, task, {SYSTEM: prompt.text}, examples))
            append_line(RUNS / f"{task.name}.jsonl", {"prompt": prompt.text, **scores})


async def score_prompts(engine, task, prompts, examples):
    """Returns each row's log-likelihood, and for a task with choices the log-probability of each."""
    if not (choices := tuple(task.job.get("choices", ()))):
        return {"targets": await Direct(Task(), engine)(Key((0,)), Parameter(prompts), examples)}
    asking = Task("choice", choices)
    openings = [Opening(asking.chat(prompts, example.question), answer_prefill()) for example in examples]
    scored = require(await score_choices(engine, choices, openings))
    return {
        "targets": [each[example.targets[0]] for each, example in zip(scored, examples, strict=True)],
        "choices": [list(each.values()) for each in scored],
    }


def ensembles(pool, beta):
    """Yields the drawn prompts and the unseen rows of each split, which are the same for every setting."""
    fits, random = np.array([each["targets"] for each in pool]), np.random.default_rng(0)
    for _ in range(SPLITS):
        seen, unseen = np.split(random.permutation(fits.shape[1]), [TRAINING_ROWS])
        weights = softmax(beta * fits[:, seen].sum(axis=1))
        yield np.searchsorted(weights.cumsum()[:-1], random.random(RULE.samples)), unseen


def log_loss(pool, beta):
    chances = np.exp([each["targets"] for each in pool])
    splits = ensembles(pool, beta)
    return np.mean([-np.log(chances[drawn][:, unseen].mean(axis=0)).mean() for drawn, unseen in splits])


def brier_under(pool, labels, slope_variance):
    """Returns the Brier score under this prior variance of the curve's slope. The intercept keeps its own."""
    chances, variance = (
        np.exp([each["choices"] for each in pool]),
        np.array([slope_variance, AGREEMENT_VARIANCE]),
    )
    scores = [
        mark(chances[drawn][:, unseen].mean(axis=0), labels[unseen], len(unseen) // 2, variance)[1]
        for drawn, unseen in ensembles(pool, 1)
    ]
    return np.mean(scores)


def against_one_prompt(pool, labels, scored):
    """Returns the accuracy and the Brier score of an ensemble, and then those of the likeliest prompt."""
    fits, logprobs = (np.array([each[field] for each in pool]) for field in ("targets", "choices"))
    random, figures = np.random.default_rng(0), []
    part = min((len(labels) - scored) // 2, len(labels) // 3)
    for _ in range(SPLITS):
        order = random.permutation(len(labels))
        totals, asked = fits[:, order[:scored]].sum(axis=1), order[-2 * part :]
        ensemble = random.choice(len(pool), RULE.samples, p=softmax(totals))
        for prompts in (ensemble, [totals.argmax()] * RULE.samples):
            figures.append(mark(poll(random, logprobs[prompts][:, asked]), labels[asked], part))
    return np.reshape(figures, (SPLITS, 2, 2)).mean(axis=0)


def poll(random, logprobs):
    """Returns each row's shares by choice, in a vote that stops early."""
    drawn = (logprobs + TEMPERATURE * random.gumbel(size=logprobs.shape)).argmax(axis=-1)
    ballots = np.eye(logprobs.shape[-1])[drawn]
    return np.array([ballots[: answers_drawn(votes), row].mean(axis=0) for row, votes in enumerate(drawn.T)])


def answers_drawn(votes):
    ballots, ends = [{str(vote): 1.0} for vote in votes], [wave.stop for wave in RULE.waves()]
    return next(
        (end for end in ends if end < len(votes) and is_clear(ballots[:end], len(votes) - end)), len(votes)
    )


def mark(shares, labels, calibrating, variance=AGREEMENT_VARIANCE):
    """Returns the accuracy and the Brier score on the later rows, once the first ones have calibrated."""
    agreement, correct = shares.max(axis=1), (shares.argmax(axis=1) == labels).astype(float)
    curve = fit_curve(agreement[:calibrating], correct[:calibrating], variance)
    confidence = np.interp(agreement[calibrating:], curve.agreement, curve.confidence)
    return correct[calibrating:].mean(), ((confidence - correct[calibrating:]) ** 2).mean()


def main():
    data = data_folder(__doc__)
    run_parts([(score_pool, task, data) for task in reversed(TASKS)])

    losses = [[task.name, *(f"{log_loss(load_pool(task), beta):.3f}" for beta in BETAS)] for task in TASKS]
    slopes, compared = [], []
    for task in (SENTIMENT, TREC):
        pool, examples = load_pool(task), task.examples(data, SIZES[task.name][1])
        labels = np.array([task.job["choices"].index(each.targets[0]) for each in examples])
        slopes.append([task.name, *(f"{brier_under(pool, labels, each):.4f}" for each in SLOPE_VARIANCES)])
        for scored in LABELS:
            pairs = ("{:.3f} / {:.3f}".format(*each) for each in against_one_prompt(pool, labels, scored).T)
            compared.append([task.name, str(scored), *pairs])
    print(table(["Task", "Scored rows", "Accuracy", "Brier score"], compared))
    print(table(["Log loss at β", *map(str, BETAS)], losses))
    print(table(["Brier score at a slope variance of", *map(str, SLOPE_VARIANCES)], slopes))


if __name__ == "__main__":
    main()
