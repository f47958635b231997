"""An exported posterior, in a process that has no server."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import biographer, world
from tests.support.answerers import calibrated_job
from tests.support.loop import sync
from tests.support.servers import completion, fake_server, world_provider
from tests.support.service import scripted_service
from textual_bayes import Posterior
from textual_bayes.errors import BudgetExhausted, ConfigurationError, Conflict, InvalidInput
from textual_bayes.models.chat import ChatRequest, Message
from textual_bayes.storage.spending import SpendingStore

VOLATILE = {"id", "job", "parameters"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The export, and what the server made of the same job. The server has stopped."""
    home = tmp_path_factory.mktemp("home")
    with scripted_service(home) as service:
        # The scripted model sends no schema, so one that went to the provider would be a change of set-up.
        fields = {"sampler": world.job(steps=20, thin=2)["sampler"], "structured_output": False}
        job = service.run(calibrated_job(rows=80, max_error=0.4) | fields)
        (home / "words.json").write_text(json.dumps(service.client.export_posterior(job.id)))
        predictions = [service.client.predict(job.id, f"q{row}", seed=row) for row in range(6)]
        return home / "words.json", predictions, list(service.client.samples(job.id))


@pytest.fixture
def provider(monkeypatch, tmp_path):
    with fake_server(world_provider) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        monkeypatch.setenv("TEXTUAL_BAYES_HOME", str(tmp_path / "home"))
        yield server


def test_it_answers_as_the_server_did_and_stores_nothing(served, provider, tmp_path):
    path, predictions, _ = served
    with Posterior(path) as posterior:
        for row, expected in enumerate(predictions):
            prediction = posterior.predict(f"q{row}", seed=row)
            assert prediction.model_dump(exclude=VOLATILE) == expected.model_dump(exclude=VOLATILE)
        assert prediction.calibrated
        assert posterior.score("q5", prediction.answer, seed=5).confidence == prediction.confidence
        with pytest.raises(Conflict, match="use `predict`"):
            posterior.filter_claims("q0")
    assert not (tmp_path / "home").exists()


def test_a_daily_cap_still_holds(served, provider, monkeypatch, tmp_path):
    config = '[providers.openai]\ndaily_usd = 0\n[prices."openai/answerer"]\ninput = 1\noutput = 1\n'
    (tmp_path / "config.toml").write_text(config)
    monkeypatch.setenv("TEXTUAL_BAYES_CONFIG", str(tmp_path / "config.toml"))
    with Posterior(served[0]) as posterior, pytest.raises(BudgetExhausted):
        posterior.predict("q0")
    assert provider.calls == []


@pytest.mark.parametrize("limit", ["requests", "tokens", "input_tokens", "output_tokens"])
def test_every_rate_limit_still_holds(served, provider, monkeypatch, tmp_path, limit):
    (tmp_path / "config.toml").write_text(f"[providers.openai]\n{limit}_per_minute = 1e9\n")
    monkeypatch.setenv("TEXTUAL_BAYES_CONFIG", str(tmp_path / "config.toml"))
    booked = set()
    monkeypatch.setattr(SpendingStore, "book", lambda self, name, seconds: booked.add(name) or 0)
    with Posterior(served[0]) as posterior:
        posterior.predict("q0")
    assert booked == {f"openai:{limit.removesuffix('_tokens')}"}


def test_long_answers(provider, tmp_path):
    writer = biographer.Biographer()
    with scripted_service(tmp_path / "server", chat=writer) as service:
        job = service.run(biographer.job(rows=40))
        document, expected = (
            service.client.export_posterior(job.id),
            service.client.filter_claims(job.id, "q7"),
        )

    def respond(call):
        request = ChatRequest(tuple(Message(**each) for each in call.body["messages"]), call.body["seed"])
        return completion(sync(writer.complete([request]))[0].text)

    provider.respond = respond
    with Posterior(document) as posterior:
        filtered = posterior.filter_claims("q7", answer="q7 fact 1. q7 myth 99.", seed=0)
    assert (filtered.threshold, filtered.dropped[-1].text) == (expected.threshold, "q7 myth 99.")
    assert "Dropped" in filtered._repr_html_()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_its_chains_load_into_arviz(served, monkeypatch):
    import arviz

    posterior, samples = Posterior(served[0]), served[2]
    draws = posterior.to_arviz().posterior
    assert dict(draws.sizes) == {"chain": 2, "draw": 10}
    assert draws["total_log_likelihood"].values.ravel().tolist() == [each.log_likelihood for each in samples]
    assert [posterior.prompts[index] for index in draws["prompt"].values.ravel()] == [
        s.prompts for s in samples
    ]
    assert arviz.summary(posterior.to_arviz()).loc["length", "ess_bulk"] > 0

    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ConfigurationError, match="pip install arviz"):
        posterior.to_arviz()


def test_the_first_format_opens_and_other_files_do_not(tmp_path):
    assert Posterior(Path(__file__).parent / "released" / "posterior_v1.json").prompts
    with pytest.raises(InvalidInput, match=r"missing\.json: cannot be read"):
        Posterior(tmp_path / "missing.json")
    with pytest.raises(InvalidInput, match="format: Field required"):
        Posterior({"examples": []})
