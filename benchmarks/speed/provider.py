"""A scripted provider, in a process of its own, whose pace each question sets.

A question that holds `wait=5` takes five seconds. With `straggle` too, one call in twenty takes fifty.
"""

import asyncio
import json
import multiprocessing
import random
import re
from contextlib import contextmanager

from aiohttp import web

from tests.support import world
from textual_bayes.web.server import allow_many_sockets, listen, url_of

OUTPUT_TOKENS = 5
BYTES_A_TOKEN = 4


def paced_provider():
    """Gives its URL, at which a GET returns the calls and the input tokens that it has billed."""
    return in_own_process(_serve)


@contextmanager
def in_own_process(serve):
    """Runs a function that serves on a listening socket, and gives its URL."""
    with listen("127.0.0.1", 0) as listener:
        process = multiprocessing.get_context("spawn").Process(target=serve, args=[listener])
        process.start()
        try:
            yield url_of(listener)
        finally:
            process.kill()
            process.join()


def _serve(listener):
    billed, rng = {"calls": 0, "input_tokens": 0}, random.Random(0)

    async def chat(request):
        messages = (await request.json())["messages"]
        question = messages[-1]["content"]
        tokens = sum(len(each["content"].encode()) for each in messages) // BYTES_A_TOKEN
        billed.update(calls=billed["calls"] + 1, input_tokens=billed["input_tokens"] + tokens)
        if wait := re.search(r"wait=([\d.]+)", question):
            await asyncio.sleep(
                float(wait[1]) * (10 if "straggle" in question and rng.random() < 0.05 else 1)
            )
        message = {"content": f"Answer: {world.right_answer(question)}"}
        usage = {"prompt_tokens": tokens, "completion_tokens": OUTPUT_TOKENS}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    async def bill(request):
        return web.Response(text=json.dumps(billed))

    allow_many_sockets()
    app = web.Application()
    app.add_routes([web.post("/chat/completions", chat), web.get("/", bill)])
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None, handler_cancellation=True)
