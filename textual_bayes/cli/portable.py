"""`export` and `import`: move a posterior between installations."""

import json
from pathlib import Path
from typing import Annotated

import typer

from textual_bayes.cli import flags
from textual_bayes.errors import InvalidInput


def export(
    job: flags.Job,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file. By default it is printed.")
    ] = None,
    url: flags.Url = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Write a job's posterior as JSON, without its examples."""
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.writing import creating

    with connect(url) as connection:
        document = json.dumps(connection.client.export_posterior(job))
    if output is None:
        print(document)
        return
    with creating(output) as file:
        print(document, file=file)


def import_(
    file: Annotated[Path, typer.Argument(help="A file from `export`.")],
    name: Annotated[str | None, typer.Option(help="A name to take, in place of the file's.")] = None,
    url: flags.Url = None,
    as_json: flags.Json = False,
) -> None:
    """Store an exported posterior as a succeeded job."""
    from textual_bayes.cli import display
    from textual_bayes.cli.connection import connect
    from textual_bayes.files.documents import read_document

    document = read_document(file)
    if not isinstance(document.get("config"), dict):
        raise InvalidInput(f"{file.name}: not a posterior that `export` wrote")
    if name is not None:
        document["config"] |= {"name": name, "promote": True}
    with connect(url) as connection:
        job = connection.client.import_posterior(document)
    if as_json:
        display.print_json(job)
    else:
        display.say(f"Imported as {job.id}" + (f" ({job.name})" if job.name else ""))
