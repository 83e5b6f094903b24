"""Forks callers of the soak's models, kills and freezes them, and prints what each has seen.

A model gives its result and a tag, which counts its updates. The weights follow from the tag, so
each answer can be compared with a lone call's.
"""

import os
import random
import signal
import sys
import time
import traceback
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

import opmux


def say(*words: object) -> None:
    os.write(sys.stdout.fileno(), (" ".join(map(str, words)) + "\n").encode())


def call(mux: opmux.Client, lone: Mapping[str, Any], draw: random.Random, end: float) -> None:
    """`lone` has each model's inputs, and its results by the set of weights and the input."""
    latest = {name: 0 for name in lone if name.startswith("trial.")}
    while time.monotonic() < end:
        for _ in range(20):
            name, row = draw.choice(list(latest)), draw.randrange(len(lone["inputs"]))
            x = lone["inputs"][row]
            if draw.random() < 0.2:
                explained = mux.explain(name, x)
                y, tag = explained.result
                say("version", name, explained.version, tag.item())
            else:
                y, tag = mux.run(name, x)
            if y.tobytes() != lone[name][tag.item() % len(lone[name]), row].tobytes():
                say("WRONG", name, tag.item())
            if tag.item() < latest[name]:
                say("BACK", name, tag.item(), latest[name])
            latest[name] = tag.item()
        say("calls", 20)


def be_caller(mux: opmux.Client, lone: Mapping[str, Any], seed: int, end: float) -> NoReturn:
    try:
        own = opmux.connect(memory_socket="") if seed % 8 == 0 else mux
        call(own, lone, random.Random(seed), end)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(file: str, callers: int, seconds: float) -> None:
    lone, mux, draw = dict(np.load(file)), opmux.connect(), random.Random(0)
    end = time.monotonic() + seconds

    def fork() -> int:
        mux.run("neg", 1)  # So the child inherits an open connection.
        seed = draw.getrandbits(32)
        return os.fork() or be_caller(mux, lone, seed, end)

    def reap(child: int, *explained: int) -> None:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code not in explained:
            say("ENDED", code)

    children = [fork() for _ in range(callers)]
    thaw: dict[int, float] = {}
    while time.monotonic() < end:
        time.sleep(0.5)
        for child in [each for each, at in thaw.items() if at <= time.monotonic()]:
            os.kill(child, signal.SIGCONT)
            del thaw[child]
        child = draw.choice(children)
        if draw.random() < 0.5:
            os.kill(child, signal.SIGSTOP)
            thaw[child] = time.monotonic() + draw.uniform(0.1, 5)
            say("frozen", 1)
        else:
            os.kill(child, signal.SIGKILL)
            thaw.pop(child, None)
            reap(child, 0, -signal.SIGKILL)
            children[children.index(child)] = fork()
            say("killed", 1)
    for child in thaw:
        os.kill(child, signal.SIGCONT)
    for child in children:
        reap(child, 0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
