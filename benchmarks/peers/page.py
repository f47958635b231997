"""The results page is written from the saved marks."""

import json
import textwrap

import numpy as np

from benchmarks.peers.contests import CONTESTS, FEW_LABELS, MODEL, ROWS_AT_ONCE
from benchmarks.peers.parts import COLUMNS, FEW, Part
from benchmarks.peers.programs import RELEASE
from benchmarks.running import interval, table
from textual_bayes.evaluation import metrics
from textual_bayes.evaluation.metrics import Bootstrap

FAMILIES = {
    "ours": "Textual Bayes",
    "released": "Textual Bayes 0.1",
    "gepa": "GEPA",
    "uqlm": "uqlm",
    "tlm": "TLM",
    "prompt": "One prompt",
    "embeddings": "Embeddings",
}
METHODS = (*FAMILIES, *(family + FEW for family in ("ours", "released", "prompt", "embeddings")))

INTRODUCTION = f"""\
# Results on the peers

`python -m benchmarks.peers FOLDER` writes this page from the marks in `benchmarks/peers/marks`, after it has
run any method that has none. [Results](results.md#the-peers) says what it means.

Every method gets {MODEL.partition("/")[2]}, and the same labels, starting prompt, answer format and
test rows. Nothing is chosen on the test rows. An answer is right if it matches a target after normalisation.
Each figure is from one run. Brackets hold 95% bootstrap intervals over the test rows.

- **Mean risk** is the area under the curve of error against the share answered, so lower is better.
- **Answered** is the largest share of the rows that any threshold answers within that error, in hindsight.
- **Calls** and **tokens** are for one answer. The tokens are those that the model processes, without cached
  prefixes. Rows are asked in batches of {ROWS_AT_ONCE}, with the questions on one passage together, and the
  interval for tokens is over those batches.
- **ECE** is the expected calibration error. Its **floor** is what perfect calibration shows on so few rows.
  Resampling adds noise, so the interval of an ECE leans high, and can lie wholly above it.
- **Gap** is a method's mean risk minus ours on the same rows, so above zero we are better.
"""

METHODS_TEXT = f"""\
## The methods

- **Textual Bayes** is fitted and asked through `Client`. It has its default settings, except that its chains
  are cut short on `xquad_en` to save time.
- **Textual Bayes 0.1** is the code of commit {RELEASE}, on the same engine. It has its defaults, apart from
  the fields that are listed below. A listed schedule, fraction or number of labels is a cut to save time, and
  may understate it. The default schedule is 4 chains, 4 starts, 10 steps of warm-up and 20 more.
- **GEPA** 0.1.4 searches on the first half of the labels until it passes its budget of tokens. That budget is
  a cut to save time, and may understate it. The same small model reflects, with our constraints, and a
  stronger one would serve it better. The best prompt answers as **One prompt** does, calibrated on the other
  half. Where the choices are many, the search grades greedy replies, as a further cut.
- **uqlm** 0.6.7 has `BlackBoxUQ` around an answer at temperature 0, and its Platt calibrator. Where there are
  choices, each reply is drawn from the model's probabilities of them, so none is unreadable, and a row is
  charged the tokens of one scoring. For free text the labels choose between `exact_match` and `cosine_sim`.
  Its NLI scorers are not run.
- **TLM** is Cleanlab's `trustworthy-llm` 0.0.3 at its default quality, with Platt scaling. It scores the
  answers of **One prompt** by having the same small model reflect on them, and it gets no log-probabilities.
  Its reflections are kept short to save time.
- **One prompt** is the starting prompt's probability of each choice, with temperature scaling. For free text
  it is the greedy answer's log-probability, with Platt scaling.
- **Embeddings** is logistic regression on all-MiniLM-L6-v2, with its regularisation `C` chosen by five-fold
  cross-validation. It calls no language model, and it needs choices.

Where a calibrator lists fewer labels than it could have, that is a cut to save time. It changes no answer.
"""


