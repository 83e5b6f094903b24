import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def folder():
    """Shorter than tmp_path, since a socket's path has at most 107 bytes."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)
