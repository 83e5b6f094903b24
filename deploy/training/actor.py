"""An actor: it plays CartPole with the policy that opmux holds, and needs no PyTorch."""

import contextlib
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import opmux

POLICY = "cartpole.policy"
STEPS = 256


class Rollout(NamedTuple):
    observations: Any  # One more than the steps.
    actions: Any
    ended: Any  # Whether the episode was over after each step.
    fell: Any  # Whether that was because the pole fell, and not for lack of time.
    returns: list[float]  # Of the episodes that ended.


def act(seed: int, mux: opmux.Client, learner: Connection) -> None:
    """Plays some steps each time that the learner asks, until the learner is gone."""
    game, random = gymnasium.make("CartPole-v1"), np.random.default_rng(seed)
    observation, total = game.reset(seed=seed)[0], 0.0
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while learner.recv():
            steps, returns = [], []
            for _ in range(STEPS):
                logits = mux.run(POLICY, observation[None])[0]
                action = int(np.argmax(logits + random.gumbel(size=2)))  # A draw from the softmax.
                following, reward, fell, timed_out, _ = game.step(action)
                steps.append((observation, action, fell or timed_out, fell))
                observation, total = following, total + float(reward)
                if fell or timed_out:
                    returns.append(total)
                    observation, total = game.reset()[0], 0.0
            seen, actions, ended, falls = map(np.array, zip(*steps, strict=True))
            learner.send(Rollout(np.vstack([seen, observation]), actions, ended, falls, returns))
