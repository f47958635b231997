"""Compare small models as the default local model, on training rows alone.

    python -m benchmarks.local_models FOLDER

Each model answers under a task's starting prompt, in a job that chooses its demonstrations and learns its
decider. FOLDER is as for `benchmarks.convergence`. An interrupted run goes on.
"""

import sys
from pathlib import Path

from benchmarks import tasks
from benchmarks.peers.parts import load, save
from benchmarks.peers.route import metered, route
from benchmarks.running import table
from benchmarks.serving import finish, service

RUNS = Path(__file__).parent / "runs" / "local_models"
MODELS = ("HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m")
ROWS = 200


def measure(task, model, data):
    folder = RUNS / task.name / Path(model).name
    if not (path := folder / "result.json").exists():
        with (
            metered(folder, model) as (engine, spent),
            route(engine) as url,
            service(folder / "home", surrogate_url=url) as (client, _),
        ):
            fields = {"prompt": task.job["initial_prompt"], "choices": task.job["choices"]}
            job = next(client.jobs(), None) or client.fit(examples=task.training(data, ROWS), **fields)
            save(path, finish(client, job).model_dump(mode="json")["calibration"] | spent())
    result = load(path)
    gains = result["gains"]
    return [
        task.name,
        Path(model).name,
        f"{gains['plain']['accuracy']:.3f}",
        f"{gains['served']['accuracy']:.3f}",
        f"{result['tokens'] / result['core_seconds']:.0f}",
    ]


def main(data):
    rows = [measure(task, model, data) for task in (tasks.SENTIMENT, tasks.TREC) for model in MODELS]
    print(table(["Task", "Model", "The prompt", "The job", "Tokens a core-second"], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
