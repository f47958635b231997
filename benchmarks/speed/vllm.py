"""The vLLM engine against plain `prompt_logprobs`, on the server at VLLM_URL."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict

import httpx

from benchmarks.speed.inputs import LABEL, PREFILL, chats, timed
from tests.support.loop import sync
from textual_bayes.errors import require
from textual_bayes.serving.connections import Models
from textual_bayes.settings import Settings
from textual_bayes.surrogate.interface import ScoreRequest
from textual_bayes.surrogate.vllm.tokens import TEMPLATE_OPTIONS

PREFIX_TOKENS = 400
ROWS = 40
LABELS = (LABEL, " lost or stolen card")


def vllm():
    if not (url := os.environ.get("VLLM_URL")):
        yield "not run, as VLLM_URL is not set"
        return
    key = os.environ.get("VLLM_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with (
        closing(Models(Settings(vllm_url=url, vllm_api_key=key))) as models,
        httpx.Client(base_url=url, timeout=None, headers=headers) as client,
    ):
        engine = models.engine()
        model = sync(engine.info()).model

        def post(route, **body):
            return client.post(route, json={"model": model, **body}).raise_for_status().json()

        def encode(text):
            return post("/tokenize", prompt=text, add_special_tokens=False)["tokens"]

        def plain(ids):
            [choice] = post("/v1/completions", prompt=ids, max_tokens=1, prompt_logprobs=0)["choices"]
            entries = zip(choice["prompt_logprobs"][-len(label) :], label, strict=True)
            return sum(entry[str(token)]["logprob"] for entry, token in entries)

        for label in map(tuple, map(encode, LABELS)):
            # Random at its start, so that no earlier run has left it in the server's cache.
            words = encode(f"{secrets.token_hex(4)}. " + "Read each message with care. " * PREFIX_TOKENS)
            rows = chats(post("/detokenize", tokens=words[:PREFIX_TOKENS])["prompt"])[:ROWS]
            requests = [ScoreRequest(messages=chat, prefill=PREFILL, tokens=label) for chat in rows]
            ours, scored = timed(sync, engine.score(requests))

            options = {"chat_template_kwargs": TEMPLATE_OPTIONS}
            opened = [post("/tokenize", messages=list(map(asdict, chat)), **options) for chat in rows]
            whole = [[*each["tokens"], *encode(PREFILL), *label] for each in opened]
            with ThreadPoolExecutor(ROWS) as pool:
                theirs, expected = timed(list, pool.map(plain, whole))

            gaps = [abs(each.logprob - other) for each, other in zip(require(scored), expected, strict=True)]
            assert max(gaps) < 0.25
            yield (
                f"labels of {len(label)} tokens: {theirs / ours:.1f} times as fast as prompt_logprobs with "
                f"{model} ({ours:.1f} s, {theirs:.1f} s), and within {max(gaps):.0e} of it"
            )
