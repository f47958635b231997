"""The manual's commands and programs, run as they are written, against scripted models."""

import json
import re
import shlex
import subprocess
from itertools import pairwise
from pathlib import Path

import pandas
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tests.support import shopper
from tests.support.servers import completion, fake_server
from tests.support.service import scripted_service
from textual_bayes import Client
from textual_bayes.cli import app
from textual_bayes.cli.connection import announcing
from textual_bayes.models.chat import Message
from textual_bayes.schemas.config import CalibrationOptions, ModelRoles, SamplerOptions
from textual_bayes.schemas.jobs import JobSpec
from textual_bayes.schemas.predictions import Prediction
from textual_bayes.settings import Provider, Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PRICES = {"openai/x": {"input": 1, "output": 1}}

# CI itself, `make test-install`, `make test-vllm` and test_wheel.py run these. The key is this test's own.
COMMANDS_ELSEWHERE = (
    *("make ", "python3 -m venv", "source .venv", "pip install", "vllm serve", "textual-bayes serve"),
    "export OPENAI_API_KEY",
    "textual-bayes spending --key",  # It needs a key with a cap, as in test_ledger.py.
)
# Two need Docker. The third is a sketch of examples/retrieval.py, which test_real_model.py runs.
WHOLE_BLOCKS_ELSEWHERE = (
    "for name in API_KEYS",
    "docker compose exec -T",
    "from textual_bayes import Sampler",
    "import datetime",  # Its job is that of test_structured.py.
)
# To save time, the server only checks and estimates these. The tutorial and refit.md each run a whole refit.
ONLY_ESTIMATED = re.compile(r"refit reviews (--|more-)|--fallback-model")


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """A folder with the files that the manual speaks of, and a running service that has the job `reviews`."""
    folder = tmp_path_factory.mktemp("user")
    sizes = {"reviews.csv": 80, "more-reviews.csv": 22, "test.csv": 2, "questions.csv": 1, "people.csv": 1}
    for place, (name, size) in enumerate((sizes | {"more-people.csv": 10}).items()):
        pandas.DataFrame(shopper.reviews(size, 1000 * place)).to_csv(folder / name)
    for name in ("new-reviews.csv", "some-reviews.csv"):
        unlabelled = pandas.DataFrame(shopper.reviews(3, 8000)).drop(columns="Label")
        unlabelled.to_csv(folder / name, index_label="Id")
    pandas.DataFrame(shopper.reviews(80)).to_excel(folder / "reviews.xlsx")
    for place, name in enumerate(("train.jsonl", "test.jsonl")):
        (folder / name).write_text(json.dumps(shopper.reviews(1, place)[0]))
    (folder / "prompt.txt").write_text("Say whether a review is positive or negative.\n")
    (folder / "examples").symlink_to(ROOT / "examples")

    def respond(call):
        return completion(
            shopper.reply([Message(**each) for each in call.body["messages"]], call.body["seed"])
        )

    with (
        pytest.MonkeyPatch.context() as patch,
        fake_server(respond) as provider,
        scripted_service(folder / "home", chat=shopper.Chat(), prices=PRICES) as service,
        announcing(folder / "home", service.url, service.http.get("/healthz").json()["instance"]),
    ):
        service.backend.models.scripted_surrogate = shopper.Surrogate()
        patch.chdir(folder)
        patch.setenv("TEXTUAL_BAYES_HOME", str(folder / "home"))
        patch.setenv("OPENAI_BASE_URL", provider.url)
        patch.setenv("OPENAI_API_KEY", "key")
        patch.setenv("no_proxy", "127.0.0.1")
        fields = {"name": "reviews", "choices": ["positive", "negative"], "models": {"answer": "openai/x"}}
        service.run({"prompt": "Judge it.", "examples": "reviews.csv", "demonstrations": 0, **fields})
        yield service


def as_run(code, service):
    return re.sub(r"(http://)?(localhost|127\.0\.0\.1):8000", service.url, code)


