"""The learner: proximal policy optimisation in plain PyTorch. It knows nothing of opmux."""

from collections.abc import Sequence

import numpy as np
import torch
from actor import Rollout
from torch import nn

DISCOUNT, TRACE_DECAY, CLIP = 0.98, 0.9, 0.2
EPOCHS, BATCH = 4, 256


def network(width: int, outputs: int) -> nn.Module:
    hidden = nn.Linear(4, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Learner:
    def __init__(self) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.policy, self._critic = network(512, 2), network(64, 1)
        self.example = torch.zeros(1, 4)
        self._optimizer = torch.optim.Adam(
            [
                {"params": self.policy.parameters(), "lr": 2e-4},
                {"params": self._critic.parameters(), "lr": 3e-3},
            ]
        )

    def _log_chances(self, observations: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        return self.policy(observations).log_softmax(1).gather(1, actions[:, None])[:, 0]

    def _advantages(
        self, values: torch.Tensor, ended: torch.Tensor, fell: torch.Tensor
    ) -> torch.Tensor:
        """All have the shape [actors, steps], and each step has the reward 1."""
        advantages, ahead = torch.zeros(ended.shape), torch.zeros(len(ended))
        for step in reversed(range(ended.shape[1])):
            # An episode that ran out of time would have gone on much as it was.
            following = torch.where(ended[:, step], values[:, step], values[:, step + 1])
            error = 1 + DISCOUNT * following * ~fell[:, step] - values[:, step]
            ahead = advantages[:, step] = error + DISCOUNT * TRACE_DECAY * ahead * ~ended[:, step]
        return advantages

    def learn(self, rollouts: Sequence[Rollout]) -> None:
        seen, actions, ended, fell = (
            torch.from_numpy(np.stack(part)) for part in list(zip(*rollouts, strict=True))[:4]
        )
        observations, actions = seen[:, :-1].flatten(0, 1), actions.flatten()
        with torch.no_grad():
            values = self._critic(seen)[..., 0]
            advantages = self._advantages(values, ended, fell).flatten()
            targets = advantages + values[:, :-1].flatten()
            advantages = (advantages - advantages.mean()) / advantages.std().clamp(min=1)
            before = self._log_chances(observations, actions)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(actions)).split(BATCH):
                ratio = (self._log_chances(observations[rows], actions[rows]) - before[rows]).exp()
                clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
                gain = torch.min(ratio * advantages[rows], clipped * advantages[rows]).mean()
                error = (self._critic(observations[rows])[:, 0] - targets[rows]).square().mean()
                self._optimizer.zero_grad()
                (error - gain).backward()
                self._optimizer.step()
