"""The embedded engine: sampling and scoring, written as routines for the batcher."""

import hashlib
import secrets
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch

from textual_bayes.common.telemetry import timing_call
from textual_bayes.errors import ModelError, ModelRefused
from textual_bayes.surrogate.embedded.batching import Batcher, Routine
from textual_bayes.surrogate.embedded.forward import Query, choose_forward
from textual_bayes.surrogate.embedded.layers import swap_layers
from textual_bayes.surrogate.embedded.tokens import ChatTokenizer
from textual_bayes.surrogate.interface import (
    UNSTATED_CONTEXT,
    Sampled,
    SampleRequest,
    Scored,
    ScoreRequest,
    SurrogateInfo,
    check_room,
    clamp_logprob,
)

LABEL = "the embedded model"
REMEMBERED_DRAWS = 2048
"""A seed decides a draw, so a chain can have its next few made together, and then ask for each in turn."""


class EmbeddedEngine:
    """This `Surrogate` takes over a transformers model, and batches the requests of all its callers."""

    def __init__(self, name: str, model: Any, tokenizer: Any) -> None:
        ends = model.generation_config.eos_token_id
        self._tokenizer = ChatTokenizer(tokenizer, ends if isinstance(ends, list) else [ends])
        self._vocabulary = model.get_input_embeddings().num_embeddings
        context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._info = SurrogateInfo(name, context or UNSTATED_CONTEXT, _fingerprint(model, self._tokenizer))
        swap_layers(model)  # After the fingerprint, which reads the weights.
        self._draws: OrderedDict[bytes, Sampled] = OrderedDict()
        self._batcher = Batcher(choose_forward(model))

    async def info(self) -> SurrogateInfo:
        return self._info

    async def sample(self, requests: Sequence[SampleRequest]) -> list[Sampled | ModelError]:
        with timing_call(LABEL):
            return await self._batcher.run([self._recall(request) for request in requests])

    async def score(self, requests: Sequence[ScoreRequest]) -> list[Scored | ModelError]:
        with timing_call(LABEL):
            return await self._batcher.run([self._score(request) for request in requests])

    def close(self) -> None:
        self._batcher.close()

    def _recall(self, request: SampleRequest) -> Routine[Sampled]:
        if request.seed is None:
            return (yield from self._sample(request))
        key = hashlib.sha256(ascii(request).encode()).digest()
        self._draws[key] = draw = self._draws.pop(key, None) or (yield from self._sample(request))
        if len(self._draws) > REMEMBERED_DRAWS:
            self._draws.popitem(last=False)
        return draw

    def _sample(self, request: SampleRequest) -> Routine[Sampled]:
        context = self._tokenizer.context(request)
        # Lowering max_tokens to fit would silently change which prompts a move can reach.
        self._check(context, room=request.max_tokens)
        seed = secrets.randbits(63) if request.seed is None else request.seed % 2**63
        generator = torch.Generator().manual_seed(seed)
        tokens: list[int] = []
        logprobs: list[float] = []
        finished = False
        grammar = self._tokenizer.grammars.of(request.json_schema) if request.json_schema else None
        while not finished and len(tokens) < request.max_tokens:
            logits = yield Query(context + tokens)
            row = logits[0].float().log_softmax(-1).cpu()
            tokens.append(_draw(grammar.restrict(row) if grammar else row, request.temperature, generator))
            if grammar:
                grammar.advance(tokens[-1])
            logprobs.append(clamp_logprob(row[tokens[-1]].item()))
            finished = self._tokenizer.stops(tokens[-1], request.stop)
        return Sampled(
            tokens=tuple(tokens),
            logprobs=tuple(logprobs),
            context_tokens=len(context),
            text=self._tokenizer.text([*request.prefix, *tokens], request.stop),
            finished=finished,
        )

    def _score(self, request: ScoreRequest) -> Routine[Scored]:
        context = self._tokenizer.context(request)
        if request.tokens is None:
            tokens = self._tokenizer.continuation(request.text or "", request.stop)
        else:
            tokens = list(request.tokens)
        self._check(context + tokens)
        logprobs: list[float] = []
        if tokens:
            logits = yield Query(context + tokens[:-1], last=len(tokens))
            logprobs = logits.float().log_softmax(-1)[range(len(tokens)), tokens].tolist()
        return Scored(
            tokens=tuple(tokens), logprobs=tuple(map(clamp_logprob, logprobs)), context_tokens=len(context)
        )

    def _check(self, ids: Sequence[int], room: int = 0) -> None:
        check_room(self._info, len(ids) + room)
        if max(ids) >= self._vocabulary:
            raise ModelRefused(f"token id {max(ids)} is outside the vocabulary of {self._vocabulary:,}")


def _draw(logprobs: torch.Tensor, temperature: float, generator: torch.Generator) -> int:
    if temperature == 0:
        return int(logprobs.argmax())
    weights = ((logprobs.double() - logprobs.max()) / temperature).exp()
    return int(torch.multinomial(weights, 1, generator=generator))


def _fingerprint(model: Any, tokenizer: ChatTokenizer) -> str:
    digest = hashlib.sha256(tokenizer.identity())
    for weights in model.parameters():
        digest.update(weights.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()
