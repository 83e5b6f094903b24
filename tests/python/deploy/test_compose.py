import json
import math
import re
import stat
import sys
import urllib.parse

import pytest
from deployment import (
    DEPLOY,
    TRAIN,
    Container,
    compose,
    fetch,
    image_instruction,
    image_variables,
    metric,
    output,
    program,
    running,
    serving,
    until,
    yaml,
)

import opmux

ANSWERED = 'opmux_requests_total{method="ExecutePrepared",code="OK"}'


@pytest.fixture(scope="module")
def services():
    return compose()


def make_secrets(services, folder):
    container = Container.of_service(services["secrets"], folder)
    output(*map(container.move, services["secrets"]["entrypoint"]))


@pytest.fixture
def server(services, folder):
    make_secrets(services, folder)
    return Container.of_service(services["opmux"], folder, image_variables())


@pytest.fixture
def job(services, folder):
    return Container.of_service(services["training"], folder).environment()


@pytest.mark.parametrize("overrides", [[], ["compose.gpu.yaml"]])
def test_services_stay_on_loopback_and_name_what_exists(overrides):
    for service in compose(*overrides).values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or (DEPLOY / volume["source"]).exists()
        if build := service.get("build"):
            recipe = (DEPLOY / build["context"] / build["dockerfile"]).read_text()
            assert "target" not in build or f" AS {build['target']}\n" in recipe


def test_the_gpu_override_gives_the_daemon_a_card_and_the_libraries():
    daemon = compose("compose.gpu.yaml")["opmux"]
    assert daemon["build"]["target"] == "cuda"
    assert daemon["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_secrets_are_made_once_and_reach_their_services(services, server, folder):
    grafana = Container.of_service(services["grafana"], folder)
    files = [
        folder / server.move(server.variables["OPMUX_TOKEN_FILE"]),
        folder / grafana.move(grafana.variables["GF_SECURITY_ADMIN_PASSWORD__FILE"]),
    ]
    first = [file.read_text() for file in files]
    assert all(re.fullmatch("[0-9a-f]{64}", each) for each in first) and first[0] != first[1]
    assert all(stat.S_IMODE(file.stat().st_mode) == 0o640 for file in files)
    make_secrets(services, folder)
    assert [file.read_text() for file in files] == first


def test_the_daemon_is_healthy_and_wants_its_token(server, folder):
    check = json.loads(image_instruction("HEALTHCHECK").split("CMD")[1])
    with serving(server, folder) as daemon:
        assert server.run(*check).returncode == 0
        assert server.run("opmux", "run", "add", "1,2", "3,4").stdout == "[4, 6]\n"
        with opmux.connect(*daemon.tcp) as stranger, pytest.raises(opmux.Unauthenticated):
            stranger.stats()
        assert daemon.stop() == 0
    assert server.run(*check).returncode == 1


def test_the_job_learns_and_a_crash_of_the_daemon_changes_nothing(server, job, folder):
    with running([*TRAIN, "--pause=0"], folder / "job.log", job) as training:
        with serving(server, folder):  # Leaving this kills it.
            training.logged("(step 200)")
        with serving(server, folder) as daemon:
            until(lambda: training.child.poll() is not None or metric(daemon, ANSWERED) > 500)
            assert metric(daemon, "opmux_shared_regions") > 0, training.log.read_text()
            assert training.stop() == 0
            interrupted = training.log.read_text()
            reports = re.findall(r"step (\d+): .* accuracy (.*)", interrupted)
            undisturbed = output(*TRAIN, "--pause=0", f"--steps={reports[-1][0]}", env=job)
    assert float(reports[0][1]) < 0.5 and float(reports[-1][1]) > 0.95
    assert re.findall("step .*", interrupted) == undisturbed.splitlines()


MODEL_CALLER = """
import time, numpy, opmux
mux, x = opmux.connect(), numpy.ones((1, 2))
mux.register("test.model", numpy.negative, x)
for _ in range(6000):
    mux.run("test.model", x), time.sleep(0.01)
"""


def test_prometheus_answers_every_query_of_the_dashboard_and_the_alerts(server, job, folder):
    prometheus = program("prometheus")
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    (targets,) = config["scrape_configs"][0]["static_configs"]
    assert targets["targets"] == ["opmux:" + server.variables["OPMUX_METRICS"].split(":")[1]]
    panels = json.loads((DEPLOY / "grafana/dashboards/opmux.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    # A rule on a misspelt series passes its unit test, and never fires.
    rules = DEPLOY / "prometheus/alerts.yaml"
    for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"]:
        queries += re.findall(r"\b(?:opmux_\w+|up)(?:\{.*?\})?", rule["expr"])

    with (
        serving(server, folder) as daemon,
        running(TRAIN, folder / "job.log", job),
        running([sys.executable, "-c", MODEL_CALLER], folder / "caller.log", job),
    ):
        targets["targets"] = [urllib.parse.urlsplit(daemon.metrics).netloc]
        config["global"]["scrape_interval"] = "500ms"
        config["rule_files"] = [str(rules)]
        (folder / "prometheus.yml").write_text(yaml.dump(config))
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        command = [prometheus, "--web.listen-address=127.0.0.1:0", *flags]
        with running(command, folder / "prometheus.log") as process:
            address = process.logged(r'"Listening on".* address=(\S+)')
            process.logged("(Server is ready)")

            def values(query):
                query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
                url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
                return [
                    float(each["value"][1]) for each in json.loads(fetch(url))["data"]["result"]
                ]

            until(lambda: values(f"changes({ANSWERED}[1m]) >= 2"))
            until(lambda: values("changes(opmux_model_calls_total[1m]) >= 2"))
            empty = [query for query in queries if not any(map(math.isfinite, values(query)))]
    assert queries and empty == []
