import tempfile
from pathlib import Path

import pytest
from deployment import Container, compose, image_variables, make_secrets


@pytest.fixture
def folder():
    """Shorter than tmp_path, since a socket's path has at most 107 bytes."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture(scope="module")
def services():
    return compose()


@pytest.fixture
def server(services, folder):
    make_secrets(services, folder)
    return Container.of_service(services["opmux"], folder, image_variables())