def do_what_the_text_says(command, client):
    """Fill in the ids that the manual shortens, and do what it leaves to the reader."""
    if "pred_0663..." in command:
        rows = shopper.reviews(30, 9000)
        for row, prediction in zip(rows, client.predict_batch("reviews", rows), strict=True):
            client.feedback(prediction.id, row["Label"])
        command = command.replace("pred_0663...", prediction.id)
    if command.startswith("textual-bayes refit") and "--feedback" in command:
        for prediction in client.audit("reviews", size=3):
            client.feedback(prediction.id, shopper.mood(prediction.input))
    if "claims calibrate" in command:
        pandas.read_csv("claims.csv").assign(correct="yes").to_csv("claims.csv", index=False)
    name = "bios" if "claims" in command else "reviews"
    return re.sub(r"job_0663\.\.\.", lambda _: client.job(name).id, command)


def run_command(command, service):
    program, *arguments = shlex.split(do_what_the_text_says(command, service.client), comments=True)
    if program == "curl":
        assert b"confidence" in subprocess.run([program, *arguments], capture_output=True).stdout
        return
    assert program == "textual-bayes", command
    for output in (after for flag, after in pairwise(arguments) if flag in ("--plot", "--output")):
        Path(output).unlink(missing_ok=True)  # Another page may have made it.
    arguments += ["--estimate"] * bool(ONLY_ESTIMATED.search(command))
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{command}\n{result.output}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh", "python")], ids=lambda page: page.name
)
def test_commands_and_programs_run(page, user):
    *_, first = user.client.jobs()
    user.client.promote(first)  # An earlier page may have given the name to a job of its own.
    for language, code in blocks(page, "sh", "python"):
        if code.startswith(WHOLE_BLOCKS_ELSEWHERE):
            continue
        if language == "python":
            exec(as_run(code, user), {})
            continue
        for command in as_run(code, user).replace("\\\n", "").splitlines():
            if not command.startswith(COMMANDS_ELSEWHERE):
                run_command(command, user)


@pytest.mark.slow
def test_the_reply_in_the_readme_has_the_real_fields(user):
    [(_, shown)] = blocks(PAGES[0], "json")
    real = user.http.post("/predict", json={"job": "reviews", "input": "Great."}).json()
    assert json.loads(shown).keys() <= real.keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def code_in(*names):
    """Returns the spans of inline code in some pages."""
    text = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in names)
    return set(re.findall(r"`([^`\n]+)`", text))


def commands(group, path=""):
    for name, command in getattr(group, "commands", {}).items():
        yield f"{path}{name}", command
        yield from commands(command, f"{path}{name} ")


@pytest.mark.slow
def test_the_manual_lists_exactly_the_real_routes(user):
    def shape(route):
        return re.sub(r"\{\w+\}", "{}", route)

    paths = user.http.get("/openapi.json").json()["paths"]
    real = {shape(f"{method.upper()} {path}") for path, methods in paths.items() for method in methods}
    listed = {shape(each) for each in code_in("api.md", "labelling.md") if re.match("[A-Z]+ /", each)}
    of_surrogate = {"POST /v1/sample", "POST /v1/score", "GET /v1/info"}
    assert listed - of_surrogate - {"GET /"} == real


def test_the_manual_lists_every_command_and_no_flag_that_is_gone():
    real = dict(commands(get_command(app)))
    listed = {re.match("[a-z ]*", each)[0].strip() for each in code_in("commands.md")}
    assert {name for name, command in real.items() if not hasattr(command, "commands")} <= listed

    flags = {flag for each in real.values() for one in each.params for flag in one.opts + one.secondary_opts}
    # The pages left out name the flags of Docker and vLLM too.
    spans = code_in(*{page.name for page in PAGES[1:]} - {"operations.md", "upgrading.md"})
    assert {each.split()[0] for each in spans if each.startswith("--")} <= flags


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings.md", {name.upper() for name in Settings.model_fields} - {"KEYS", "PROVIDERS", "PRICES"}),
        ("providers.md", Provider.model_fields),
        ("api.md", JobSpec.model_json_schema()["properties"]),
        *(("api.md", each.model_fields) for each in (ModelRoles, SamplerOptions, CalibrationOptions)),
        ("api.md", Prediction.model_fields),
        ("clients.md", {name for name in dir(Client) if not name.startswith("_")} - {"close"}),
    ],
)
def test_the_manual_names_every_setting_field_and_method(page, names):
    assert set(names) <= {part for each in code_in(page) for part in each.split(".")}
