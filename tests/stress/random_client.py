"""Sends random graphs until it is ended, checks each answer, and prints a word for each call."""

import asyncio
import contextlib
import random
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from model_callers import say

import opmux
from opmux import ops

Step = Callable[[Any, Any], Any]


def both(step: Step) -> tuple[Step, Step]:
    return step, step


def exact_product(a: Any, b: Any) -> Any:
    return ((a % 7).astype("f8") @ (b % 7).astype("f8").T).astype(a.dtype)


# In NumPy and traced. Each takes and gives square i32 matrices, and has one right answer.
STEPS: list[tuple[Step, Step]] = [
    both(lambda a, b: a + b),
    both(lambda a, b: a * b - 3),
    both(lambda a, b: a ^ b[0]),
    both(lambda a, b: a // (b % 5 + 1)),
    both(lambda a, b: a.T + b[:, :1]),
    (lambda a, b: np.where(a > b, a, -b), lambda a, b: ops.where(a > b, a, -b)),
    (lambda a, b: a.sum(0).astype("i4") + b, lambda a, b: a.sum(0).int() + b),
    (lambda a, b: a.max(1, keepdims=True) - b, lambda a, b: a.amax(1, True) - b),
    (lambda a, b: a.cumsum(1).astype("i4")[::-1], lambda a, b: a.cumsum(1).int().flip(0)),
    (lambda a, b: np.concatenate([a[1:], b[:1]]), lambda a, b: ops.cat([a[1:], b[:1]])),
    (
        lambda a, b: np.sqrt(a.astype("f4") * a.astype("f4") / 16).astype("i4"),
        lambda a, b: (a.float() * a.float() / 16).sqrt().int(),
    ),
    (exact_product, lambda a, b: ((a % 7).double() @ (b % 7).double().T).int()),
]


def random_graph(draw: random.Random) -> list[Callable[..., Any]]:
    plan = [
        (draw.choice(STEPS), draw.randrange(n), draw.randrange(n))
        for n in range(2, draw.randint(3, 14))
    ]

    def evaluate(side: int, values: list[Any]) -> Any:
        for step, a, b in plan:
            values.append(step[side](values[a], values[b]))
        return values[-1] + values[len(values) // 2]

    return [lambda a, b, side=side: evaluate(side, [a, b]) for side in (0, 1)]


async def cancelled_soon(mux: opmux.aio.Client, op: Any, inputs: Sequence[Any], wait: float) -> Any:
    return await asyncio.wait_for(mux.run(op, *inputs), wait)


def main(seed: int, seconds: float) -> None:
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    settings = {"memory_socket": "" if seed % 3 == 0 else None}
    mux, awaited = opmux.connect(None, **settings), opmux.aio.connect(None, **settings)
    loop, end = asyncio.new_event_loop(), time.monotonic() + seconds
    while time.monotonic() < end:
        side = draw.choice([1, 3, 17, 64, 129, 300])
        a, b = rng.integers(-99, 99, (2, side, side), np.int32)
        reference, traced = random_graph(draw)
        expected, got = reference(a, b), None
        way = draw.choice(["plain", "plain", "in place", "stream", "deadline", "cancel"])
        # A restart ends a stream, and a call that writes in place.
        with contextlib.suppress(
            TimeoutError, asyncio.TimeoutError, opmux.Cancelled, opmux.Unavailable
        ):
            if way == "plain":
                got = mux.options(priority=draw.randint(-2, 2)).run(traced, a, b)
            elif way == "in place":
                got = mux.run(traced, shared := mux.share(a), b, out=shared)
            elif way == "stream":
                with mux.stream() as stream:
                    got = stream.fetch(stream.keep(traced, stream.keep(a), b))
            elif way == "deadline":
                got = mux.options(timeout=draw.uniform(0, 0.01)).run(traced, a, b)
            else:
                wait = draw.uniform(0, 0.01)
                got = loop.run_until_complete(cancelled_soon(awaited, traced, (a, b), wait))
        right = got is not None and got.dtype == np.int32 and np.array_equal(got, expected)
        say("unanswered" if got is None else "right" if right else "wrong")


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
