import secrets

import pytest
from deployment import (
    Container,
    image_variables,
    kustomize,
    pod_of,
    serving,
)


def probes(pod):
    kinds = ("startupProbe", "readinessProbe", "livenessProbe")
    return [pod["containers"][0][kind]["exec"]["command"] for kind in kinds]


@pytest.mark.parametrize("kind", ["DaemonSet", "Deployment"])
def test_a_pod_passes_its_probes_and_has_time_to_drain(kind, folder):
    pod = pod_of(kustomize(kind.lower())[kind])
    container = Container.of_pod(pod, folder, image_variables())
    if token := container.variables.get("OPMUX_TOKEN_FILE"):
        (folder / container.move(token)).write_text(secrets.token_hex(32))
    with serving(container, folder) as daemon:
        assert token or not daemon.tcp
        assert [container.run(*probe).returncode for probe in probes(pod)] == [0, 0, 0]
        assert container.run("opmux", "run", "add", "1,2", "3,4").stdout == "[4, 6]\n"
        assert daemon.stop() == 0
    assert [container.run(*probe).returncode for probe in probes(pod)] == [1, 1, 1]
    drain = int(container.variables["OPMUX_DRAIN_TIMEOUT"].removesuffix("s"))
    assert drain < pod["terminationGracePeriodSeconds"]


def test_the_pools_objects_refer_to_each_other():
    objects = kustomize("deployment")
    deployment, service = objects["Deployment"], objects["Service"]["spec"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert service["selector"] == labels and service["clusterIP"] == "None"
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    scaled = objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert scaled["name"] == deployment["metadata"]["name"]
    assert "Secret" not in objects

    # A headless Service translates nothing, so clients dial the very port that the daemon has.
    (container,) = pod_of(deployment)["containers"]
    variables = image_variables() | {each["name"]: each["value"] for each in container["env"]}
    listening = f"{variables['OPMUX_LISTEN']},{variables['OPMUX_METRICS']}".split(",")
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    for each in service["ports"]:
        assert each["port"] == ports[each["targetPort"]] and f"0.0.0.0:{each['port']}" in listening

    # Both may be installed in one namespace.
    node = kustomize("daemonset")["DaemonSet"]["spec"]["template"]["metadata"]["labels"]
    assert not labels.items() <= node.items()
