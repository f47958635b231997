"""The tables of the convergence benchmark, from whatever has been run."""

import math

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import softmax

from benchmarks.running import read_lines, table

SCALARS = ("log_likelihood", "length")
RESAMPLES = 2000


def report(runs, checked):
    return "\n".join([_verdicts(runs), _unseen(runs), _importance(checked), _efficiency(checked)])


def _pair(values, digits):
    return " / ".join("none" if values[name] is None else f"{values[name]:.{digits}f}" for name in SCALARS)


def _verdicts(runs):
    rows = []
    for run in runs:
        result, job = run.result, run.result["job"]
        found = job["diagnostics"]
        rows.append(
            [
                run.name,
                f"{job['beta']:g} × {len(result['scored'])}",
                str(result["demonstrations"]),
                str(job["config"]["sampler"]["steps"]),
                f"{found['acceptance']['redraw']['rate']:.0%}",
                _pair(found["r_hat"], 2),
                _pair(found["ess"], 0),
                f"{result['tokens']:,}",
                f"`{found['verdict']}`",
            ]
        )
    headers = ["Run", "β × rows", "Demonstrations", "Steps", "Accepted", "R-hat", "ESS", "Tokens", "Verdict"]
    return table(headers, rows)


def _unseen(runs):
    """Sets prior draws beside the same draws as the chains kept them, and as the posterior weighs them."""
    random, gains = np.random.default_rng(0), {}
    for run in runs:
        if not (lines := read_lines(run.folder / "unseen.jsonl")):
            continue
        seen, unseen, held = (np.array([line[name] for line in lines]) for name in ("seen", "unseen", "held"))
        # The first row of `picks` is the draws themselves, and the others are the bootstrap's.
        picks = np.vstack([np.arange(len(lines)), random.integers(len(lines), size=(RESAMPLES, len(lines)))])
        gains[run.name] = [
            np.average(unseen[picks], 1, weights[picks] + 1e-12) - unseen[picks].mean(1)
            for weights in (held, softmax(run.result["job"]["beta"] * seen))
        ]
    if gains:
        gains["Mean"] = np.mean(list(gains.values()), axis=0)
    rows = [[name, *map(_interval, own)] for name, own in gains.items()]
    return table(["Run", "Gain as kept", "Gain as weighed"], rows)


def _interval(values):
    return "{:.3f} [{:.3f}, {:.3f}]".format(values[0], *np.percentile(values[1:], [2.5, 97.5]))


def _importance(run):
    if not (draws := [draw for batch in read_lines(run.folder / "prior.jsonl") for draw in batch]):
        return ""
    result, rows = run.result, []
    weights = softmax([result["job"]["beta"] * draw["log_likelihood"] for draw in draws])
    kept = [step for step in result["steps"] if not step["warmup"]]
    for name in SCALARS:
        values = np.array([draw[name] for draw in draws])
        mean = weights @ values
        error = math.sqrt(weights**2 @ (values - mean) ** 2)
        chains = np.array([step[name] for step in kept]).reshape(
            result["job"]["config"]["sampler"]["chains"], -1
        )
        own = float(array_stats.mcse(chains))
        rows.append(
            [
                name,
                f"{values.mean():.2f}",
                f"{mean:.2f} ± {error:.2f}",
                f"{chains.mean():.2f} ± {own:.2f}",
                f"{abs(chains.mean() - mean) / math.hypot(error, own):.1f}",
            ]
        )
    headers = ["Mean of", "Prior", f"{len(draws)} weighted draws", "Chains", "Gap in standard errors"]
    return table(headers, rows)


def _efficiency(run):
    if not (run.result and (released := run.as_released().result)):
        return ""
    rows = []
    for name, result in (("Version 0.2's", run.result), ("Version 0.1's", released)):
        found = result["job"]["diagnostics"]
        rates = {each: found["ess"][each] and found["ess"][each] / result["tokens"] * 1e5 for each in SCALARS}
        figures = [_pair(found["r_hat"], 2), _pair(found["ess"], 1), f"{result['tokens']:,}", _pair(rates, 1)]
        rows.append([name, *figures])
    return table(["Defaults", "R-hat", "ESS", "Tokens", "ESS in 100,000 tokens"], rows)
