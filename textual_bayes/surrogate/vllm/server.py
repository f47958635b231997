"""What a vLLM server serves, and which of its routes can be trusted."""

import hashlib
import json
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from textual_bayes.errors import ModelError, ModelRefused
from textual_bayes.models.chat import Message
from textual_bayes.models.http import Endpoint
from textual_bayes.surrogate.interface import UNSTATED_CONTEXT, Request, SurrogateInfo
from textual_bayes.surrogate.vllm.routes import Logprobs, Routes
from textual_bayes.surrogate.vllm.tokens import PROBE, RemoteTokenizer
from textual_bayes.surrogate.vllm.watermarks import check_unmarked

logger = logging.getLogger(__name__)

# This is long enough to fill a block of the prefix cache, which is up to 128 tokens.
_TRIAL = Request(messages=(Message("user", "Count from one to three, and then start again. " * 16),))
# bfloat16 moves a log-probability this much between batches. A stale or shifted value is off by far more.
_TOLERANCE = 0.25


@dataclass(frozen=True)
class Server:
    info: SurrogateInfo
    tokenizer: RemoteTokenizer
    routes: Routes
    has_offset: bool
    has_next_token: bool


async def identify(endpoint: Endpoint, wanted: str) -> SurrogateInfo:
    """Returns the served model. vLLM hides the weights, so its fingerprint uses their source and template."""
    served = await endpoint.call("/v1/models", None, _parse_models)
    if wanted not in served and len(served) != 1:
        raise ModelRefused(
            f"vLLM serves {', '.join(served) or 'no model'}: set SURROGATE_MODEL to one of them"
        )
    name = wanted if wanted in served else next(iter(served))
    root, max_context = served[name]
    rendered = await RemoteTokenizer(endpoint, name).tokenize(PROBE)
    return SurrogateInfo(
        name, max_context, hashlib.sha256(json.dumps([name, root, rendered]).encode()).hexdigest()
    )


async def examine(endpoint: Endpoint, info: SurrogateInfo) -> Server:
    """Returns what the server can do, after checking its sampling and cached routes against the plain one."""
    tokenizer, routes = RemoteTokenizer(endpoint, info.model), Routes(endpoint, info.model)
    await tokenizer.learn_template()
    context = (await tokenizer.context(_TRIAL))[-(info.max_context - 8) :]

    draw = await routes.draw(context, "turn", tokenizer.end_of_turn, max_tokens=4, seed=0)
    expected = await routes.plain(context, draw.tokens)
    if not _agree(draw.logprobs, expected) or any(value is None or value > 1e-3 for value in expected):
        raise ModelRefused(
            "vLLM does not sample from the distribution that it scores: "
            "start it with --logprobs-mode raw_logprobs and --generation-config vllm"
        )
    await check_unmarked(tokenizer, routes)
    has_offset = await _works(lambda: routes.from_offset(context, draw.tokens), expected)
    # A server that ignores the chosen ids would still list the likeliest token, so ask for an unlikely one.
    rare = context[:1]
    has_next_token = await _works(lambda: routes.next_token(context, rare), await routes.plain(context, rare))
    cached = "all scores" if has_offset else "short labels" if has_next_token else "no scores"
    logger.info("vLLM serves %s, and its prefix cache speeds up %s", info.model, cached)
    return Server(info, tokenizer, routes, has_offset, has_next_token)


async def _works(route: Callable[[], Awaitable[Logprobs]], expected: Logprobs) -> bool:
    try:
        # The first call fills the prefix cache, and the second reads it.
        return _agree(await route(), expected) and _agree(await route(), expected)
    except ModelError as error:
        logger.debug("A cached route is not available: %s", error)
        return False


def _agree(first: Sequence[float | None], second: Sequence[float | None]) -> bool:
    return all(
        a is not None and b is not None and math.isclose(a, b, rel_tol=0.02, abs_tol=_TOLERANCE)
        for a, b in zip(first, second, strict=True)
    )


def _parse_models(reply: Any) -> dict[str, tuple[str, int]]:
    return {
        each["id"]: (each.get("root"), each.get("max_model_len") or UNSTATED_CONTEXT)
        for each in reply["data"]
    }
