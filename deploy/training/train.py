"""Teaches a small network to tell three interleaved spirals apart, with opmux doing the arithmetic.

Each step is one call: the forward pass, the gradients and Adam's update, on shared memory. Guessing
is right a third of the time, and the accuracy is measured on points that were not trained on.
"""

import argparse
import itertools
import signal
import sys
import time
from typing import Any

import numpy as np

import opmux
from opmux import ops

ARMS = 3
WIDTHS = (2, 64, 64, ARMS)
BATCH = 256
RATE, BETA1, BETA2 = 5e-3, 0.9, 0.999


def spirals(random: np.random.Generator, count: int) -> tuple[Any, Any]:
    """Points, and the arm of each as a one-hot row."""
    arm = random.integers(ARMS, size=count)
    radius = random.uniform(0.2, 2, count)
    angle = 2 * np.pi * arm / ARMS + 4 * radius + random.normal(0, 0.3, count)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return points.astype(np.float32), np.eye(ARMS, dtype=np.float32)[arm]


def forward(state: Any, points: Any) -> tuple[list[Any], Any]:
    """Each layer's input, and the logits."""
    *hidden, last = [(weight[0], bias[0]) for weight, bias in state]
    inputs = [points]
    for weight, bias in hidden:
        inputs.append((inputs[-1] @ weight + bias).tanh())
    return inputs, inputs[-1] @ last[0] + last[1]


def adam(parameter: Any, grad: Any, step: int) -> tuple[Any, Any, Any]:
    value, mean, square = parameter
    mean = mean.lerp(grad, 1 - BETA1)
    square = square.lerp(grad * grad, 1 - BETA2)
    spread = (square / (1 - BETA2**step)).sqrt() + 1e-8
    return value - RATE / (1 - BETA1**step) * mean / spread, mean, square


@opmux.function
def learn(state: Any, points: Any, arms: Any, *, step: int) -> Any:
    """The next state. opmux computes no gradients, so the backward pass is written out."""
    inputs, logits = forward(state, points)
    error = (ops.softmax(logits, dim=1) - arms) / BATCH
    layers: list[Any] = []
    for (weight, bias), below in zip(state[::-1], inputs[::-1], strict=True):
        grads = below.permute(1, 0) @ error, error.sum(dim=0)
        layers.insert(0, (adam(weight, grads[0], step), adam(bias, grads[1], step)))
        if below is not points:
            error = (error @ weight[0].permute(1, 0)) * (1 - below * below)
    return layers


@opmux.function
def evaluate(state: Any, points: Any, arms: Any) -> tuple[Any, Any]:
    _, logits = forward(state, points)
    loss = -(ops.log_softmax(logits, dim=1) * arms).sum(dim=1).mean()
    return loss, (logits.argmax(dim=1) == arms.argmax(dim=1)).float().mean()


def initial_state(mux: opmux.Client, random: np.random.Generator) -> Any:
    """For each layer a weight and a bias, each with Adam's two averages."""

    def parameter(value: Any) -> tuple[Any, ...]:
        return tuple(mux.share(each.astype(np.float32)) for each in (value, value * 0, value * 0))

    return [
        (parameter(random.normal(0, rows**-0.5, (rows, columns))), parameter(np.zeros(columns)))
        for rows, columns in itertools.pairwise(WIDTHS)
    ]


def train(mux: opmux.Client, steps: int, pause: float) -> float:
    random = np.random.default_rng(0)
    held_out = [mux.share(each) for each in spirals(random, 4096)]
    points, arms = (mux.share(each) for each in spirals(random, BATCH))
    # Two states take turns, so that no step overwrites its own input. A step that a crash of the
    # daemon cuts short has then spoilt nothing, and the client repeats it.
    states = initial_state(mux, random), initial_state(mux, random)
    turns = [
        mux.prepare(learn, old, points, arms, step=1, out=new)
        for old, new in (states, states[::-1])
    ]

    def report(step: int) -> float:
        loss, accuracy = map(float, mux.run(evaluate, states[step % 2], *held_out))
        print(f"step {step}: loss {loss:.6f}, accuracy {accuracy:.4f}", flush=True)
        return accuracy

    for step in range(steps) if steps else itertools.count():
        if step % 200 == 0:
            report(step)
        points[:], arms[:] = spirals(random, BATCH)
        turns[step % 2](step=step + 1)
        time.sleep(pause)
    return report(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=0, help="0, the default, runs until stopped")
    parser.add_argument("--pause", type=float, default=0.01, help="seconds between steps")
    parser.add_argument("--device", default="", help="binds the work, as in gpu")
    parser.add_argument("--require", type=float, default=0, help="fails below this last accuracy")
    arguments = parser.parse_args()
    # The first process of a container ignores every signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with opmux.connect(retry_for=300, device=arguments.device) as mux:
        accuracy = train(mux, arguments.steps, arguments.pause)
    if accuracy < arguments.require:
        sys.exit(f"the accuracy is below {arguments.require}")


if __name__ == "__main__":
    main()
