"""The example job, with the settings that Compose and Kubernetes give it."""

import json
import math
import re
import sys
import urllib.parse

import pytest
from daemon import fetch, until
from deployment import (
    DEPLOY,
    Container,
    image_variables,
    kustomize,
    metric,
    output,
    pod_of,
    program,
    running,
    serving,
    yaml,
)

TRAIN = [sys.executable, "-B", DEPLOY / "training/train.py"]


@pytest.fixture
def job(services, folder):
    return Container.of_service(services["training"], folder).environment()


def returns_in(log):
    return [float(each) for each in re.findall(r"step \d+: return (.*)", log)]


def test_the_return_rises_and_neither_a_crash_nor_a_restart_changes_it(server, job, folder):
    """The undisturbed run is the Kubernetes example's, through its node's daemon."""
    node = pod_of(kustomize("daemonset")["DaemonSet"])
    pod = pod_of(yaml.safe_load((DEPLOY / "kubernetes/daemonset/example-job.yaml").read_text()))
    assert node["securityContext"]["runAsGroup"] in pod["securityContext"]["supplementalGroups"]
    with serving(Container.of_pod(node, folder, image_variables()), folder):
        environment = Container.of_pod(pod, folder).environment()
        undisturbed = returns_in(output(*TRAIN, *pod["containers"][0]["args"], env=environment))
    assert undisturbed[0] < 50 and undisturbed[-1] > 150

    with running([*TRAIN, "--pause=0"], folder / "job.log", job) as training:
        with serving(server, folder):  # Leaving this kills it.
            training.logged("(step 3:)")
        with serving(server, folder) as daemon:
            training.logged("(step 7:)")
            assert daemon.stop() == 0
        with serving(server, folder) as daemon:
            training.logged("(step 12:)")
            assert metric(daemon, 'opmux_model_calls_total{model="cartpole.policy"}') > 5000
            assert training.stop() == 0
    assert returns_in(training.log.read_text())[:12] == undisturbed[:12]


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
        running([*TRAIN, "--pause=0"], folder / "job.log", job),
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

            until(lambda: values("changes(opmux_model_calls_total[1m]) >= 2"))
            empty = [query for query in queries if not any(map(math.isfinite, values(query)))]
            (stacks,) = [each for each in panels if each["title"] == "Stack size by model"]
            until(lambda: values(stacks["targets"][0]["expr"])[0] > 1)
    assert queries and empty == []
