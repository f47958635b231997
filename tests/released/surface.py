"""What programs may be written against: on each line a name, and then its arguments, flags or fields.

To add to the released list: python -m tests.released.surface > tests/released/surface.txt
"""

import inspect
from functools import cached_property
from unittest.mock import MagicMock

import typer

import textual_bayes
from textual_bayes import errors, factuality
from textual_bayes.api.app import create_app
from textual_bayes.cli import app
from textual_bayes.settings import NamedKey, Price, Provider, Settings
from textual_bayes.surrogate import service

WORKING_BODIES = {
    *("Attempt", "Classifier", "Conditions", "EmbeddingInfo", "FieldScore", "LearnedDecider"),
    *("Parameter", "ReadOut", "ReplyFormat", "Setup", "Wave"),
}
WORKING_FIELDS = {
    "Answer": ("chances", "withheld", "conditions", "support", "fields", "fallback"),
    "Calibration": ("conditions",),
    "PosteriorDocument": ("decider", "own_format"),
    "Question": ("outputs", "shortlist"),
    "Refit": ("is_held_back", "live_fault"),
}
"""docs/api.md says that these may change."""


def surface():
    commands = _commands(typer.main.get_command(app))
    settings = [
        (f"setting {kind.__name__}", list(kind.model_fields))
        for kind in (Settings, NamedKey, Provider, Price)
    ]
    api = _routes(create_app(MagicMock(settings=Settings())))
    surrogate = [(f"surrogate {name}", each) for name, each in _routes(service.create_app(MagicMock()))]
    return dict([*_python(), *commands, *api, *surrogate, *settings])


def _python():
    public = [getattr(textual_bayes, name) for name in textual_bayes.__all__ if name != "__version__"]
    for each in [*public, factuality.conformal_threshold]:
        members = inspect.getmembers(each) if inspect.isclass(each) else [("__init__", each)]
        for name, member in members:
            if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
                yield f"{each.__name__}.{name}".removesuffix(".__init__") + "()", list(_arguments(member))
            elif isinstance(member, property | cached_property) and not name.startswith("_"):
                yield f"{each.__name__}.{name}", []
    for name, kind in inspect.getmembers(errors, inspect.isclass):
        if issubclass(kind, errors.TextualBayesError):
            yield f"errors.{name}", [base.__name__ for base in kind.__mro__[1:-2]]


def _arguments(function):
    """With the place of each that can be given by position."""
    arguments = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(arguments):
        yield f"{each.name}@{place}" if each.kind == each.POSITIONAL_OR_KEYWORD else each.name


def _commands(command, path="textual-bayes"):
    yield path, [flag for each in command.params for flag in each.opts + each.secondary_opts]
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _routes(server):
    document = server.openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}", [each["name"] for each in operation.get("parameters", ())]
    for name, schema in document["components"]["schemas"].items():
        if (name := name.partition("-")[0]) not in WORKING_BODIES:
            working = WORKING_FIELDS.get(name, ())
            yield f"body {name}", [field for field in _fields(schema) if field not in working]


def _fields(schema):
    """With the values of each that has a fixed set."""
    for name, field in schema.get("properties", {}).items():
        yield name
        for kind in field.get("anyOf", [field]):
            listed = kind.get("items") or kind.get("propertyNames") or kind
            yield from (f"{name}={value}" for value in listed.get("enum", ()))


if __name__ == "__main__":
    for name, members in surface().items():
        print(f"{name}:", *members)
