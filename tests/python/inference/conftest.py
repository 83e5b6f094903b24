import pytest
from served import Served, make_repository


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    return make_repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="session")
def served(repository):
    with Served(repository) as started:
        yield started
        assert started.process.poll() is None
