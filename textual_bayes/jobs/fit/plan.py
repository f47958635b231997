"""A job's first phase: pin the surrogate, check that everything fits, and settle the last defaults."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from anyio.lowlevel import checkpoint

from textual_bayes.common.seeds import Key
from textual_bayes.common.validation import locate
from textual_bayes.ensemble.filling import value_tokens
from textual_bayes.ensemble.judges import LocalJudge
from textual_bayes.ensemble.systems import ANSWER_TOKENS, SystemInput
from textual_bayes.errors import InvalidInput, ModelError, ModelRefused, ModelUnavailable, require
from textual_bayes.jobs.fallback import probe_fallback
from textual_bayes.jobs.fit.build import ChainBuilder
from textual_bayes.models.chat import Chat, Message
from textual_bayes.models.faults import blames_input
from textual_bayes.sampler.chain import beta_for, draw_prompts, likelihood_noise
from textual_bayes.sampler.prior import AnyPrior, Invalid, PromptStyle
from textual_bayes.sampler.state import Prompt, texts
from textual_bayes.schemas.config import MOST_DEMONSTRATIONS, JobConfig, stage_role
from textual_bayes.serving.build import LOCAL_REPLY_TOKENS, Assembly
from textual_bayes.storage.records import Plan
from textual_bayes.surrogate.interface import ScoreRequest
from textual_bayes.task.answers.base import ANSWER_MARK
from textual_bayes.task.answers.objects import Object
from textual_bayes.task.definition import SYSTEM, Example, Parameter, Stage, Task

PROMPT_TOKENS: dict[PromptStyle, int] = {"line": 64, "paragraph": 256}
LONGEST_LINE = 300
"""An initial prompt with more characters than this calls for the `paragraph` style."""

LEARNED_BETA = 0.5
"""A committee needs samples that differ, and Bayes' rule would leave it one or two."""
LEAST_WEIGHT = 10
"""Where the scored rows are few, β rises until they weigh as much as this many do under Bayes' rule."""
PROBE_ROWS = 2

_TURN_TOKENS = 32
_TEMPLATE_TOKENS = 128
"""Room for what a chat template adds."""


def prepare(
    assembly: Assembly,
    examples: Sequence[Example],
    run: Callable[[Coroutine[Any, Any, Plan]], Plan],
    kept: Plan | None = None,
) -> tuple[Plan, list[str]]:
    """Returns the plan, with the embedding pinned, and a warning if there is none to be had."""
    plan = run(_renew(assembly, kept, examples) if kept else make_plan(assembly, examples))
    try:
        encoder = assembly.models.encoders.current() if assembly.config.is_learned else None
    except ModelUnavailable as error:
        return plan, [f"{error}, so the decider reads only the inputs' character n-grams"]
    return replace(plan, embedding=encoder.info if encoder else None), []


async def make_plan(assembly: Assembly, examples: Sequence[Example]) -> Plan:
    config, options, key = assembly.config, assembly.config.sampler, Key((assembly.config.sampler.seed,))
    plan = await _plan_prompts(assembly)
    await _check_lengths(assembly, plan, examples)
    await _check_judge(assembly)
    await probe_fallback(assembly)

    target = ChainBuilder(assembly, plan).target(examples)
    if config.is_learned or config.prompt:
        # The user's own prompt is plain without any addition.
        given = {SYSTEM: Prompt.fixed("")} if config.prompt else plan.initial_prompts
        [plain] = await draw_prompts(key.fold("plain"), target, 1, given=given)
        plan = replace(
            plan, plain=texts(plain), logprobs=await _probe(assembly, Parameter(texts(plain)), examples)
        )
    if options.beta is None and target.examples and config.is_learned:
        plan = replace(plan, beta=min(1.0, max(plan.beta, LEAST_WEIGHT / len(target.examples))))
    if options.beta is None and target.examples and target.is_random:
        plan = replace(plan, beta=min(plan.beta, beta_for(await likelihood_noise(key.fold("noise"), target))))
    return plan


async def _renew(assembly: Assembly, plan: Plan, examples: Sequence[Example]) -> Plan:
    """Returns an earlier job's plan for a refit's rows and answering model. It asks no prior or critic."""
    if assembly.local_model:
        plan = replace(plan, surrogate=plan.surrogate or await assembly.local_model.info())
        await _check_lengths(assembly, plan, examples)
    await _check_judge(assembly)
    if plan.plain is None:
        return plan
    return replace(plan, logprobs=await _probe(assembly, Parameter(plan.plain), examples))


