"""The application that the API, the surrogate service and a worker's probes all start from."""

from collections.abc import Collection, Mapping

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client.registry import Collector

from textual_bayes._version import __version__
from textual_bayes.settings import NamedKey
from textual_bayes.web.access import PLAYGROUND, Access
from textual_bayes.web.limits import CancelAbandoned, LimitBody
from textual_bayes.web.probes import Checks, install_probes
from textual_bayes.web.problems import MEDIA_TYPE, Problem, install_handlers
from textual_bayes.web.tracing import Tracing


def create_base_app(
    title: str,
    keys: Mapping[str, NamedKey],
    checks: Checks,
    *,
    collector: Collector | None = None,
    predict_paths: Collection[str] = (),
    requests_per_minute: int | None = None,
    has_pages: bool = False,
) -> FastAPI:
    failure = {
        "description": "A problem document",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    # This only tells /docs to ask for a key. `Access` is what checks it.
    security = [Depends(HTTPBearer(auto_error=False))] if keys else []
    app = FastAPIOffline(
        title=title,
        version=__version__,
        redoc_url=None,
        responses={"4XX": failure, "5XX": failure},
        dependencies=security,
        swagger_ui_parameters={"validatorUrl": None},
        # FastAPI's own spans and logs hold paths, queries and messages, in which users' text can stand.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.stopping = False
    install_handlers(app)
    install_probes(app, checks, collector)
    # The last to be added is the first to see a request.
    app.add_middleware(CancelAbandoned, paths=[*predict_paths, PLAYGROUND] if has_pages else predict_paths)
    app.add_middleware(LimitBody)
    app.add_middleware(
        Access,
        keys=keys,
        predict_paths=predict_paths,
        requests_per_minute=requests_per_minute,
        has_pages=has_pages,
    )
    app.add_middleware(Tracing)
    return app
