"""The application that both services start from."""

import secrets
from collections.abc import Collection, Sequence

from fastapi import FastAPI

from textual_bayes._version import __version__
from textual_bayes.web.guards import LimitBody, RequireKey
from textual_bayes.web.problems import MEDIA_TYPE, Problem, install_handlers


def create_base_app(
    title: str, keys: Sequence[str], limited_keys: Sequence[str] = (), limited_paths: Collection[str] = ()
) -> FastAPI:
    failure = {
        "description": "A problem document",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    app = FastAPI(
        title=title, version=__version__, redoc_url=None, responses={"4XX": failure, "5XX": failure}
    )
    install_handlers(app)
    app.add_middleware(LimitBody)
    if keys or limited_keys:
        app.add_middleware(RequireKey, keys=keys, limited_keys=limited_keys, limited_paths=limited_paths)
    app.state.instance = secrets.token_hex(8)

    @app.get("/healthz", tags=["probes"])
    async def healthz() -> dict[str, str]:
        """The process is alive. `instance` tells it from another that has taken its port."""
        return {"status": "ok", "instance": app.state.instance}

    return app
