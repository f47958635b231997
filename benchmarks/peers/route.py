"""The one answering model, with its costs, behind the surrogate service's routes."""

import random
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from scipy.special import softmax

from benchmarks.counting import CountingEngine
from benchmarks.peers.contests import MODEL
from benchmarks.peers.parts import load, save
from textual_bayes.common.concurrency import every
from textual_bayes.errors import ModelError
from textual_bayes.surrogate.interface import UNSTATED_CONTEXT, Sampled, SurrogateInfo
from textual_bayes.surrogate.service import create_app
from textual_bayes.task.answers.base import ANSWER_MARK
from textual_bayes.web.server import listen, serving

LEDGER_SECONDS = 5


@contextmanager
def metered(folder, model=MODEL):
    """Yields the engine, and a function that says what it has spent, earlier runs in this folder included."""

    def totals():
        counts = {"tokens": engine.tokens, "draws": engine.draws}
        return counts | {"seconds": time.monotonic(), "core_seconds": time.process_time()}

    def spent():
        return {name: round(before[name] + now - start[name]) for name, now in totals().items()}

    ledger = folder / "spent.json"
    with closing(CountingEngine(model)) as engine:
        start = totals()
        before = load(ledger) or dict.fromkeys(start, 0)
        with every(LEDGER_SECONDS, lambda: save(ledger, spent())):
            yield engine, spent


@contextmanager
def route(surrogate, **extras):
    """Serves the surrogate and yields its URL. Each extra function answers a POST to `/v1/` and its name."""
    app = create_app(surrogate)
    for name, function in extras.items():
        app.post(f"/v1/{name}")(function)
    with serving(app, listen("127.0.0.1", 0)) as url:
        yield url


@dataclass(frozen=True)
class Opened:
    """This surrogate opens each reply with `Answer:`, without which so small a model ignores the format."""

    engine: CountingEngine

    async def info(self):
        return await self.engine.info()

    async def sample(self, requests):
        draws = await self.engine.sample(
            [replace(each, prefill=ANSWER_MARK, stop="line") for each in requests]
        )
        return [
            draw if isinstance(draw, ModelError) else replace(draw, text=ANSWER_MARK + draw.text)
            for draw in draws
        ]


@dataclass(frozen=True)
class Constrained:
    """This surrogate replies only with choices, which it draws from the model's saved log-probabilities."""

    choices: tuple
    logprobs: dict
    """Each chat has one for each choice."""

    async def info(self):
        return SurrogateInfo(MODEL, UNSTATED_CONTEXT, "")

    async def sample(self, requests):
        return [
            Sampled(tokens=(), logprobs=(), context_tokens=0, text=self._draw(request), finished=True)
            for request in requests
        ]

    def _draw(self, request):
        logprobs = self.logprobs[request.messages]
        if request.temperature == 0:
            return self.choices[logprobs.index(max(logprobs))]
        weights = softmax([each / request.temperature for each in logprobs])
        return random.Random(request.seed).choices(self.choices, weights)[0]
