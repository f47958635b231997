"""A job's first stage: pin the surrogate, check that everything fits, and settle the last defaults."""

from collections.abc import Sequence
from dataclasses import replace

from textual_bayes.errors import InvalidInput, ModelError, ModelRefused
from textual_bayes.keys import Key
from textual_bayes.runtime.assembly import Assembly
from textual_bayes.sampler.prior import Invalid, Prior, PromptStyle
from textual_bayes.sampler.tempering import beta_for, likelihood_noise
from textual_bayes.storage.records import Plan
from textual_bayes.surrogate.interface import ScoreRequest
from textual_bayes.task import ANSWER_MARK, SYSTEM, Example
from textual_bayes.validation import locate

PROMPT_TOKENS: dict[PromptStyle, int] = {"line": 64, "paragraph": 256}
LONGEST_LINE = 300
"""An initial prompt with more characters than this calls for the `paragraph` style."""

_TEMPLATE_TOKENS = 128
"""Room for what a chat template adds."""


def make_plan(assembly: Assembly, training: Sequence[Example], held_out: Sequence[Example]) -> Plan:
    options = assembly.config.sampler
    plan = _plan_prompts(assembly)
    _check_lengths(assembly, plan, sorted([*training, *held_out], key=lambda example: example.row))

    target = assembly.target(plan, training)
    if options.beta is None and training and target.likelihood.random:
        noise = likelihood_noise(Key((options.seed, "noise")), target)
        return replace(plan, beta=beta_for(noise))
    return plan


def _plan_prompts(assembly: Assembly) -> Plan:
    config, options, surrogate = assembly.config, assembly.config.sampler, assembly.surrogate()
    text = (config.initial_prompt or "").strip()
    style = options.prompt_style or ("paragraph" if "\n" in text or len(text) > LONGEST_LINE else "line")
    limit = options.max_prompt_tokens or PROMPT_TOKENS[style]
    plan = Plan(surrogate.info(), style, limit, options.beta or 1.0, initial_prompts={})
    if not text:
        return plan

    prior = Prior(
        surrogate, config.constraints, style, options.max_prompt_tokens or plan.surrogate.max_context
    )
    try:
        prompt = prior.adopt(text)
    except ModelRefused as error:
        raise InvalidInput(f"initial_prompt: {error}") from error
    if isinstance(prompt, Invalid):
        raise InvalidInput(f"initial_prompt is not a valid prompt: {prompt.reason}")
    # Leave a long initial prompt room to grow.
    limit = options.max_prompt_tokens or max(limit, len(prompt.tokens) * 3 // 2)
    return replace(plan, max_prompt_tokens=limit, initial_prompts={SYSTEM: prompt})


def _check_lengths(assembly: Assembly, plan: Plan, examples: Sequence[Example]) -> None:
    """Find a row that is too long now, before money is spent. No row is ever cut to fit."""
    config = assembly.config
    if config.sampler.likelihood == "graded" and not config.models.answer.is_local:
        return  # The surrogate never reads the rows.
    reserved = plan.max_prompt_tokens + assembly.reply_tokens(plan)
    room = plan.surrogate.max_context - reserved
    for example in examples:
        chat = config.task.chat({SYSTEM: ""}, example.question)
        prefill = f"{ANSWER_MARK} {max(config.choices or example.targets, key=len)}"
        # No tokenizer makes more tokens than there are bytes, so most rows need no call.
        if (
            sum(len(message.content.encode()) for message in chat) + len(prefill.encode()) + _TEMPLATE_TOKENS
            <= room
        ):
            continue
        [result] = assembly.surrogate().score([ScoreRequest(messages=chat, prefill=prefill, text="")])
        place = locate(["examples", example.row - 1])
        if isinstance(result, ModelError):
            raise InvalidInput(f"{place} does not fit the surrogate: {result}")
        if result.context_tokens >= room:
            raise InvalidInput(
                f"{place} is too long: it takes {result.context_tokens:,} tokens, and a prompt and reply "
                f"up to {reserved:,}, but the context holds {plan.surrogate.max_context:,}"
            )
