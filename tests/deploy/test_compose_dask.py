"""deploy/dask.yml: a scheduler and two workers for each party."""

import json
import re
import time
from datetime import datetime, timezone

import pytest

from benchmarks import loans, payments
from benchmarks.containers import log, output

pytestmark = [pytest.mark.docker, pytest.mark.slow]

TIMEOUT = 12
BUSY_BYTES = 30e6  # more than sharing the tables takes


@pytest.fixture(scope="module")
def compose(checkout):
    with loans.clusters(checkout, TIMEOUT=TIMEOUT) as compose:
        yield compose


def busy_job(compose, **options):
    job = loans.Job(compose, rows=200_000, files=10, **options)
    loans.await_line(job.scripts["alice"], "Shared", 300)
    while job.sent() < BUSY_BYTES:
        time.sleep(0.2)
    return job


def test_a_job_outlives_a_worker(compose):
    job = busy_job(compose, epochs=2)
    for party, (worker, _) in job.workers.items():
        [details] = json.loads(output("docker", "inspect", worker))
        networks = details["NetworkSettings"]["Networks"]
        assert re.search(
            f"Listening to: +tcp://{networks[f'{compose.project}_{party}']['IPAddress']}:", log(worker)
        )
        assert all(party in mount["Name"] and "private" not in mount["Name"] for mount in details["Mounts"])
    assert "Income" not in log(job.scripts["alice"])
    output("docker", "kill", job.workers["bob"][0])
    assert job.finish()["peak"] < 1.5 * 2**30
    assert any("lost the connection to bob" in log(worker) for worker in job.workers["alice"])


def test_a_join_outlives_a_worker(compose):
    job = payments.Job(compose, 400_000, 4)
    loans.await_line(job.scripts["alice"], "Shared", 300)
    shared = job.sent()
    while job.sent() < shared + BUSY_BYTES:
        time.sleep(0.2)
    output("docker", "kill", job.workers["bob"][0])
    assert "Joined" not in log(job.scripts["alice"])
    assert job.finish()["peak"] < 1.5 * 2**30


def test_the_others_name_a_party_that_stops(compose):
    """It is frozen, which is harder to notice than an exit."""
    job = busy_job(compose, epochs=1_000_000)
    victims = job.scripts.pop("bob"), job.schedulers["bob"], *job.workers["bob"]
    began = datetime.now(timezone.utc)
    output("docker", "pause", *victims)
    assert output("docker", "wait", *job.scripts.values()).split() == ["1", "1"]
    output("docker", "unpause", *victims)
    for script in job.scripts.values():
        error = re.search(r"(\S+\.\d{3})\d*Z \w+: PartyError: .*lost the connection to bob", log(script))
        assert error, log(script)
        seconds = (datetime.fromisoformat(f"{error[1]}+00:00") - began).total_seconds()
        print(f"reported after {seconds:.1f} s")
        assert seconds < TIMEOUT
