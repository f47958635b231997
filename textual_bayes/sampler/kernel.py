"""One Metropolis-Hastings step: a pure function from a key and a state to the next state and a record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from textual_bayes.common.seeds import Key
from textual_bayes.sampler.critic import Critic, Critique
from textual_bayes.sampler.moves import Move, Proposal
from textual_bayes.sampler.prior import Invalid
from textual_bayes.sampler.state import (
    DEMONSTRATIONS,
    FEEDBACK_MOVES,
    PRIOR_MOVES,
    Fit,
    Record,
    State,
    Terms,
    Trial,
)
from textual_bayes.sampler.target import Target, worst_first


@dataclass(frozen=True)
class Kernel:
    """A kernel holds all that a step needs besides its key and the state."""

    target: Target
    critic: Critic
    moves: Sequence[tuple[Move, float]]
    """The moves that a step chooses from, each with its weight."""
    feedback_examples: int = 2
    optimise: bool = False
    """Whether to aim feedback at the worst rows and accept on likelihood alone, as warm-up does."""
    refresh: float = 0.0
    """The share of steps that move no prompt, and run a pipeline again instead."""


async def step(key: Key, state: State, kernel: Kernel) -> tuple[State, Record]:
    """Returns the next state and a record. It is exact, except in warm-up, `hosted` or a mini-batch."""
    target = kernel.target
    if kernel.refresh and key.fold("refresh").random().random() < kernel.refresh:
        return await _refresh(key, state, target)
    [(move, _)] = key.fold("move").random().choices(kernel.moves, [weight for _, weight in kernel.moves])
    name = key.fold("name").random().choice(_parts(target, move))
    if target.is_batched:
        state = replace(state, fit=await target.fresh_fit(key.fold("current"), state))
    if name == DEMONSTRATIONS:
        return await _change_demonstrations(key, state, target)
    rows = _feedback_rows(key.fold("rows"), state, kernel) if move.name in FEEDBACK_MOVES else []

    feedback = await _review(key.fold("forth"), kernel, state, name, rows)
    proposal = await move.propose(key.fold("propose"), target, state, name, feedback.text)
    record = Record(
        move=move.name,
        name=name,
        proposal=proposal.text if isinstance(proposal, Invalid) else proposal.prompt.text,
        outcome="unchanged",
        feedback=feedback.text if rows else None,
        trials=_trials(state.fit, feedback),
    )
    if isinstance(proposal, Invalid):
        return state, replace(record, outcome="invalid", reason=proposal.reason)
    shown = proposal.demonstrations or state.demonstrations
    if proposal.prompt.is_same(state.prompts[name]) and shown == state.demonstrations:
        return state, record

    candidate = State(state.prompts | {name: proposal.prompt}, Fit(proposal.scored), shown)
    terms = Terms()
    if not kernel.optimise:
        # The reverse move needs its own feedback, drawn for the new prompt as the first was for the old.
        reverse = await _review(key.fold("back"), kernel, candidate, name, rows)
        terms = await _terms(move, target, name, state, proposal, reverse)
        record = replace(record, reverse_feedback=reverse.text if rows else None)
    return await _decide(key, target, state, candidate, terms, replace(record, kept_tokens=proposal.kept))


def draw_key(key: Key) -> Key:
    """Returns the key with which a step's `redraw` draws its prompt. The state has no part in that draw."""
    return key.fold("propose").fold("draw")


def _parts(target: Target, move: Move) -> list[str]:
    """Returns the parts that a step may change. A whole redraw of a prompt changes the demonstrations too."""
    is_apart = target.demonstrations.count and move.name not in PRIOR_MOVES
    return [*target.priors, DEMONSTRATIONS] if is_apart or not target.priors else list(target.priors)


