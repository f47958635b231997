"""Weighing the saved scores, and writing the page."""

import json
from unittest.mock import patch

import numpy as np
from scipy.special import softmax

from benchmarks import tasks
from benchmarks.confidence.runs import SAMPLES
from benchmarks.running import table
from benchmarks.tuning import mixes, pools
from textual_bayes.ensemble import curves

SPLITS = 150
ANSWERS = 10
BETAS = (0, 0.25, 0.5, 1, 2)
SLOPE_VARIANCES = (1, 4, 16)

INTRODUCTION = f"""\
# Results on the defaults

`python -m benchmarks.tuning FOLDER` writes this page, from training rows alone. The tasks and models are
those of [the results on confidence](results-confidence.md), and [Results](results.md#the-defaults) says what
was chosen. Log loss is that of the target under the ensemble's averaged probability, on unseen rows.

## β

A pool of prior draws is scored once on a task's training rows. In each of {SPLITS} random splits,
{tasks.TRAINING_ROWS} rows weigh the pool, and {ANSWERS} prompts are drawn by those weights. So this is what
perfect mixing would give, within the pool. Half of the other rows calibrate the Brier score, and half measure
it. Free text has only a log loss.
"""

SLOPE = """\
## The calibrator's prior

The calibrated Brier score at β = 1, by the variance of the prior on the curve's slope.
"""

MOVES = f"""\
## Moves

One job for each mix, with seed 0 and the default lengths, on {tasks.TRAINING_ROWS} rows. R-hat is the worse
of the two traces, and ESS the smaller. The log loss is of {SAMPLES} samples, on the pool's other rows.
"""


def write_page(runs, page):
    pooled = {task.name: pools.load_pool(task, runs) for task in tasks.TASKS}
    betas = [
        [
            f"{name} ({len(pool)} prompts, {len(pool[0]['targets'])} rows)",
            f"{beta:g}",
            *_show(_weigh(pool, beta)),
        ]
        for name, pool in pooled.items()
        for beta in BETAS
    ]
    slopes = [
        [name, *(_brier_under(variance, pool) for variance in SLOPE_VARIANCES)]
        for name, pool in pooled.items()
        if "choices" in pool[0]
    ]
    moves = [_mix_row(task, mix, runs) for task in tasks.TASKS for mix in mixes.MIXES]
    weights = [
        [name, *(", ".join(f"`{move}` {weight}" for move, weight in phase.items()) for phase in mix.values())]
        for name, mix in mixes.MIXES.items()
    ]
    parts = [
        INTRODUCTION,
        table(["Task", "β", "Effective prompts", "Log loss", "Accuracy", "Calibrated Brier"], betas),
        SLOPE,
        table(["Task", *map(str, SLOPE_VARIANCES)], slopes),
        MOVES,
        table(["Mix", "Warm-up", "Kept steps"], weights),
        table(["Task", "Mix", "R-hat", "ESS", "Distinct prompts", "Log loss", "Surrogate tokens"], moves),
    ]
    page.write_text("\n".join(parts), encoding="utf-8")


def _weigh(pool, beta):
    """The mean figures over the splits, which are the same for every setting."""
    fits, random, figures = np.array([each["targets"] for each in pool]), np.random.default_rng(0), []
    choices = np.array([each.get("choices", []) for each in pool])
    for _ in range(SPLITS):
        seen, unseen = np.split(random.permutation(fits.shape[1]), [tasks.TRAINING_ROWS])
        weights = softmax(beta * fits[:, seen].sum(axis=1))
        drawn = np.searchsorted(weights.cumsum()[:-1], random.random(ANSWERS))
        chances = np.exp(fits[drawn][:, unseen]).mean(axis=0)
        votes = _votes(np.exp(choices[drawn][:, unseen]).mean(axis=0), chances) if choices.size else []
        figures.append([1 / (weights @ weights), -np.log(chances).mean(), *votes])
    return np.mean(figures, axis=0)


def _votes(probabilities, of_target):
    """The accuracy and the calibrated Brier score."""
    agreement, half = probabilities.max(axis=1), len(of_target) // 2
    correct = np.isclose(agreement, of_target).astype(float)
    curve = curves.fit_curve(agreement[:half], correct[:half])
    confidence = np.interp(agreement[half:], curve.agreement, curve.confidence)
    return correct.mean(), ((confidence - correct[half:]) ** 2).mean()


def _brier_under(variance, pool):
    with patch.object(curves, "_PRIOR_VARIANCE", np.array([variance, curves._PRIOR_VARIANCE[1]])):
        return f"{_weigh(pool, 1)[-1]:.4f}"


def _mix_row(task, mix, runs):
    saved = json.loads(mixes.saved_at(task, mix, runs).read_text(encoding="utf-8"))
    diagnostics, used = saved["job"]["diagnostics"], saved["job"]["usage"]["surrogate"]
    chances = np.exp([each["targets"] for each in saved["ensemble"]]).mean(axis=0)
    return [
        task.name,
        mix,
        f"{max(filter(None, diagnostics['r_hat'].values())):.1f}",
        f"{min(filter(None, diagnostics['ess'].values())):.0f}",
        str(diagnostics["distinct_prompts"]),
        f"{-np.log(chances).mean():.3f}",
        f"{used['input_tokens'] + used['output_tokens']:,}",
    ]


def _show(figures):
    return [f"{figures[0]:.1f}", *(f"{each:.3f}" for each in figures[1:]), *[""] * (4 - len(figures))]
