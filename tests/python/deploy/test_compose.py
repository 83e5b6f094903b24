import json
import re
import stat

import pytest
from deployment import (
    DEPLOY,
    Container,
    compose,
    image_instruction,
    make_secrets,
    serving,
)

import opmux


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