async def _change_demonstrations(key: Key, state: State, target: Target) -> tuple[State, Record]:
    """Proposes other demonstrations. The prior is uniform and the move symmetric, so only the fit counts."""
    prior, old = target.demonstrations, state.demonstrations
    new = prior.swap(key.fold("show"), old) if target.priors else prior.sample(key.fold("show"))
    record = Record(
        move="redraw", name=DEMONSTRATIONS, proposal=", ".join(map(str, new)), outcome="unchanged"
    )
    if new == old:
        return state, record
    return await _decide(key, target, state, State(state.prompts, Fit({}), new), Terms(), record)


async def _terms(
    move: Move, target: Target, name: str, state: State, proposal: Proposal, reverse: Critique
) -> Terms:
    old, new = state.prompts[name], proposal.prompt
    return Terms(
        prior=new.log_prior - old.log_prior,
        forward=proposal.log_density,
        reverse=await move.log_density(target.priors[name], new, old, proposal.kept, reverse.text),
        length=move.log_length_factor(old, new),
        choice=proposal.log_choice,
    )


async def _decide(
    key: Key, target: Target, state: State, candidate: State, terms: Terms, record: Record
) -> tuple[State, Record]:
    """Scores the candidate for as long as it can still be accepted, and accepts or rejects it."""
    # Drawing the uniform first tells us what the candidate must score, so that scoring can stop early.
    log_uniform = key.fold("accept").log_uniform()
    needed = state.fit.total + (log_uniform - terms.total) / target.beta

    # Other ids can spell the same text, whose scores the state already holds.
    known = target.parameter(candidate) == target.parameter(state) and not target.is_random
    if known:
        fit = state.fit
    else:
        rows, kept = worst_first(state.fit), target.outputs_before(record.name, state.fit)
        fit = await target.fit(key.fold("fit"), candidate, rows, needed, kept, candidate.fit.rows)

    accepted = fit.total > needed
    return replace(candidate, fit=fit) if accepted else state, replace(
        record,
        outcome="accepted" if accepted else "rejected",
        terms=terms,
        likelihood_gain=target.beta * (fit.total - state.fit.total),
        log_uniform=log_uniform,
        rows_scored=0 if known else len(fit.rows),
    )


async def _refresh(key: Key, state: State, target: Target) -> tuple[State, Record]:
    """Reruns a pipeline under the same prompts, as a fixed first stage would otherwise run only once.

    Given the prompts, the rows are independent, so each rerun is accepted on its own likelihood ratio.
    """
    old, new = state.fit, await target.fit(key.fold("fit"), state, list(state.fit.rows))
    taken = [
        row
        for row in old.rows
        if key.fold("accept", row).log_uniform() < target.beta * (new.rows[row] - old.rows[row])
    ]
    fit = replace(
        old,
        rows=old.rows | {row: new.rows[row] for row in taken},
        outputs=old.outputs | {row: new.outputs[row] for row in taken},
    )
    return replace(state, fit=fit) if taken else state, Record(
        move="refresh",
        name="",
        proposal="",
        outcome="accepted" if taken else "rejected",
        likelihood_gain=target.beta * (fit.total - old.total),
        rows_scored=len(new.rows),
    )


def _feedback_rows(key: Key, state: State, kernel: Kernel) -> list[int]:
    count = kernel.feedback_examples
    if kernel.optimise:
        worst = worst_first(state.fit)[: 3 * count]
        return key.random().sample(worst, min(count, len(worst)))
    # An exact step picks the rows without looking at the state.
    return kernel.target.pick_rows(key, count)


async def _review(key: Key, kernel: Kernel, state: State, name: str, rows: Sequence[int]) -> Critique:
    if not rows:
        return Critique("", {})
    target = kernel.target
    return await kernel.critic.review(
        key, target.parameter(state), name, [target.examples[row] for row in rows]
    )


def _trials(fit: Fit, feedback: Critique) -> tuple[Trial, ...]:
    """Pairs each reviewed row's score with whether its answer was right, for the surrogate's diagnostic."""
    return tuple(
        Trial(fit.rows[row], correct) for row, correct in feedback.correct.items() if row in fit.rows
    )
