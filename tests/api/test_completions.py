"""The OpenAI-compatible routes, through the official package."""

import openai
import pytest

from tests.support import biographer, world
from tests.support.answerers import EasyAndHard, calibrated_job
from tests.support.core import Says, Spy
from tests.support.service import scripted_service

EASY = [{"role": "user", "content": "q1000"}]


@pytest.fixture(scope="module")
def _service(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with scripted_service(home, chat=EasyAndHard(), api_keys="admin", predict_keys="asker") as service:
        service.run(calibrated_job(max_error=0.1))
        yield service


@pytest.fixture
def service(_service):
    _service.backend.models.scripted_chat = EasyAndHard()
    return _service


@pytest.fixture
def app(service):
    with openai.OpenAI(base_url=f"{service.url}/v1", api_key="asker", max_retries=0) as client:
        yield client


def test_the_confidence_travels_with_the_reply(app, service):
    reply = app.chat.completions.create(model="words", messages=EASY, temperature=0, max_tokens=5, tools=[])
    message, prediction = reply.choices[0].message, reply.textual_bayes
    assert (message.content, message.refusal, reply.model) == ("yes", None, "words")
    assert prediction["confidence"] == service.client.predict("words", "q1000").confidence > 0.9
    assert (prediction["calibrated"], prediction["abstain"]) == (True, False)
    assert reply.usage.total_tokens == 25 * prediction["samples"]["used"]
    assert service.client.feedback(reply.id, "yes").correct


def test_streaming(app):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = list(app.chat.completions.create(model="words", messages=EASY, **options))
    assert [choice.delta.content for chunk in chunks for choice in chunk.choices] == ["yes", None]
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.total_tokens) == ("stop", 100)
    assert chunks[-1].textual_bayes["calibrated"]


def test_an_abstention_is_a_refusal(app, service):
    service.backend.models.scripted_chat = Says("Answer: yes", "Answer: no")
    with app.chat.completions.stream(model="words", messages=EASY) as stream:
        streamed = stream.get_final_completion()
    for reply in (streamed, app.chat.completions.create(model="words", messages=EASY)):
        message = reply.choices[0].message
        assert (message.content, message.refusal[:9]) == (None, "Abstained")
        assert (reply.textual_bayes["abstain"], reply.textual_bayes["agreement"]) == (True, 0.5)


def test_earlier_messages_are_context(app, service):
    spy = service.backend.models.scripted_chat = Spy(EasyAndHard())
    earlier = [{"role": "developer", "content": "A shop."}, {"role": "assistant", "content": "Hello"}]
    parts = [{"role": "user", "content": [{"type": "text", "text": "q1000"}]}]
    reply = app.chat.completions.create(model="words", messages=earlier + parts)
    assert "none of the job's examples had" in reply.textual_bayes["warnings"][0]
    assert spy.requests[0].messages[1].content == "system: A shop.\n\nassistant: Hello\n\nq1000"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools is not supported"),
        ({"response_format": {"type": "json_object"}}, "response_format is not supported"),
        ({"n": 2}, "n is not supported"),
        ({"messages": [{"role": "tool", "content": "4"}, *EASY]}, r"messages\[0\]: only"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
        ({"messages": [*EASY, {"role": "assistant", "content": "Answer:"}]}, "the last one must be the user"),
        ({"messages": [{"role": "user", "content": "\x00"}]}, "is not text"),
    ],
)
def test_what_a_job_cannot_do_is_refused(app, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        app.chat.completions.create(**{"model": "words", "messages": EASY} | fields)


def test_jobs_are_listed_as_models(app, service):
    unnamed = service.run(world.job())
    assert {"words", unnamed.id} <= {model.id for model in app.models.list()}
    assert app.models.retrieve("words").id == "words"
    with pytest.raises(openai.NotFoundError, match="no job has the id or name 'gpt-4o'"):
        app.chat.completions.create(model="gpt-4o", messages=EASY)
    with pytest.raises(openai.AuthenticationError):
        app.with_options(api_key="wrong").models.list()


def test_a_long_answer_is_filtered(app, service):
    service.backend.models.scripted_chat = biographer.Biographer()
    service.run(biographer.job(rows=40))
    reply = app.chat.completions.create(model="lives", messages=EASY, seed=0)
    assert reply.choices[0].message.content == service.client.filter_claims("lives", "q1000", seed=0).answer
    assert "myth" in reply.textual_bayes["dropped"][0]["text"]
