"""docker-compose.yml."""

import json
import re
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest

from benchmarks.containers import Compose, log, output
from tests.test_examples import assert_insurance_is_plain

pytestmark = [pytest.mark.docker, pytest.mark.slow]

PAIR = "pair-alice", "pair-bob"
FOUR = "four-alice", "four-bob", "four-carol", "four-dave"
TIMEOUT = 12
TRAINING_BYTES = 2_000_000  # more than connecting and sharing the inputs take


@pytest.fixture(scope="session")  # so that the Dask clusters find the image's layers cached
def compose(checkout):
    compose = Compose(checkout / "docker-compose.yml", TIMEOUT=TIMEOUT)
    try:
        compose("build", "--force-rm", "alice")  # once: the others find every layer cached
        compose("build", "--force-rm")
        yield compose
    finally:
        compose("--profile", "two-party", "--profile", "four-party", "down", "--volumes", "--rmi", "local")


@pytest.mark.parametrize("fault", ["stopped", "disconnected"])
def test_the_others_name_a_container_that_is(compose, fault):
    containers = compose.up(EPOCHS=1_000_000)
    victim, deadline = containers.pop("bob"), time.monotonic() + 300
    sent = ["docker", "exec", victim, "cat", "/sys/class/net/eth0/statistics/tx_bytes"]
    while int(output(*sent)) < TRAINING_BYTES:
        assert time.monotonic() < deadline, log(victim)
        time.sleep(1)
    if fault == "stopped":
        output("docker", "stop", victim)
    else:
        output("docker", "network", "disconnect", f"{compose.project}_parties", victim)
    began = datetime.now(timezone.utc)
    assert output("docker", "wait", *containers.values()).split() == ["1", "1"]
    for container in containers.values():
        error = re.search(r"(\S+\.\d{3})\d*Z \w+: PartyError: .*lost the connection to bob", log(container))
        assert error and "Accuracy" not in log(container), log(container)
        seconds = (datetime.fromisoformat(f"{error[1]}+00:00") - began).total_seconds()
        print(f"{fault}: reported after {seconds:.1f} s")
        assert seconds < (5 if fault == "stopped" else TIMEOUT)
    assert output("docker", "wait", victim) != "0"


def test_three_isolated_containers_train_a_model(compose):
    containers = compose.up()
    assert output("docker", "wait", *containers.values()).split() == ["0"] * 3
    for name, container in containers.items():
        assert float(re.search(r"Accuracy on held-out rows: (\S+)", log(container))[1]) > 0.93
        assert "compiling its loops" not in log(container)
        [details] = json.loads(output("docker", "inspect", container))
        assert details["Config"]["User"] == "10001"
        assert not details["HostConfig"]["PortBindings"]
        assert all(name in mount["Name"] for mount in details["Mounts"] if mount["RW"])
        visible = compose(
            "run", "--rm", "-T", name, "find", "/private", "/certificates", "/app", "-type", "f"
        )
        private = {Path(path).name for path in visible.split() if path.endswith((".key", ".csv"))}
        assert private == {f"{name}.key", f"{name}.csv"} - {"carol.csv"}
    [network] = json.loads(output("docker", "network", "inspect", f"{compose.project}_parties"))
    assert network["Internal"]


def test_they_join_two_files_and_train_on_the_result(compose):
    containers = compose.up(EXAMPLE="insurance")
    assert output("docker", "wait", *containers.values()).split() == ["0"] * 3, log(containers["alice"])
    assert_insurance_is_plain(output("docker", "logs", containers["alice"]))
    mounted = {
        name: output("docker", "inspect", "--format", "{{.Mounts}}", x) for name, x in containers.items()
    }
    files = {name: set(re.findall(r"\w+\.csv", mounts)) for name, mounts in mounted.items()}
    assert files == {"alice": {"customers.csv"}, "bob": {"claims.csv"}, "carol": set()}


def run_profile(compose, profile, services, network, **settings):
    """What its first service has printed."""
    compose("up", "--detach", "--build", *services, **settings)
    containers = {name: compose("--profile", profile, "ps", "--all", "--quiet", name) for name in services}
    first = containers[services[0]]
    assert output("docker", "wait", *containers.values()).split() == ["0"] * len(services), log(first)
    for name, container in containers.items():
        [details] = json.loads(output("docker", "inspect", container))
        assert list(details["NetworkSettings"]["Networks"]) == [f"{compose.project}_{network}"]
        assert all(name in mount["Name"] for mount in details["Mounts"] if mount["RW"])
    return output("docker", "logs", first)


def test_two_containers_need_no_third(compose):
    assert_insurance_is_plain(run_profile(compose, "two-party", PAIR, "pair", EXAMPLE="insurance"))


def test_four_containers_check_one_another(compose):
    printed = run_profile(compose, "four-party", FOUR, "four")
    assert float(re.search(r"Accuracy on held-out rows: (\S+)", printed)[1]) > 0.93
