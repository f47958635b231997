"""LLM answers with a confidence, from a Bayesian posterior over prompts.

The public surface is `Client` and the exceptions in `textual_bayes.errors`. Other modules are internal.
"""

from typing import TYPE_CHECKING, Any

from textual_bayes._version import __version__
from textual_bayes.errors import TextualBayesError

if TYPE_CHECKING:
    from textual_bayes.client import Client


__all__ = ["Client", "TextualBayesError", "__version__"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `textual-bayes --help` answers at once.
    if name == "Client":
        from textual_bayes.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
