"""A scripted provider and surrogate that take half a second, in a process of their own."""

import asyncio
import json
import multiprocessing
import random
from contextlib import contextmanager

from tests.support import world
from tests.support.servers import completion
from textual_bayes.surrogate.interface import Sampled, Scored
from textual_bayes.surrogate.service import create_app
from textual_bayes.web.server import listen, serving

SECONDS = 0.5


class Even(world.WorldSurrogate):
    """Every draw is new and valid, and every score the same, so that each step makes the same calls."""

    def _sample(self, request):
        word = random.Random(request.seed).randrange(1, 2**30)
        return Sampled(tokens=(word, 0), logprobs=(-1, -1), context_tokens=9, text=f"w{word}", finished=True)

    def _score(self, request):
        tokens = request.tokens or (1,)
        return Scored(tokens=tokens, logprobs=(-1,) * len(tokens), context_tokens=9)


@contextmanager
def slow_models(seconds=SECONDS):
    """Gives the settings that point a server at them."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, seconds))
    process.start()
    try:
        url = ours.recv()
        yield {"surrogate_url": url, "OPENAI_BASE_URL": url}
    finally:
        ours.close()
        process.kill()
        process.join()


def _serve(pipe, seconds):
    app = create_app(Even())
    app.add_middleware(_Slow, seconds=seconds)
    with serving(app, listen("127.0.0.1", 0)) as url:
        pipe.send(url)
        pipe.poll(None)


class _Slow:
    """It answers chats itself, and cheaply: they share the cores with what is being measured."""

    _REPLY = json.dumps(completion("Answer: yes").body).encode()

    def __init__(self, app, seconds):
        self._app, self._seconds = app, seconds

    async def __call__(self, scope, receive, send):
        await asyncio.sleep(self._seconds if scope["method"] == "POST" else 0)
        if scope["path"] != "/chat/completions":
            await self._app(scope, receive, send)
            return
        headers = [(b"content-length", b"%d" % len(self._REPLY))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": self._REPLY})
