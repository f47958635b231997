"""Record a database as this release writes it, with what the API says of it. Do it once for each schema:

python -m tests.released.recording > tests/released/database_REVISION.json
"""

import json
import tempfile

from sqlalchemy import select

from tests.support import world
from tests.support.service import scripted_service
from textual_bayes.storage.tables import metadata

PASSING = ("workers", "activity")
"""They describe the machine that ran, and are forgotten within a day."""


def fill(service):
    """A calibrated job that has served and been evaluated, and one that its budget stopped."""
    client, moves = service.client, {"rewrite": 1, "guided": 1, "regrow": 1, "audition": 1}
    body = world.job(warmup=1, steps=4, moves=moves) | {"voting": {"samples": 2}}
    calibrated = {"examples": world.rows(24), "calibration": {"fraction": 0.9, "max_error": 0.6}}
    job = service.run(body | calibrated | {"name": "words"})
    client.feedback(client.predict("words", "q1").id, "no")
    evaluation = client.wait(client.evaluate(job, world.rows(3, first=200), methods=["posterior", "best"]))
    stopped = service.run(world.job(chains=1, moves={"rewrite": 1}) | {"budget": {"max_calls": 14}})
    assert (job.calibration.calibrated, stopped.status) == (True, "budget_exhausted")

    paths = [f"/jobs/words{part}" for part in ("", "/steps", "/export", "/live")]
    return [
        *paths,
        f"/jobs/{stopped.id}/steps",
        *(f"/evaluations/{evaluation.id}{p}" for p in ("", "/answers")),
    ]


def main():
    with tempfile.TemporaryDirectory() as home, scripted_service(home, prediction_days=36_500) as service:
        replies = {path: service.http.get(path).raise_for_status().json() for path in fill(service)}
        with service.backend.storage.database.reading() as connection:
            tables = {
                table.name: list(map(dict, connection.execute(select(table)).mappings()))
                for table in metadata.sorted_tables
                if table.name not in PASSING
            }
    print(json.dumps({"tables": tables, "replies": replies}, separators=(",", ":")))


if __name__ == "__main__":
    main()