async def _plan_prompts(assembly: Assembly) -> Plan:
    config, options = assembly.config, assembly.config.sampler
    given = {
        index: stage for index, stage in enumerate(config.stages) if stage.initial_prompt and not stage.fixed
    }
    texts = [(stage.initial_prompt or "").strip() for stage in given.values()]
    is_long = config.has_hosted_prior or any("\n" in text or len(text) > LONGEST_LINE for text in texts)
    style = options.prompt_style or ("paragraph" if is_long else "line")
    info = await assembly.surrogate().info() if _needs_surrogate(assembly) else None
    beta = options.beta or (LEARNED_BETA if config.is_learned else 1.0)
    unlimited = options.max_prompt_tokens or (
        info.max_context if info and not config.has_hosted_prior else 2**30
    )
    builder = ChainBuilder(
        assembly, Plan(info, style, unlimited, beta, {}, demonstrations=config.demonstrations or 0)
    )

    prompts = {
        stage.name: await _adopt(builder.prior(stage), text, f"pipeline[{index}]." if config.pipeline else "")
        for (index, stage), text in zip(given.items(), texts, strict=True)
    }
    # Leave a long initial prompt room to grow.
    lengths = [len(prompt.tokens) + prompt.guessed_tokens for prompt in prompts.values()]
    limit = max([PROMPT_TOKENS[style], *(length * 3 // 2 for length in lengths)])
    return replace(
        builder.plan, max_prompt_tokens=options.max_prompt_tokens or limit, initial_prompts=prompts
    )


def _needs_surrogate(assembly: Assembly) -> bool:
    config = assembly.config
    if assembly.function:  # It stands in for the answering model.
        return not config.has_hosted_prior or config.models.critic.is_local
    return bool(config.surrogate_uses())


async def _probe(assembly: Assembly, plain: Parameter, examples: Sequence[Example]) -> bool:
    """Puts a few rows to a hosted model, and says whether it gives log-probabilities to a learned decider."""
    config = assembly.config
    if assembly.function or config.answer_model.is_local or not examples:
        return False
    rows = ([example for example in examples if example.role != "certify"] or examples)[:PROBE_ROWS]
    key, system = (
        Key((config.sampler.seed, "probe")),
        assembly.system("probabilities" if config.is_learned else None),
    )
    results = await system.run([SystemInput.of(key.fold(each.row), plain, each.question) for each in rows])
    refusals = [each for each in results if isinstance(each, ModelError) and blames_input(each)]
    if config.prompt and len(refusals) == len(results):
        raise InvalidInput(
            f"prompt: {config.answer_model.name} refused it with each of {len(results)} rows "
            f"({refusals[0]}). If its {len(config.prompt):,} characters are too many, shorten it, or use a "
            "model with a longer context"
        )
    answered = [each for each in require([each for each in results if each not in refusals]) if each.answer]
    return bool(answered) and all(reply.logprob is not None for reply in answered)


async def _adopt(prior: AnyPrior, text: str, place: str) -> Prompt:
    try:
        prompt = await prior.adopt(text)
    except ModelRefused as error:
        raise InvalidInput(f"{place}initial_prompt: {error}") from error
    if isinstance(prompt, Invalid):
        raise InvalidInput(f"{place}initial_prompt is not a valid prompt: {prompt.reason}")
    return prompt


async def _check_judge(assembly: Assembly) -> None:
    judge = assembly.pollster().judge
    if isinstance(judge, LocalJudge) and not await judge.is_able():
        model = (await assembly.surrogate().info()).model
        raise InvalidInput(
            f"models.judge: {model} cannot tell right answers from wrong ones in easy cases: "
            "use a larger surrogate, a hosted judge, or none"
        )


async def _check_lengths(assembly: Assembly, plan: Plan, examples: Sequence[Example]) -> None:
    """Refuses a row that is too long for the surrogate, before money is spent. No row is ever cut to fit."""
    if plan.surrogate is None:
        return
    reserved = plan.max_prompt_tokens + _reply_tokens(assembly, plan)
    room = plan.surrogate.max_context - reserved
    for example, chat, prefill in _readings(assembly, examples):
        await checkpoint()  # There may be many rows, and requests share the event loop.
        # No tokenizer makes more tokens than there are bytes, so most rows need no call.
        if _most_tokens(chat, prefill) <= room:
            continue
        [result] = await assembly.surrogate().score([ScoreRequest(messages=chat, prefill=prefill, text="")])
        place = locate(["examples", example.row - 1])
        if isinstance(result, ModelError):
            raise InvalidInput(f"{place} does not fit the surrogate: {result}{_remedy(assembly.config)}")
        if result.context_tokens >= room:
            raise InvalidInput(
                f"{place} is too long: it takes {result.context_tokens:,} tokens, and a prompt and reply "
                f"up to {reserved:,}, but the context holds {plan.surrogate.max_context:,}"
                f"{_remedy(assembly.config)}"
            )


def demonstrations_that_fit(assembly: Assembly, plan: Plan, examples: Sequence[Example]) -> int:
    """Returns how many of the longest shown rows are sure to fit the surrogate beside any other row."""
    sizes = [_most_tokens(chat, prefill) for _, chat, prefill in _readings(assembly, examples)]
    if plan.surrogate is None or not sizes:
        return MOST_DEMONSTRATIONS
    room = plan.surrogate.max_context - plan.max_prompt_tokens - _reply_tokens(assembly, plan) - max(sizes)
    added = [
        len((each.question.text + assembly.task.answer_type.written(each.targets[0])).encode()) + _TURN_TOKENS
        for each in _longest_shown(examples)
    ]
    return sum(total <= room for total in accumulate(added))


def _longest_shown(examples: Sequence[Example]) -> list[Example]:
    return sorted(
        (each for each in examples if each.role == "shown"), key=lambda each: -len(each.question.text)
    )


def _most_tokens(chat: Chat, prefill: str) -> int:
    turns = _TEMPLATE_TOKENS + _TURN_TOKENS * max(0, len(chat) - 2)
    return sum(len(message.content.encode()) for message in chat) + len(prefill.encode()) + turns


def _remedy(config: JobConfig) -> str:
    causes = ["the prompt"] * bool(config.prompt) + ["the demonstrations"] * bool(config.demonstrations)
    if not causes:
        return ""
    other = "a hosted models.answer" if config.answer_model.is_local else "sampler.likelihood 'graded'"
    return f". That counts {' and '.join(causes)}: make that shorter, or use {other}"


def _readings(assembly: Assembly, examples: Sequence[Example]) -> Iterator[tuple[Example, Chat, str]]:
    """Yields each chat and prefill that the surrogate will read, without the parts yet to be written."""
    config, task, stages = assembly.config, assembly.task, _stages_read_locally(assembly)
    prompts = {stage.name: stage.initial_prompt or "" if stage.fixed else "" for stage in config.stages}
    shown = _longest_shown(examples)[: config.demonstrations or 0]
    for example in examples:
        question = replace(example.question, outputs=dict.fromkeys(prompts, ""))
        for stage in stages:
            if stage != task.stages[-1] or config.is_long:
                yield example, task.chat(prompts, question, None if stage == task.stages[-1] else stage), ""
            else:
                longest = task.answer_type.written(max(task.choices or example.targets, key=len))
                yield example, task.chat(prompts, question, None, shown), f"{ANSWER_MARK} {longest}"
        if config.is_long and config.roles["judge"].is_local:
            yield example, (Message("user", "\n\n".join([question.text, *example.targets])),), ""


def _stages_read_locally(assembly: Assembly) -> list[Stage]:
    """Returns the stages whose messages must fit the surrogate's context."""
    if assembly.function:
        return []
    config, (*earlier, last) = assembly.config, assembly.task.stages
    is_scored = config.sampler.likelihood != "graded" and config.is_scored
    local = [stage for stage in earlier if config.roles[stage_role(stage.name)].is_local]
    return [*local, last] if is_scored or config.answer_model.is_local else local


def _answer_tokens(task: Task) -> int:
    """Returns the room that the local model needs to answer, beyond that of a row's own target."""
    if isinstance(answer_type := task.answer_type, Object):
        return max(value_tokens(answer_type, name) for name in answer_type.names)
    return 0 if task.choices else ANSWER_TOKENS


def _reply_tokens(assembly: Assembly, plan: Plan) -> int:
    """Returns the room that the surrogate needs beside a row, for stages' outputs, reasoning and answer."""
    config, quoted = assembly.config, ChainBuilder(assembly, plan).quoted_characters // 3
    model = config.answer_model
    written = (model.max_output_tokens or LOCAL_REPLY_TOKENS) if model.is_local else quoted
    if config.is_long:
        answer = written
    else:
        answer = _answer_tokens(assembly.task) if model.is_local else 0
        answer += written if config.sampler.likelihood == "reasoned" else 0
    return answer + (quoted if len(assembly.task.stages) > 1 else 0)
