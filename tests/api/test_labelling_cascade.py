"""Labelling with a learned decider and a fallback model."""

from functools import partial

from tests.api.test_fallback import PRICES, TwoProviders, job, raising, rows, usual_models
from tests.support.service import start_service
from tests.support.waiting import until
from textual_bayes.errors import ModelUnavailable
from textual_bayes.models.faults import Rejected
from textual_bayes.settings import Settings


def test_rows_that_need_the_fallback_wait_for_it(tmp_path):
    models, texts = usual_models(), [row["input"] for row in rows(40, 1000)]
    providers = {name: {"base_url": "http://127.0.0.1"} for name in models}
    options = {"prices": PRICES, "providers": providers, "embedding_model": "none", "retry_seconds": 0.01}
    with start_service(Settings(home=tmp_path, **options), partial(TwoProviders, chat=models)) as service:
        client, fitted = service.client, service.run(job())
        models["dear"].trouble = raising(Rejected("Bad Request", 400))
        assert "rejects every input" in client.wait(client.label(fitted, texts)).error
        models["dear"].trouble = raising(ModelUnavailable("the fallback is down"))
        models["dear"].calls.clear()
        run = client.label(fitted, texts)
        # Long enough for each row to use up its strikes, if the first model's answers counted against it.
        until(lambda: len(models["dear"].calls) > 3 * len(texts) and client.labelling(run.id).progress.done)
        models["dear"].trouble = None
        run = client.wait(run)
        labels = list(client.labels(run))
        live = list(client.predict_batch(fitted, texts, seed=0))

    assert (run.counts.errors, len(labels)) == (0, len(texts))
    assert "calls_failed" not in {each.abstain_reason for each in labels}
    assert 10 <= run.counts.by_fallback < run.counts.answered
    assert [(each.answer, each.abstain) for each in labels] == [(each.answer, each.abstain) for each in live]
    assert 0.5 < run.usage["fallback"].calls / run.estimate.usage["fallback"].calls < 1.3
