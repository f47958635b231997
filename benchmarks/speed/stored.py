"""What a job's stored predictions cost those who watch it, and those who are served while it is deleted."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.answerers import EasyAndHard
from tests.support.service import scripted_service
from tests.support.stepping import small_job
from tests.support.traffic import store_predictions

FEW, MANY = 200, 200_000
GRADED = 100
VISITS = 30
PATHS = (
    "/ui/operations",
    "/jobs/words/live",
    "/jobs/words/predictions?feedback=true",
    "/ui/jobs/words/review?only=audit",
    "/ui/jobs/words/review",
)


def cpu_of_a_visit(service, path):
    service.http.get(path).raise_for_status()
    start = time.process_time()
    for _ in range(VISITS):
        service.http.get(path).raise_for_status()
    return (time.process_time() - start) / VISITS


def seconds_to_predict(service):
    start = time.perf_counter()
    service.client.predict("other", "q1")
    return time.perf_counter() - start


def stored():
    with tempfile.TemporaryDirectory() as home, scripted_service(home, chat=EasyAndHard()) as service:
        storage, costs = service.backend.storage, []
        job = storage.jobs.get(service.run(small_job("bounded")).id)
        service.run(small_job("bounded", name="other"))
        for count, graded in ((FEW, GRADED), (MANY - FEW, 0)):
            store_predictions(storage, job, count, graded)
            storage.predictions.tally()  # A worker does this every few seconds.
            costs.append([cpu_of_a_visit(service, path) for path in PATHS])
        for path, few, many in zip(PATHS, *costs, strict=True):
            yield f"{path} takes {many / few:.2f} times the CPU at {MANY:,} predictions as at {FEW}"

        usual, waits = statistics.median(seconds_to_predict(service) for _ in range(VISITS)), []
        with ThreadPoolExecutor(1) as pool:
            start, deleting = time.perf_counter(), pool.submit(service.client.delete, job.id)
            while not deleting.done():
                waits.append(seconds_to_predict(service))
            deleting.result()
        seconds = time.perf_counter() - start
        yield (
            f"while that job is deleted ({seconds:.1f} s), another's median prediction takes "
            f"{statistics.median(waits) / usual:.1f} times as long, and its slowest takes "
            f"{max(waits) / seconds:.1%} of the deletion ({max(waits):.2f} s)"
        )
