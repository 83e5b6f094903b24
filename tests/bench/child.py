"""A process that takes commands on its standard input, and ends with the benchmark."""

import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from daemon import clean_environment
from side import DIES_WITH_PARENT


class Child:
    def __init__(self, stack: contextlib.ExitStack, *command: Any) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        process = subprocess.Popen(
            [*DIES_WITH_PARENT, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.folder,
            env=clean_environment(),
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        assert process.stdin and process.stdout
        self.pid, self.input, self.output = process.pid, process.stdin, process.stdout
