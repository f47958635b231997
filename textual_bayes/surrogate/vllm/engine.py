"""A `Surrogate` on vLLM. It works in token ids throughout, and leaves batching to the server."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from textual_bayes.common.concurrency import gather
from textual_bayes.errors import ModelError, ModelRefused
from textual_bayes.models.faults import blames_input
from textual_bayes.models.http import Endpoint
from textual_bayes.surrogate.interface import (
    Sampled,
    SampleRequest,
    Scored,
    ScoreRequest,
    SurrogateInfo,
    check_room,
    clamp_logprob,
)
from textual_bayes.surrogate.vllm.routes import MOST_CHOSEN_IDS, Logprobs
from textual_bayes.surrogate.vllm.server import Server, examine, identify

T = TypeVar("T")
R = TypeVar("R")

Ids = tuple[int, ...]
NextTokens = dict[Ids, dict[int, float | None]]
"""The log-probabilities of some tokens, by the ids that they follow."""

STEP_TOKENS = 64
"""About what it costs to ask for one more token from the prefix cache, which holds only whole blocks."""


class VllmEngine:
    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self._endpoint = endpoint
        self._model = model
        self._server: Server | None = None
        self._examining = asyncio.Lock()

    async def info(self) -> SurrogateInfo:
        """Returns what the server says each time, so that a job notices when its model has changed."""
        return (await self._connect()).info

    async def sample(self, requests: Sequence[SampleRequest]) -> list[Sampled | ModelError]:
        return await self._map(partial(_sample, self._server or await self._connect()), requests)

    async def score(self, requests: Sequence[ScoreRequest]) -> list[Scored | ModelError]:
        server = self._server or await self._connect()
        encoded = await self._map(partial(_encode, server), requests)
        labels = [each for each in encoded if not isinstance(each, ModelError) and _is_label(server, *each)]
        return await self._map(partial(_score, server, await self._next_tokens(server, labels)), encoded)

    async def _next_tokens(self, server: Server, labels: Sequence[tuple[Ids, Ids]]) -> NextTokens:
        """Scores labels a token at a time, so that each round reads from the cache what the last computed."""
        known: NextTokens = {}
        for place in range(max((len(tokens) for _, tokens in labels), default=0)):
            # The choices of a row share a context, so one pass scores the first token of them all.
            wanted: defaultdict[Ids, set[int]] = defaultdict(set)
            for context, tokens in labels:
                if place < len(tokens):
                    wanted[context + tokens[:place]].add(tokens[place])
            results = await self._map(partial(_score_next, server), list(wanted.items()))
            for ids, scores in zip(wanted, results, strict=True):
                known[ids] = known.get(ids, {}) | ({} if isinstance(scores, ModelError) else scores)
        return known

    async def _connect(self) -> Server:
        info = await identify(self._endpoint, self._model)
        async with self._examining:
            if self._server is None or self._server.info != info:
                self._server = await examine(self._endpoint, info)
            return self._server

    async def _map(self, call: Callable[[T], Awaitable[R]], items: Sequence[T]) -> list[R | ModelError]:
        results = await gather(call, items)
        for result in results:
            # After a failure that is not the fault of one request, the server may have changed.
            if isinstance(result, ModelError) and not blames_input(result):
                self._server = None
                raise result
        return results


async def _sample(server: Server, request: SampleRequest) -> Sampled:
    context = await server.tokenizer.context(request)
    check_room(server.info, len(context) + request.max_tokens)  # vLLM would silently lower max_tokens.
    draw = await server.routes.draw(
        context,
        request.stop,
        server.tokenizer.end_of_turn,
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        seed=None if request.seed is None else request.seed % 2**63,
        **({"structured_outputs": {"json": request.json_schema}} if request.json_schema else {}),
    )
    written = draw.tokens[:-1] if draw.ended_turn else draw.tokens
    text = await server.tokenizer.decode([*request.prefix, *written])
    return Sampled(
        tokens=tuple(draw.tokens),
        logprobs=tuple(map(clamp_logprob, draw.logprobs)),
        context_tokens=len(context),
        text=text.partition("\n")[0] if request.stop == "line" else text,
        finished=draw.ended_turn or draw.ended_line,
    )


async def _encode(server: Server, request: ScoreRequest) -> tuple[Ids, Ids]:
    context, tokens = await server.tokenizer.context(request), request.tokens
    if tokens is None:
        tokens = tuple(await server.tokenizer.continuation(request.text or "", request.stop))
    check_room(server.info, len(context) + len(tokens) + 1)  # vLLM generates a token even to score.
    return tuple(context), tokens


def _is_label(server: Server, context: Ids, tokens: Ids) -> bool:
    """Says whether these tokens are so few that asking for them one by one is the quickest way."""
    most = 1 if server.has_offset else max(1, len(context) // STEP_TOKENS)
    return server.has_next_token and len(tokens) <= most


async def _score_next(server: Server, group: tuple[Ids, set[int]]) -> dict[int, float | None]:
    context, tokens = group[0], sorted(group[1])
    scores: Logprobs = []
    for start in range(0, len(tokens), MOST_CHOSEN_IDS):
        scores += await server.routes.next_token(context, tokens[start : start + MOST_CHOSEN_IDS])
    return dict(zip(tokens, scores, strict=True))


def _look_up(known: NextTokens, context: Ids, tokens: Ids) -> Logprobs | None:
    try:
        return [known[context + tokens[:place]][token] for place, token in enumerate(tokens)]
    except KeyError:
        return None


async def _score(server: Server, known: NextTokens, encoded: tuple[Ids, Ids] | ModelError) -> Scored:
    if isinstance(encoded, ModelError):
        raise encoded
    context, tokens = encoded
    logprobs = _look_up(known, context, tokens)
    if logprobs is None and server.has_offset:
        with suppress(ModelRefused):  # The server may have been restarted without that route.
            logprobs = await server.routes.from_offset(context, tokens)
    if logprobs is None:
        logprobs = await server.routes.plain(context, tokens)
    return Scored(tokens=tokens, logprobs=tuple(map(clamp_logprob, logprobs)), context_tokens=len(context))