def write_page(data, page):
    sections, settings, missing = [], [], []
    for task in CONTESTS:
        planned = [part for method in METHODS if (part := Part(task, method, data)).is_planned]
        for few in (False, True):
            if not (parts := [part for part in planned if part.has_few_labels == few]):
                continue
            title = f"{task}, with {FEW_LABELS if few else len(parts[0].labels)} labels"
            if names := [FAMILIES[part.family] for part in parts if not part.marks]:
                missing.append([title, ", ".join(names)])
            if run := [part for part in parts if part.marks]:
                sections += [f"## {title}\n", *_comparison(run)]
                settings += [f"### {title}\n", "".join(map(_settings, run))]
    if missing:
        sections += ["## Not run\n", table(["Task", "Methods"], missing)]
    blocks = [INTRODUCTION, *sections, METHODS_TEXT, "## Settings and the cost of fitting\n", *settings]
    page.write_text("\n".join(blocks), encoding="utf-8")


def _comparison(parts):
    """Returns a table on the test rows that all methods answer, and one on all rows if only some do."""
    contest, counts = parts[0].contest, [len(part.marks["correct"]) for part in parts]
    fewest, most = min(counts), max(counts)
    if fewest == most:
        return [f"Every method answers the same {most} test rows.\n", _table(contest, parts, most)]
    whole = [part for part, count in zip(parts, counts, strict=True) if count == most]
    blocks = [
        f"To save time, the comparison of all methods is on the first {fewest} of the {most} test rows.\n",
        _table(contest, parts, fewest),
    ]
    if len(whole) == 1:
        return blocks
    on_all = [f"These methods answer all {most} test rows.\n", _table(contest, whole, most)]
    # The table with more rows leads, unless it lacks version 0.1.
    return on_all + blocks if "released" in contest.whole else blocks + on_all


def _table(contest, parts, rows):
    headers = ["Accuracy", "Mean risk", f"Answered at {contest.error:.0%}", "Calls", "Tokens"]
    headers += ["ECE", "Floor", "Gap"]
    columns = {part.family: {name: np.array(part.marks[name][:rows]) for name in COLUMNS} for part in parts}
    lines = [
        [FAMILIES[family], *_figures(contest, own, columns.get("ours"))] for family, own in columns.items()
    ]
    return table(["Method", *headers], lines)


def _figures(contest, own, ours):
    correct, score, confidence = own["correct"], own["score"], own["confidence"]
    bootstrap = Bootstrap(len(correct), seed=0)

    def risk(columns, weights):
        return metrics.mean_risk(columns["score"], columns["correct"], weights)

    def answered(weights):
        coverage, error = metrics.risk_coverage(score, correct, weights)
        return np.where(error <= contest.error, coverage, 0).max(axis=-1)

    is_peer = ours is not None and own is not ours
    return [
        _mean(correct, 3),
        interval(bootstrap(lambda weights: risk(own, weights))),
        interval(bootstrap(answered), 2),
        _mean(own["calls"], 1),
        _mean(own["tokens"].reshape(-1, ROWS_AT_ONCE).mean(axis=1), 0),
        interval(bootstrap(lambda weights: metrics.ece(confidence, correct, weights))),
        f"{metrics.noise_floor(confidence, np.random.default_rng(0)):.3f}",
        interval(bootstrap(lambda weights: risk(own, weights) - risk(ours, weights))) if is_peer else "",
    ]


def _mean(values, digits):
    if not np.ptp(values):
        return f"{values[0]:g}"
    return interval(Bootstrap(len(values), seed=0)(lambda weights: metrics.mean(values, weights)), digits)


def _settings(part):
    text = f"- **{FAMILIES[part.family]}** {' '.join(_describe(**part.marks))}"
    return textwrap.fill(text, 120, subsequent_indent="  ", break_on_hyphens=False) + "\n"


def _describe(settings, fit, **_):
    time = f" and {fit['core_seconds']:,} s of one core" if "core_seconds" in fit else ""
    yield f"fits in {fit['tokens']:,} tokens{time}."
    listed = ", ".join(f"`{name}` = {json.dumps(value)}" for name, value in settings.items())
    yield f"It records {listed}." if settings else "It has its default settings."
    for group in ("diagnostics", "calibration"):
        if fit.get(group, {}).get("calibrated") is False:
            yield "It is not calibrated."
        elif summary := fit.get(group, {}).get("summary"):
            yield f'Its summary of the {group} is "{summary.rstrip(".")}".'
